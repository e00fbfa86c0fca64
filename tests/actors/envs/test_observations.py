"""Every reader of an observation gives the network the values that the environment meant."""

import copy
import functools
import importlib
import os
import sys
from pathlib import Path

import gymnasium
import hypothesis
import msgspec
import numpy as np
import pytest
import toy_envs
from feature_envs import Levels
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import NormalizeObservation, vector
from helpers import cli_in_process, collect, error_of
from hypothesis import strategies as st

import yimpala
from yimpala.actors.collector import Collector
from yimpala.actors.playing.episodes import play
from yimpala.actors.playing.series import Series
from yimpala.actors.playing.transcript import Transcript
from yimpala.core.codec import encode
from yimpala.core.processes.heartbeat import new_heartbeat
from yimpala.learner.learner import LearnerState
from yimpala.policy.policy import Policy
from yimpala.policy.spaces import in_order_of, quantity_flags
from yimpala.policy.spaces.images import kind_of_image
from yimpala.policy.weights import PolicyWeights, Weights
from yimpala.replay.buffer import Versioned
from yimpala.replay.sources import Batch
from yimpala.replay.trajectory import Trajectory
from yimpala.trainer.planning.memory import replay_room
from yimpala.trainer.planning.resolving import resolve
from yimpala.trainer.running.learning import new_learner

LENGTH = 6


def random_space(rng, depth=0):
    """A space, and a function that draws one of its values."""
    kind = rng.integers(7 if depth < 2 else 5)
    if kind >= 5:
        parts, draws = zip(*(random_space(rng, depth + 1) for _ in range(2)), strict=True)
        if kind == 5:
            return spaces.Tuple(parts), lambda: [draw() for draw in draws]
        keys = rng.permutation(list("ab")).tolist()
        space = spaces.Dict(list(zip(keys, parts, strict=True)))
        return space, lambda: {keys[1]: draws[1](), keys[0]: draws[0]()}
    if kind < 2:
        start = rng.integers(-3, 3, 2)
        space = [spaces.Discrete(3, start=start[0]), spaces.MultiDiscrete([2, 3], start=start)][
            kind
        ]
        space.seed(int(rng.integers(99)))
        return space, space.sample
    dtype, shape = rng.choice(["f4", "f8", "i8", "i2"]), [(1,), (3,), (2, 2)][rng.integers(3)]
    offset = rng.choice([0, 1.7e9, -1e12]) if dtype[1] == "8" else 0
    scale = rng.choice([1e-3 if not offset else 1, 1, 1e4]) if dtype[0] == "f" else 50
    bound = 1e15 if dtype != "i2" else 30_000
    space = spaces.Box(-bound, bound, shape, np.dtype(dtype).type)
    return space, lambda: (offset + scale * rng.normal(size=shape)).astype(dtype)


def overwrite(old, new):
    """As an environment that allocates nothing would."""
    if isinstance(new, np.ndarray):
        old[...] = new
    elif isinstance(new, dict | list):
        for key in new if isinstance(new, dict) else range(len(new)):
            old[key] = overwrite(old[key], new[key])
    else:
        return new
    return old


class Scripted(gymnasium.Env):
    """Shows the same observations in each episode. It pays the action, so a return tells of it."""

    action_space = spaces.Box(-1e16, 1e16, (1,), np.float64)

    def __init__(self, space, script, reuses):
        self.observation_space, self.script, self.reuses = space, script, reuses
        self.buffer = copy.deepcopy(script[0])

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        return self.observe(), float(action[0]), False, self.t == LENGTH, {}

    def observe(self):
        new = copy.deepcopy(self.script[self.t])
        return overwrite(self.buffer, new) if self.reuses else new


def flat(space, frames):
    """The oracle: a stack of observations, leaf by leaf, in float64."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        keys = space.keys() if isinstance(space, spaces.Dict) else range(len(space))
        return np.hstack([flat(space[key], [frame[key] for frame in frames]) for key in keys])
    if isinstance(space, spaces.Box):
        return np.ravel(frames).astype(float)
    return np.hstack([spaces.flatten(space, frame) for frame in frames]).astype(float)


@pytest.mark.slow
@hypothesis.settings(max_examples=40, phases=[hypothesis.Phase.generate])
@hypothesis.given(st.integers(0, 2**32), st.booleans(), st.sampled_from([1, 2, *AutoresetMode]))
def test_all_readers_give_the_network_the_same_input(seed, reuses, form):
    runtime, rng = pytest.importorskip("onnxruntime"), np.random.default_rng(seed)
    space, draw = random_space(rng)
    script, stack = [draw() for _ in range(LENGTH + 1)], 2 if form == 2 else 1
    hypothesis.assume(stack == 1 or "MultiDiscrete" not in repr(space))  # Gymnasium makes it a Box
    single = make = functools.partial(Scripted, space, script, reuses)
    if isinstance(form, AutoresetMode):
        make = lambda: SyncVectorEnv([single], autoreset_mode=form)  # noqa: E731
    options = {"actors": 1, "batch_size": 2 * LENGTH, "unroll": 2 * LENGTH, "hidden": ()}
    options |= {"adaptive": False, "log_std": -10, "minibatches": 1}
    plan = resolve(make, options | {"frame_stack": stack})
    net, task = plan.network, plan.task
    stacks = ([script[max(t - back, 0)] for back in range(stack)][::-1] for t in range(LENGTH + 1))
    ordered = in_order_of(task.observation_space, space)  # a frame stack sorts a Dict's keys
    truth = np.array([flat(ordered, frames) for frames in stacks])

    collector = Collector(new_heartbeat(), plan.rollouts, np.random.SeedSequence(0))
    learner = new_learner(plan)
    steps = Trajectory.decoded(collector.collect(encode(learner.state.weights)).payload).by_policy[
        0
    ]
    np.testing.assert_array_equal([*steps.obs[:LENGTH], steps.final_obs[0]], truth)
    learner.observe(steps)
    chosen, seen = quantity_flags(task.observation_space), truth[:LENGTH]
    mean, scale, _ = learner.state.weights.policies[0].scaling
    inputs = np.where(chosen, ((seen - mean) * scale).clip(-10, 10), seen)
    # Among six values, one may pass for wild and be left out. That only narrows the scale.
    assert (inputs.std(0)[chosen & (seen.std(0) > 0)] > 0.9).all()
    assert (abs(np.median(inputs, 0)) < 1.01).all()

    # With no hidden layer, the action is one weighted sum of the input and the value another.
    params = np.append(rng.normal(size=net.size - 1), -10).astype("f")
    [state] = learner.state.policies
    weights = Weights((PolicyWeights(0, params, state.weights.scaling, 1.0),))
    actions, values = (inputs @ row[:-1] + row[-1] for row in params[:-1].reshape(2, -1))
    close = functools.partial(np.testing.assert_allclose, atol=0.05)
    steps = Trajectory.decoded(collector.collect(encode(weights)).payload).by_policy[0]
    close(steps.actions[:LENGTH, 0], actions)
    learner.state = LearnerState((msgspec.structs.replace(state, weights=weights.policies[0]),))
    learner.update(Batch([Versioned(0, steps)]), lambda: False)
    close(learner._learners[0]._last.values[:LENGTH], values)
    learner.close()

    stored, episodes = plan.policy(weights), []
    close(next(play(task, stored, Series(1, 0))).total, actions.sum(), atol=0.2)
    alone = resolve(single, options | {"frame_stack": stack}).task
    list(play(alone.wrapped(Transcript, episodes), stored, Series(1, 0)))
    recorded = episodes[0].observations[:LENGTH]
    close([Policy(stored.for_agent()).act(obs)[0] for obs in recorded], actions)
    close(Policy(stored.for_agent()).act_many(recorded)[:, 0], actions)
    export = importlib.import_module("yimpala.policy.export")  # which needs an extra
    session = runtime.InferenceSession(export.to_onnx(stored.for_agent()))
    [declared] = session.get_inputs()
    kinds = {"float": "f4", "double": "f8", "int64": "i8", "int16": "i2"}
    given = seen.astype(kinds[declared.type[7:-1]]).reshape(-1, *declared.shape[1:])
    close(session.run(["action"], {"obs": given})[0][:, 0], actions)


def showing(space, *observations):
    """An environment that shows these in turn."""
    return lambda: Scripted(space, [*observations] * (LENGTH + 1), reuses=False)


def test_a_fraction_in_a_space_of_integers_arrives_whole():
    space, obs = spaces.Dict(share=spaces.Box(0, 1, (1,), np.int64)), {"share": np.array([0.25])}
    assert set(collect(showing(space, obs), unroll=8)[2][0].by_policy[0].obs.ravel()) == {0.25}
    refusal = error_of(collect, showing(space, obs), frame_stack=2)
    assert refusal.startswith("InputError: The observation['share'] is array([0.25])")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("space", "obs"),
    [
        (spaces.Discrete(3), -1),
        (spaces.Discrete(3, start=1), 0),
        (spaces.Discrete(3), 1.5),
        (spaces.MultiDiscrete([2, 3]), [2, 0]),
        (spaces.Tuple([spaces.Box(0, 1, (2,)), spaces.Box(0, 1, (1,))]), ([0], [0, 0])),
        (spaces.Box(0, 255, (8, 9, 3), np.uint8), np.zeros((3, 8, 9), np.uint8)),
    ],
)
def test_a_value_that_its_space_cannot_mean_is_refused(space, obs):
    refusal = error_of(collect, showing(space, obs), model="mlp")
    assert refusal.startswith("InputError")
    assert "its space" in refusal


@pytest.mark.parametrize(
    ("declared", "value", "stack"),
    [(np.float32, 1.7e9, 1), (np.float32, 1.7e9, 2), (np.int64, 2**62, 1)],
)
def test_changes_that_a_type_would_round_away_are_refused(declared, value, stack):
    env = showing(
        spaces.Box(0, 2**62 + 2**20, (1,), declared), np.array([value]), np.array([value + 1])
    )
    assert "cannot tell apart" in error_of(
        collect, env, unroll=256, envs_per_actor=1, frame_stack=stack
    )


@pytest.mark.parametrize("as_vector", [False, True])
def test_spaces_that_change_at_the_first_reset_are_refused(as_vector):
    class Growing(toy_envs.OneState):
        def reset(self, **_):
            self.action_space = spaces.Discrete(3)
            return super().reset()

    refusal = error_of(collect, (lambda: SyncVectorEnv([Growing])) if as_vector else Growing)
    assert "it acts in Discrete(3), not Discrete(2)" in refusal


@pytest.mark.parametrize(
    ("low", "high", "shape", "dtype", "kind"),
    [
        (-1e10, 1e10, (30, 8, 2), np.float32, "grid"),
        (0, 255, (7, 7, 3), np.uint8, "grid"),
        (0, 10, (20, 20, 3), np.uint8, "grid"),
        (0, 255, (32, 32, 3), np.uint8, "either"),
        (0, np.inf, (64, 64, 1), np.float32, "either"),
        (0, 1, (10, 10, 4), np.bool_, "pixels"),
        (0, 255, (4, 84, 84), np.uint8, "pixels"),
    ],
)
def test_the_space_alone_says_what_an_image_is(low, high, shape, dtype, kind):
    assert kind_of_image(spaces.Box(low, high, shape, dtype)) == kind


@pytest.mark.parametrize(
    "env",
    [
        lambda: NormalizeObservation(Levels()),
        lambda: vector.NormalizeObservation(SyncVectorEnv([Levels])),
        lambda: SyncVectorEnv([lambda: NormalizeObservation(Levels())]),
        lambda: AsyncVectorEnv([lambda: NormalizeObservation(Levels())]),
    ],
)
def test_a_wrapper_with_running_statistics_is_refused(env):
    assert "yimpala normalises observations itself" in error_of(resolve, env, {})


def test_a_class_or_a_function_is_named_by_its_module(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "mine.py").write_text(
        "from toy_envs import OneState as CartPole\ndef make(): return CartPole(3)"
    )
    for name, reward in (("mine:CartPole", 1), ("mine.py:make", 3)):
        assert set(collect(name)[2][0].by_policy[0].rewards) == {reward}
    assert resolve("toy_envs:OneState", {}).task.time_limit == 5  # an id of that name has it
    assert "Did you mean 'make'" in error_of(resolve, "mine:mkae", {})
    sys.modules.pop("mine")


def test_an_id_that_an_import_registered_reaches_the_actors(train):
    assert "Levels-v0" in gymnasium.registry
    assert (
        train(lambda: gymnasium.make("Levels-v0"), steps=20, actors=1).summary["mean_length"] == 3
    )


def test_an_evaluation_during_a_run_takes_a_free_index(train, tmp_path):
    scores = []

    def evaluate(_):
        scores.append(yimpala.evaluate(tmp_path / "run", episodes=1)["mean_return"])

    options = {"env_args": {"folder": str(tmp_path)}, "actors": 1, "envs_per_actor": 2, "steps": 1}
    train("faulty_envs:Licensed", out=tmp_path / "run", on_update=evaluate, **options)
    assert (scores, (tmp_path / "licence2").read_text().split()) == ([1], ["taken"] * 2)


def test_an_environment_that_changes_the_working_folder_moves_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("simulator").mkdir()
    options = {"steps": 1, "actors": 1, "progress": False, "callback": lambda _: os.chdir("/")}
    result = yimpala.train("faulty_envs:Moving", out="run", **options)
    os.chdir(tmp_path)
    yimpala.evaluate("run", episodes=2, envs=2)
    assert (result.path, Path.cwd(), result.summary["actor_restarts"]) == (
        tmp_path / "run",
        tmp_path,
        0,
    )
    assert Path("run/policy.msgpack").exists()
    assert not any(Path("simulator").iterdir())


@pytest.mark.parametrize(
    ("env", "options", "words"),
    [
        ("faulty_envs:Asserting", {}, "`assert size > 0` in line"),
        (
            showing(spaces.MultiDiscrete([1000] * 1000), 0),
            {},
            "If it is a quantity, declare it as a Box",
        ),
        (
            "CartPole-v1",
            {"algo": "dqm"},
            "it should be 'dqn', 'impala', 'ppo', 'reinforce' or 'sac'.",
        ),
        ("CartPole-v1", {"wrappers": "faulty_envs:Scaled([1], 2)"}, "in the wrapper Scaled"),
    ],
)
def test_an_error_names_its_cause(env, options, words):
    assert words in error_of(resolve, env, options)


def test_what_users_type_is_taken_as_they_mean_it():
    config = resolve("CartPole-v1", {"algo": "PPO", "mode": "Sync", "seconds": "None"}).config
    assert (config.algo, config.mode, config.seconds) == ("ppo", "sync", None)
    weighed = collect("toy_envs:OneState-v0", wrappers="faulty_envs:Weighed([1, 2])")[2][0]
    assert set(weighed.by_policy[0].rewards) == {3}
    assert "cloning" not in cli_in_process("train", "--help").stdout


def test_a_short_run_needs_no_room_for_a_buffer_that_it_would_not_fill():
    plan = resolve("Pendulum-v1", {"algo": "sac", "replay_size": 1e12, "steps": 2000})
    assert 2000 < replay_room(plan.config, plan.rollouts, plan.schedule)[0] < 2200
