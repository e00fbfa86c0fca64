"""An actor collects the same steps from a translated environment as from Python's."""

import contextlib
import importlib
import inspect
import itertools
import math
import sys

import numpy as np
import plain_envs
import pytest
from helpers import ROOT, cli_in_process
from msgspec.msgpack import encode as encoded

import yimpala
from yimpala.actors.collector import Collector
from yimpala.actors.envs.translation import switch
from yimpala.actors.envs.translation.operations.registry import REPLACEMENTS
from yimpala.core.codec import encode
from yimpala.core.errors import RunError
from yimpala.core.processes.heartbeat import new_heartbeat
from yimpala.replay.roles import EnvCall
from yimpala.trainer.planning.resolving import resolve
from yimpala.trainer.running.learning import new_learner

SIZES = {"mode": "sync", "actors": 1, "envs_per_actor": 3, "unroll": 32, "replay_share": 0}


@pytest.fixture(autouse=True)
def awaited(monkeypatch):
    monkeypatch.setattr(switch, "_AWAITED_CHARACTERS", math.inf)


def collected(env, rollouts=4, calls=(), **options):
    """Each rollout's `Collected`. `calls` has the number of a rollout, and a call before it."""
    plan = resolve(env, SIZES | options)
    with contextlib.closing(new_learner(plan)) as learner:
        weights = encode(plan.narrowing()(learner.state.weights))
    calls = {
        at: [EnvCall(number=at, version=0, method=name, arguments=encoded(([x], {})))]
        for at, name, x in calls
    }
    collector = Collector(new_heartbeat(), plan.rollouts, np.random.SeedSequence(0))
    with contextlib.closing(collector):
        return [collector.collect(weights, calls.get(at, ())) for at in range(rollouts)]


def both(env, **options):
    """The translated rollouts, which must be the same as Python's."""
    ours, theirs = (collected(env, native=native, **options) for native in (True, False))
    assert [own.payload for own in ours] == [own.payload for own in theirs]
    assert not any(own.is_translated for own in theirs)
    return ours


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


WRAPPERS = ["TimeLimit(5)", "ClipReward(-1, 0)", "FlattenObservation"]


@pytest.mark.parametrize(
    ("env", "options"),
    [
        (plain_envs.Drift, {"info": "far:mean"}),
        (plain_envs.Mixed, {"action_mask": True}),
        (plain_envs.Aliased, {}),
        (plain_envs.Replaced, {"rollouts": 7}),
        slow(plain_envs.Reseeding, {}),
        slow(plain_envs.Drift, {"wrappers": WRAPPERS, "frame_stack": 2, "recurrent": 8}),
        slow(plain_envs.Pictured, {}),
        slow("Taxi-v4", {"action_mask": True, "algo": "dqn"}),
        slow("Blackjack-v1", {"algo": "reinforce"}),
    ],
)
def test_translated_steps_are_pythons(env, options):
    _, *later = both(env, **options)  # under a frame stack, Python plays the first
    assert {(own.is_translated, *own.notices) for own in later} == {(True,)}


@pytest.mark.slow
def test_translated_games_are_pythons():
    pytest.importorskip("pettingzoo")
    assert all(own.is_translated for own in both("classic/tictactoe-v3", self_play=True))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["battery:Battery", "job_shop:JobShop", "ordering:Ordering", "problems:Dryer"]
)
def test_the_examples_can_be_translated(name, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    assert resolve(name, {}).task.translation


def test_new_entropy_at_each_reset_passes_the_check():
    assert collected(plain_envs.Unseeded)[-1].is_translated


def test_python_takes_over_at_an_overflow():
    rollouts = both(plain_envs.Overflowing, rollouts=30)
    assert rollouts[10].is_translated
    assert not rollouts[-1].is_translated
    [notice] = rollouts[-1].notices
    assert "plain_envs.py" in notice
    assert "more than 64 bits" in notice


def test_an_exception_is_pythons_own():
    with pytest.raises(RunError, match=r"(?s)in reward.*IndexError: list index out of range"):
        collected(plain_envs.Raising, rollouts=8)


def test_a_later_check_finds_a_difference(monkeypatch):
    monkeypatch.setitem(REPLACEMENTS, math.cbrt, REPLACEMENTS[math.fabs])
    monkeypatch.setattr(switch, "_CHECKED_SHARE", math.inf)
    monkeypatch.setattr("yimpala.actors.envs.translation.batches._LEAST_TRIAL_STEPS", 32)
    rollouts = both(plain_envs.Late, rollouts=6)
    assert rollouts[0].is_translated
    assert "other steps than Python" in rollouts[-1].notices[0]


@pytest.mark.parametrize(
    ("env", "method"), [(plain_envs.Drift, "set_push"), (plain_envs.Dropping, "add_up")]
)
def test_calls_reach_translated_environments(env, method, monkeypatch):
    monkeypatch.setattr(switch.time, "perf_counter", itertools.repeat(0.0).__next__)
    calls = [(2, method, 1), (4, method, 0.5)]  # one of which changes the attribute's type
    assert all(own.is_translated for own in both(env, rollouts=6, calls=calls))


def test_python_takes_over_from_a_state_that_keeps_growing():
    assert "its state keeps growing" in both(plain_envs.Logging, rollouts=7)[-1].notices[0]


def test_a_misspelt_key_is_noticed():
    last = collected(plain_envs.Drift, rollouts=8, info="farr")[-1]
    assert last.is_translated
    assert "Did you mean 'far'" in last.notices[0]


def test_close_sees_the_last_state():
    plain_envs.Closing.closed_after.clear()
    assert collected(plain_envs.Closing)[-1].is_translated
    assert plain_envs.Closing.closed_after[-3:] == [4 * 32] * 3


def line_of(text):
    lines = inspect.getsource(plain_envs).splitlines()
    return next(number for number, line in enumerate(lines, 1) if text in line)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("Drift", "(compiled from its Python)"),
        ("Drift --env-arg verbose=True", f"plain_envs.py:{line_of('print(')} it calls print: "),
        ("Writing", f"plain_envs.py:{line_of('rare.txt')} it makes pathlib.Path"),
        ("Drift --steps 5000", "not compiled, because so few steps"),
        ("Drift --no-native", "(Gymnasium, a child process per actor)"),
    ],
)
def test_the_first_line_says_whether_it_is_compiled(arguments, words):
    done = cli_in_process("train", *f"plain_envs:{arguments} --dry-run".split())
    assert words in done.stdout.splitlines()[0]


def test_an_edit_takes_effect(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    source = "import plain_envs\nclass Own(plain_envs.Drift):\n    def reward(self): return {}\n"
    for reward in (1, 20):
        (tmp_path / "edited.py").write_text(source.format(reward))
        monkeypatch.delitem(sys.modules, "edited", raising=False)
        importlib.invalidate_caches()
        assert both("edited:Own", rollouts=1)[0].is_translated
    (tmp_path / "edited.py").write_text(source.format(300))
    assert "has changed since it was imported" in resolve("edited:Own", {}).task.note


@pytest.mark.slow
def test_a_seed_gives_one_run_with_or_without_translation(train):
    options = SIZES | {"envs_per_actor": 16, "steps": 20_000, "seed": 3, "epochs": 1}
    ours, theirs = (train(plain_envs.Drift, native=native, **options) for native in (True, False))
    assert (ours.summary["native"], theirs.summary["native"]) == (True, False)
    obs = np.float32([0.3, 2])
    assert yimpala.load(ours).value(obs) == yimpala.load(theirs).value(obs)
