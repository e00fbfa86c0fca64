"""DQN against finite differences and value iteration, and hindsight against the true rewards."""

import gymnasium
import naive
import numpy as np
import pytest
from goal_envs import BatchesOnly, Bits, Line, Scaling, Table
from gymnasium import spaces
from helpers import assert_adds_up, collect, error_of, metrics
from msgspec.structs import replace
from updates import state_after

import yimpala
from yimpala.learner.algorithm import algorithm_of
from yimpala.learner.settings import Settings
from yimpala.policy.layers.sequential import dense_layers
from yimpala.policy.network import Blueprint
from yimpala.policy.spaces import action_layout
from yimpala.replay.columns import CUT, TERMINATED, Steps
from yimpala.trainer.planning.resolving import resolve

ROWS, ACTIONS = 300, 4


@pytest.mark.parametrize(("model", "masked"), [("mlp", True), ("mlp", False), ("torch-mlp", True)])
def test_the_gradient_matches_finite_differences(model, masked):
    if model != "mlp":
        pytest.importorskip("torch")
    settings = Settings(algo="dqn", gamma=0.9, model=model)
    known = spaces.Box(-9, 9, (3,)), spaces.Discrete(ACTIONS)
    blueprint = Blueprint(3, action_layout(known[1]), dense_layers((9, 7), "tanh"), masked=masked)
    rng, net = np.random.default_rng(0), algorithm_of(settings).network(blueprint)
    params, averaged = rng.normal(0, 0.4, (2, net.size)).astype("f")
    steps = naive.random_steps(rng, ROWS, 3, (ACTIONS,), masked=masked)
    ends, lengths = rng.choice(np.uint8([CUT, TERMINATED]), ROWS), rng.integers(1, 4, ROWS)
    following, next_masks = rng.normal(size=(ROWS, 3)).astype("f"), np.roll(steps.masks, 1, axis=0)
    steps = replace(
        steps, ends=ends, final_obs=following[ends == CUT], final_masks=next_masks[ends == CUT]
    )
    state = state_after(settings, net, known, params, steps, lengths, policy=averaged)

    def values(params, obs, masks):
        outputs = naive.outputs(net, params, obs)
        gains = np.where(masks, outputs[:, :-1], -np.inf) if masked else outputs[:, :-1]
        return outputs[:, -1:] + gains - gains.max(axis=1, keepdims=True)

    rows, chosen = np.arange(ROWS), values(params, following, next_masks).argmax(axis=1)
    later = values(averaged, following, next_masks)[rows, chosen]
    targets = 0.5 * steps.rewards + 0.9**lengths * later * (ends == CUT)

    def loss(moved):
        found = values(moved, steps.obs, steps.masks)[rows, steps.actions[:, 0].astype(int)]
        return 0.5 * ((found - targets) ** 2).sum()

    nudges = 1e-6 * np.eye(net.size)
    slopes = [(loss(params + nudge) - loss(params - nudge)) / 2e-6 for nudge in nudges]
    assert state.adam[0] * ROWS == pytest.approx(slopes, rel=2e-3, abs=2e-3)


def test_action_values_match_value_iteration(train, tmp_path):
    best = np.zeros((6, 3))
    for _ in range(200):
        later = np.where(Table.legal, best, -np.inf).max(axis=1)[Table.moves]
        later[0, 2] = 0
        best = Table.rewards + 0.8 * later
    options = {"algo": "dqn", "mode": "sync", "action_mask": True, "gamma": 0.8, "hidden": (32,)}
    options |= {"replay_size": 3000, "batch_size": 100, "unroll": 5, "sample_size": 64, "lr": 0.01}
    run = train(Table, steps=16_000, lr_horizon=16_000, actors=1, **options)
    policy, best = yimpala.load(run), np.where(Table.legal, best, -np.inf)
    for state, legal in enumerate(Table.legal):
        outputs = policy._outputs(policy._row(state))[:, 0] / policy._stored.weights.reward_scale
        found = outputs[-1] + outputs[:-1][legal] - outputs[:-1][legal].max()
        assert found == pytest.approx(best[state, legal], abs=0.05)
        assert policy.value(state) == pytest.approx(best[state].max(), abs=0.05)
        assert policy.act(state, legal, sample=True) == best[state].argmax()
        assert policy.probabilities(state, legal)[best[state].argmax()] == 1
    assert_adds_up(run.summary)

    runtime = pytest.importorskip("onnxruntime")
    yimpala.export(run, onnx=tmp_path / "a.onnx")
    inputs = {"obs": np.eye(6, dtype="f"), "mask": Table.legal}
    actions, values = runtime.InferenceSession(tmp_path / "a.onnx").run(["action", "value"], inputs)
    assert actions.tolist() == best.argmax(axis=1).tolist()
    assert values == pytest.approx(list(map(policy.value, range(6))), rel=1e-3)


@pytest.mark.parametrize("mode", ["", "NEXT_STEP", "SAME_STEP", "DISABLED"])
def test_each_cut_has_the_mask_of_its_final_observation(mode):
    def vector():
        return gymnasium.vector.SyncVectorEnv(
            [Table] * 3, autoreset_mode=gymnasium.vector.AutoresetMode[mode]
        )

    options = {"algo": "dqn", "action_mask": True, "overlap": False, "actors": 1, "unroll": 30}
    _, _, trajectories = collect(vector if mode else Table, 2, **options)
    steps = Steps.join([trajectory.by_policy[0] for trajectory in trajectories])
    assert len(steps.final_masks) > 10
    assert (steps.final_masks == Table.legal[steps.final_obs.argmax(axis=1)]).all()


def test_only_greedy_episodes_are_reported(train):
    """One action pays, so a random one shows in the return."""
    options = {
        "algo": "dqn",
        "steps": 3000,
        "mode": "sync",
        "gamma": 0,
        "actors": 1,
        "hidden": (8,),
    }
    run = train("waiting_envs:Walk", env_args={"wait": 0, "length": 10}, lr=0.01, **options)
    assert metrics(run)[-1]["min_return"] == run.summary["mean_return"] == 20
    assert run.summary["episodes"] >= 290
    assert resolve(None, {"init": run.path}).config.algo == "dqn"


@pytest.mark.parametrize(("env", "overlap"), [(Line, False), (Line, True), (BatchesOnly, False)])
def test_relabelled_steps_have_achieved_goals_and_true_rewards(env, overlap):
    sizes = {"actors": 1, "envs_per_actor": 2, "unroll": 3, "overlap": overlap, "mode": "sync"}
    _, _, trajectories = collect(env, 20, hindsight=True, **sizes)
    real = Steps.join([trajectory.by_policy[0] for trajectory in trajectories])
    made = Steps.join([steps for trajectory in trajectories for steps in trajectory.relabelled])
    visited = {(e, at + 1 + a) for (at, _, e), (a,) in zip(real.obs, real.actions, strict=True)}
    (at, goal, episode), after = made.obs.T, made.obs[:, 0] + 1 + made.actions[:, 0]
    assert 4 * (len(real) - 14) <= len(made) <= 4 * len(real)
    # Only an episode's last steps get goals from earlier episodes too.
    pairs = zip(episode, goal, strict=True)
    is_later = np.array([pair in visited for pair in pairs]) & (goal >= after)
    assert set(goal) <= {place for _, place in visited}
    assert (is_later[at == 0].all(), is_later.all(), (goal - at).max() > 6) == (True, False, True)
    assert made.rewards == pytest.approx((after == goal) - after / 100 + 7)
    assert ((made.ends == TERMINATED) == ((after == goal) | (after > 9))).all()
    assert (made.final_obs == np.column_stack([after, goal, episode])[made.ends == CUT]).all()


@pytest.mark.slow
def test_hindsight_learns_a_sparse_task_and_goes_on_after_a_resume(train):
    options = {"hindsight": True, "mode": "sync", "actors": 1, "hidden": (128,), "lr": 0.005}
    run = train(Bits, steps=6000, sample_size=64, **options)
    assert yimpala.resume(run, Bits, steps=12_000, progress=False).summary["algo"] == "dqn"
    assert yimpala.evaluate(run, Bits, episodes=50)["info"]["is_success"] >= 0.8


def test_an_action_that_the_environment_changes_is_relabelled_as_it_was_chosen():
    options = {"actors": 1, "envs_per_actor": 1, "unroll": 21, "hindsight": True}
    _, _, [trajectory] = collect(Scaling, **options)
    made = Steps.join(trajectory.relabelled).actions[::4]
    assert made == pytest.approx(trajectory.by_policy[0].actions[: len(made)], abs=1e-6)


def test_goals_end_relabelled_episodes_once_they_have_ended_a_real_one():
    options = {"actors": 1, "envs_per_actor": 1, "unroll": 200, "hindsight": True}
    _, _, trajectories = collect(Bits, 2, env_args={"bits": 3}, **options)
    made = Steps.join(trajectories[1].relabelled)
    assert ((made.ends == TERMINATED) == (made.rewards == 0)).all()
    assert 0 < made.rewards.sum() + len(made) < len(made)


def test_goals_get_one_hint():
    [hint] = resolve(Bits, {"overlap": False}).warnings
    assert "--hindsight" in hint
    assert not resolve(Bits, {"overlap": False, "hindsight": False}).warnings


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("Pendulum-v1", {"algo": "dqn"}, "dqn is for one Discrete action"),
        ("CartPole-v1", {"algo": "dqn", "recurrent": 8}, "does not work with --recurrent"),
        ("CartPole-v1", {"hindsight": True}, "needs a Dict of observations with 'achieved_goal'"),
        (Bits, {"hindsight": True, "algo": "ppo"}, "ppo does not work with --hindsight"),
        (Bits, {"hindsight": True, "frame_stack": 2}, "does not work with a frame stack"),
        (Bits, {"hindsight": True, "wrappers": "ClipReward(0, 1)"}, "compute_reward ignores"),
    ],
)
def test_what_cannot_work_is_refused(env, options, message):
    error = error_of(resolve, env, options | {"overlap": False})
    assert (error.startswith("InputError"), message in error) == (True, True), error


@pytest.mark.slow
def test_it_learns_from_stacked_images(train):
    pytest.importorskip("torch")

    class Lamp(gymnasium.Env):
        """Pays for saying which half was lit."""

        observation_space, action_space = spaces.Box(0, 255, (12, 12), np.uint8), spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.side, image = self.np_random.integers(2), np.zeros((2, 6, 12), np.uint8)
            image[self.side] = 255
            return image.reshape(12, 12), {}

        def step(self, action):
            return np.zeros((12, 12), np.uint8), float(action == self.side), True, False, {}

    options = {"algo": "dqn", "mode": "sync", "actors": 1, "warmup": 200, "frame_stack": 2}
    run = train(Lamp, steps=600, model="small-cnn", lr=0.002, **options)
    assert yimpala.evaluate(run, Lamp, episodes=20)["mean_return"] == 1
