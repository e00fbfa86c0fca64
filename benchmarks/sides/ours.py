"""yimpala, as a user calls it. Its time from launch includes its checkpoint and its shutdown."""

import gymnasium
from trial import Trial

import yimpala

trial = Trial()
env, options = trial.env, dict(trial.settings)
if trial.kind == "vector":
    count = options.pop("envs_per_actor")

    def env():
        return gymnasium.make_vec(trial.env, count, "vector_entry_point")


summary = yimpala.train(
    env,
    native=trial.kind == "compiled",
    seed=trial.seed,
    seconds=trial.limit,
    steps=trial.steps,
    target_return=trial.target,
    out=trial.folder / "run",
    progress=False,
    **options,
).summary
trial.report(summary["env_steps"], summary["train_seconds"], summary["solved"])
