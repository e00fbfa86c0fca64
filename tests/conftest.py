import contextlib
import gc
import itertools
import os
import shutil
import sys
from unittest import mock

import hypothesis
import pytest
import threadpoolctl

import yimpala
from yimpala.core.processes import lifelines
from yimpala.trainer.diagnostics.machine import cores

# Idle threads of OpenBLAS and OpenMP would spin, which is a quarter of a short process's time.
os.environ |= {"OPENBLAS_THREAD_TIMEOUT": "4", "OMP_WAIT_POLICY": "passive"}
# Imports and numba's compiler make many lasting objects, which the collector would walk often.
gc.set_threshold(100_000)
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")
# Files that start many children, and test neither how those start and end nor their limits.
FORKING = (
    "actors/envs/test_observations.py",
    "actors/envs/translation/test_batches.py",
    "experiments/benches/*.py",
    "experiments/running/test_resuming.py",
    "learner/test_dqn.py",
    "report/page/*.py",
    "system/test_action_masks.py",
    "system/test_adaptive.py",
    "system/test_docs.py",
    "system/test_games.py",
    "system/test_learning.py",
    "system/test_mixed_*.py",
    "system/test_pixels.py",
    "system/test_recurrent.py",
    "system/test_releases.py",
    "trainer/diagnostics/test_limits.py",
    "trainer/engines/test_cluster.py",
    "trainer/options/test_env_args.py",
    "trainer/planning/test_option_changes.py",
    "trainer/playing/*.py",
    "trainer/progress/test_scores.py",
    "trainer/running/*.py",
    "trainer/storage/*.py",
)
# Files whose runs translate their environments, as a user's do. That costs each about a second.
TRANSLATING = (
    "actors/envs/translation/*.py",
    "actors/envs/test_compiled.py",
    "system/test_action_masks.py",
    "system/test_docs.py",
    "system/test_feature_table.py",
    "system/test_mixed_actions.py",
)


def pytest_configure(config):
    """A bare `pytest` leaves out the slow tests. A test that is asked for runs, slow or not."""
    has_paths = config.args_source == pytest.Config.ArgsSource.ARGS
    if not (has_paths or config.option.keyword or config.option.markexpr):
        config.option.markexpr = "not slow"


def pytest_xdist_auto_num_workers(config):
    """One file runs in this process, where it starts sooner and `-s` works."""
    if len(config.args) == 1 and ".py" in config.args[0]:
        return 0
    return min(cores() + 1, 8)  # many tests only wait


@pytest.fixture(scope="session")
def template():
    """The process from which children are forked. It has the kernels that most of them need."""
    from forking import Template

    from yimpala.trainer.planning.resolving import resolve

    specs = [resolve("CartPole-v1", {"native": False}).rollouts]
    with contextlib.closing(Template(specs)) as template:
        yield template


@pytest.fixture(scope="module", autouse=True)
def forked_children(request):
    """Starts the children of the files in `FORKING` sooner, as forks."""
    is_forking = sys.platform == "linux" and any(map(request.path.match, FORKING))
    with request.getfixturevalue("template").in_use() if is_forking else contextlib.nullcontext():
        yield


@pytest.fixture(scope="module", autouse=True)
def translated_if_listed(request):
    """Leaves the environments of runs in this process in Python, except in `TRANSLATING`."""
    in_python = mock.patch(
        "yimpala.actors.envs.describing._with_translation", lambda task, *_: task
    )
    with contextlib.nullcontext() if any(map(request.path.match, TRANSLATING)) else in_python:
        yield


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
    """Has `engine="cluster"` train in this process, under a cluster's rules."""
    from fake_cluster import cluster_rules  # which imports yr

    with cluster_rules(monkeypatch) as cluster:
        yield cluster
        assert set(cluster.living) <= cluster.silent, "an instance was not released"


@pytest.fixture(scope="module")
def many_evaluations():
    """Starts one reaper and finds the BLAS libraries once. Each evaluation would do both anew."""
    controller = threadpoolctl.ThreadpoolController()

    def limit(count, api):
        return controller.limit(limits=count, user_api=api)

    with (
        lifelines.guarded(keep_on_success=True),
        mock.patch("yimpala.kernels.threads.threadpool_limits", limit),
    ):
        yield


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with playwright.sync_playwright() as driver:
        # No name resolves, so not even the browser's own services can reach out.
        yield driver.chromium.launch(
            executable_path=chromium, args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )
