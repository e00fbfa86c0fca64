"""The search of `tune`."""

import pytest
from helpers import error_of

import yimpala
from yimpala.trainer.storage.folder import RunFolder

pytestmark = pytest.mark.slow
SMALL = {"actors": 1, "mode": "sync", "jobs": 1, "progress": False}


def test_tuning_prunes_resumes_and_writes_a_config_that_trains(tmp_path, monkeypatch):
    pytest.importorskip("optuna")
    monkeypatch.setattr("yimpala.experiments.tuning.search._UNPRUNED", 2)
    options = {"env_args": {"max_episode_steps": 50}, "steps": 12_000, "gamma": 0.9, "seeds": 1}
    options |= {"vary": {"lr": [0.005, 0.01, 30.0]}, "out": tmp_path / "a", **SMALL}
    first = yimpala.tune("CartPole-v1", trials=3, **options).summary
    found = yimpala.tune("CartPole-v1", trials=8, **options).summary
    assert found["trials"][:3] == first["trials"]
    assert "gamma" not in found["space"]
    assert found["options"]["lr"] < 1

    pruned = next(trial for trial in found["trials"] if trial["state"] == "pruned")
    assert RunFolder(tmp_path / f"a/trials/{pruned['number']}").summary().env_steps < 12_000
    seeds = [RunFolder(run).config().seed for run in tmp_path.glob(f"a/{found['check']}/runs/*")]
    assert seeds == [2003] * 2

    best = yimpala.train(config=tmp_path / "a/best.toml", out=tmp_path / "b", progress=False)
    config = dict(RunFolder(best).config())
    assert config | found["options"] == config
    assert (config["steps"], config["env_args"]) == (12_000, options["env_args"])
    assert "Of its 8 trials" in yimpala.view(tmp_path / "a").html
    assert "another experiment" in error_of(yimpala.tune, "CartPole-v1", **options | {"steps": 9})


def test_searches_with_other_seeds_share_no_run_and_no_proposals(tmp_path):
    pytest.importorskip("optuna")
    options = {"trials": 4, "seeds": 1, "steps": 1, "batch_size": 64, **SMALL}
    proposed, seeds = [], []
    for seed in (0, 1):
        found = yimpala.tune("CartPole-v1", seed=seed, out=tmp_path / str(seed), **options)
        proposed += [str(trial["places"]) for trial in found.summary["trials"][1:]]
        seeds.append({RunFolder(x.parent).config().seed for x in found.path.rglob("config.toml")})
    assert len(set(proposed)) == 6
    assert (len(seeds[0]), seeds[0] & seeds[1]) == (5, set())
