"""Tasks with the faults of real ones are learnt, and their runs lose nothing."""

import faulty_envs
import msgspec
import numpy as np
import pytest
from feature_envs import Flat
from helpers import error_of, summary_of

import yimpala
from yimpala.actors.collector import Collector
from yimpala.core.heartbeat import new_heartbeat
from yimpala.replay.roles import EnvCall, EnvCallError
from yimpala.trainer.planning.resolving import resolve
from yimpala.trainer.storage.folder import RunFolder

SAC = {"algo": "sac", "hidden": (32, 32), "sample_size": 64, "steps": 2000}


@pytest.mark.parametrize("options", [{"steps": 20_000}, SAC], ids=["impala", "sac"])
def test_a_large_value_is_read_despite_a_glitch_and_a_wild_reward(train, options):
    arguments = {"fault": "glitch, penalty", "box": "algo" in options}
    run = train("faulty_envs:Sensor", env_args=arguments, mode="sync", actors=1, **options)
    assert yimpala.evaluate(run, env_args={"fault": ""})["mean_return"] == 1


def test_a_rare_large_reward_is_worth_its_mean(train):
    run = train(
        "faulty_envs:Sensor", env_args={"fault": "jackpot"}, mode="sync", actors=1, steps=40_000
    )
    assert yimpala.load(run).probabilities([1.7e9])[1] > 0.8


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


@pytest.mark.parametrize("place", ["reset", "step"])
def test_the_call_that_breaks_an_environment_is_found(place):
    plan = resolve(
        faulty_envs.Fragile, {"env_args": {"breaks": place}, "actors": 1, "batch_size": 32}
    )
    calls = [EnvCall(n, n, "set_level", msgspec.msgpack.encode(([n], {}))) for n in (1, 2, 3)]
    calls.append(EnvCall(4, 4, "set_level", calls[0].arguments))
    collector = Collector(new_heartbeat(), plan.rollouts, np.random.SeedSequence(0))
    with pytest.raises(EnvCallError, match=r"set_level.* broke") as caught:
        collector.collect(None, calls)
    assert caught.value.args[1] == 3


def test_and_is_dropped_so_that_the_run_resumes(train, tmp_path):
    options = {"env_args": {"breaks": "reset"}, "actors": 1, "batch_size": 32, "mode": "sync"}
    options |= {"on_update": lambda run: run.call_envs("set_level", min(run.metrics["updates"], 3))}
    assert "dropped" in error_of(train, "faulty_envs:Fragile", out=tmp_path / "a", **options)
    assert yimpala.resume(tmp_path / "a", steps=320, progress=False).summary["env_steps"] == 320


@pytest.mark.parametrize(
    "request_",
    [("log", "\udc80", 1), ("log", "x", 10**400), ("call_envs", "\udc80")],
    ids=["name", "number", "method"],
)
def test_what_cannot_be_stored_is_refused_and_the_run_is_saved(train, tmp_path, request_):
    def ask(run):
        run.log(np.str_("fine"), 1)
        getattr(run, request_[0])(*request_[1:])

    assert error_of(train, Flat, out=tmp_path / "a", on_update=ask).startswith("InputError")
    assert (summary_of(tmp_path / "a")["updates"], summary_of(tmp_path / "a")["logged"]) == (
        1,
        {"fine": 1},
    )


@pytest.mark.parametrize("place", ["info", "obs", "method"])
def test_a_dataset_keeps_its_masks_and_the_clone_heeds_them(train, tmp_path, monkeypatch, place):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "data"))
    run = train(
        "feature_envs:Doors-v0", env_args={"place": place}, action_mask=True, steps=1, actors=1
    )
    yimpala.record(run, dataset="doors-v0", episodes=20, sample=True, progress=False)
    for episode in minari.load_dataset("doors-v0").iterate_episodes():
        masks = episode.infos["action_mask"]
        assert masks[np.arange(len(episode)), episode.actions - 1].all()
        assert masks[0].sum() <= 2
    options = {"env_args": {"place": place}, "epochs": 1, "episodes": 9, "progress": False}
    clone = yimpala.pretrain("doors-v0", "feature_envs:Doors-v0", out=tmp_path / "b", **options)
    assert RunFolder(clone).policy().network.head.masked
    assert clone.summary["mean_return"] > 0
