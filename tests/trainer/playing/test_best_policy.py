"""The best policy is the last one, unless an earlier one beats it as it will be used."""

import math
import os
import signal

import pytest
from feature_envs import Flat
from scoring_envs import Lever

import yimpala
from yimpala.trainer.playing import best_check
from yimpala.trainer.progress.objective import Objective
from yimpala.trainer.storage.folder import RunFolder

SMALL = {"mode": "sync", "actors": 1, "batch_size": 256, "lr": 0.01, "entropy_cost": 0.3}
TURN, UPDATES = 12, 40


def changing_to(wanted, pay, then=lambda run: None):
    def on_update(run):
        if run.metrics["updates"] == TURN:
            run.call_envs("change", wanted, pay)
        then(run)

    return {"on_update": on_update, "steps": 256 * UPDATES, **SMALL}


def actions(run):
    return [yimpala.load(run, best=best).act([0]) for best in (True, False)]


@pytest.mark.slow
@pytest.mark.parametrize("how", [{}, {"eval_every": 1024}], ids=["training", "evaluations"])
def test_a_collapse_is_rescued_on_episodes_that_eval_never_plays(train, how, capsys):
    run = train(Lever, **changing_to(0, 0.5), **how, progress=True)
    check = run.summary["best"]["check"]
    assert actions(run) == [1, 0]
    assert check["paired"]["difference"] == pytest.approx(1, abs=0.1)
    assert "which --best takes. Its return of" in " ".join(capsys.readouterr().err.split())

    def score(conditions):
        same = {name: conditions[name] for name in ("episodes", "seed")}
        return yimpala.evaluate(run, Lever, best=True, **same)

    reported = yimpala.evaluate(run, Lever, best=True)
    assert (reported["player"], capsys.readouterr().err) == (check["ours"]["player"], "")
    for choosing in filter(None, (check["ours"], run.summary["best_eval"])):
        again = score(choosing["conditions"])
        assert again["mean_return"] == choosing["mean_return"]
        assert not set(again["returns"]) & set(reported["returns"])


@pytest.mark.slow
def test_a_fall_in_training_alone_proves_nothing(train):
    """As under a curriculum: the task pays less, and the policy is no worse."""
    run = train(Lever, adaptive=False, **changing_to(1, 0.3))
    summary = run.summary
    assert summary["peak"]["mean_return"] > 2 * summary["mean_return"]
    assert summary["best"]["check"]["paired"]["difference"] == 0
    assert summary["best"]["env_steps"] == summary["env_steps"]
    assert (run.path / "best.msgpack").read_bytes() == (run.path / "policy.msgpack").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("how", [{}, {"eval_every": 512}], ids=["training", "evaluations"])
def test_a_run_that_only_rises_spends_nothing_on_a_check(train, how):
    summary = train(Lever, steps=256 * UPDATES, **SMALL, **how).summary
    assert summary["best"] == {"env_steps": summary["env_steps"], "check": None, "unchecked": None}


@pytest.mark.slow
def test_an_earlier_policy_that_is_too_costly_to_check_is_kept_aside(train, monkeypatch, capsys):
    monkeypatch.setattr(best_check, "_PYTHON_STEP_SECONDS", 1.0)
    monkeypatch.setattr(best_check, "_SHARE", 1e-4)
    run = train(Lever, **changing_to(0, 0.5), progress=True)
    assert (actions(run), run.summary["best"]["check"]) == ([0, 0], None)
    assert yimpala.load(run.path / "unchecked.msgpack").act([0]) == 1
    assert "unchecked.msgpack" in capsys.readouterr().err


@pytest.mark.slow
def test_a_slow_simulator_gets_no_steps_for_a_check(train, monkeypatch):
    monkeypatch.setattr(best_check, "_PYTHON_STEP_SECONDS", 1.0)
    run = train(Lever, **changing_to(0, 0.5))
    assert (actions(run), run.summary["best"]["check"]) == ([0, 0], None)
    assert yimpala.load(run.path / "unchecked.msgpack").act([0]) == 1


@pytest.mark.slow
def test_ctrl_c_after_a_collapse_still_rescues_it(train, tmp_path):
    def interrupt(run):
        if run.metrics["updates"] == UPDATES - 1:
            os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        train(Lever, out=tmp_path / "a", **changing_to(0, 0.5, interrupt))
    assert actions(tmp_path / "a") == [1, 0]


@pytest.mark.slow
def test_a_run_that_is_going_keeps_a_clear_leader_of_its_evaluations(train, tmp_path):
    seen = []

    def look(run):
        if not seen and (run.metrics["last_eval"] or {}).get("mean_return", 1) < 0.5:
            run.save()
            seen.append(RunFolder(tmp_path / "a").summary().best)
            run.stop()

    options = changing_to(0, 0.5, look) | {"steps": 10**9, "eval_every": 256}
    start = train(Lever, steps=256 * TURN, **SMALL)
    train(Lever, init=start, out=tmp_path / "a", **options)
    assert (seen[0].check, seen[0].unchecked) == (None, None)
    assert seen[0].env_steps < RunFolder(tmp_path / "a").summary().env_steps


@pytest.mark.slow
def test_eval_says_when_it_cannot_avoid_the_episodes_that_chose(train, capsys):
    run = train(Lever, env_args={"seeded": False}, **changing_to(0, 0.5))
    yimpala.evaluate(run, Lever)
    assert "also chose" not in capsys.readouterr().err
    yimpala.evaluate(run, Lever, best=True)
    assert "also chose this policy" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "wrappers", "expected"),
    [
        ({}, [], ("mean_return", "max", "training")),
        ({}, ["NormalizeReward"], ("task_return", "max", "training")),
        ({"best_by": "cost:min", "eval_env_args": {"a": 1}}, [], ("cost", "min", "held out")),
        ({"self_play": True}, [], ("rating", "max", "against random")),
        (
            {"self_play": True, "best_by": "mean_return"},
            [],
            ("mean_return", "max", "against random"),
        ),
    ],
)
def test_the_objective_follows_from_the_options(options, wrappers, expected):
    objective = Objective.of(options, wrappers)
    assert (objective.measure, objective.direction, objective.label) == expected


def test_the_return_decides_only_where_the_measure_ties():
    objective = Objective.of({"best_by": "cost:min"})
    assert objective.deciding([(-1, 5), (-math.inf, 5)], [(-2, 9), (-2, 9)]) == ("cost", [-1], [-2])
    assert objective.deciding([(-1, 5)], [(-1, 9)]) == ("mean_return", [5], [9])


@pytest.mark.slow
def test_a_run_that_collapses_keeps_its_best_policy(train):
    def turn(run):
        if run.metrics["updates"] == 12:
            run.call_envs("pay_for", 0)

    exploring = {"lr": 0.003, "entropy_cost": 0.3}  # or action 0 may never be tried again
    run = train(Turning, batch_size=512, steps=512 * 40, mode="sync", on_update=turn, **exploring)
    actions = [yimpala.load(run, best=best).act([1]) for best in (True, False)]
    assert (actions, run.summary["peak"]["env_steps"] <= 512 * 13) == ([1, 0], True)
    yimpala.resume(run, Turning, steps=512 * 42, progress=False)
    assert yimpala.load(run, best=True).act([1]) == 1


class Turning(Flat):
    """Action 1 pays 1, until action 0 is made to pay a half instead."""

    @staticmethod
    def advance(state, action, rng):
        return (0.5 + state[0] / 2) * (action[0] == state[0]), True

    def pay_for(self, action):
        self.state[0] = action
