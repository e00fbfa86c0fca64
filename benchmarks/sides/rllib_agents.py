"""RLlib's PPO on a parallel game. Only peers.py may start it: Ray needs its namespace."""

import pkgutil

import ray
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv
from ray.tune.registry import register_env
from trial import Trial

trial = Trial()
name, runners, envs = trial.env, trial.settings["runners"], trial.settings["envs"]
ray.init(include_dashboard=False, num_cpus=runners + 1)
register_env("game", lambda _: ParallelPettingZooEnv(pkgutil.resolve_name(name).parallel_env()))
algorithm = (
    PPOConfig()
    .environment("game")
    .env_runners(num_env_runners=runners, num_envs_per_env_runner=envs)
    .learners(num_learners=0)
    .multi_agent(policies={"shared"}, policy_mapping_fn=lambda *_, **__: "shared")
    # Its batch counts the game's steps, which are three decisions each.
    .training(train_batch_size_per_learner=1024, minibatch_size=256, num_epochs=10)
    .rl_module(model_config={"fcnet_hiddens": [64, 64], "vf_share_layers": False})
    .debugging(seed=trial.seed)
    .build_algo()
)


def decisions():
    return sum(algorithm.train()["env_runners"]["num_agent_steps_sampled_lifetime"].values())


before = decisions()
trial.begin(envs)
while not trial.over(decisions() - before, 100, 0):
    pass
algorithm.stop()
