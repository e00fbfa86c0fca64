import itertools

import hypothesis
import pytest

import yimpala

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture
def train(tmp_path):
    """`yimpala.train`, quietly, each time into a new temporary folder."""
    folders = (tmp_path / f"run{n}" for n in itertools.count())

    def train(env="CartPole-v1", **options):
        options = {"out": next(folders), "actors": 2, "progress": False} | options
        return yimpala.train(env, **options)

    return train


@pytest.fixture
def cluster(monkeypatch):
    """Has `engine="cluster"` train under the contract."""
    from contract import cluster_rules  # which imports yr

    with cluster_rules(monkeypatch) as cluster:
        yield cluster
        assert set(cluster.living) <= cluster.silent, "an instance was not released"


@pytest.fixture(autouse=True)
def untimed(request, monkeypatch):
    """The toys compute, and timing them would cost each run a process. Commands still do it."""
    if request.path.name != "test_overlap.py":
        monkeypatch.setattr("yimpala.trainer.planning.fitting.time_steps", lambda *_: None)
