"""The limits of containers and jobs, read from control groups as Linux lays them out."""

import math
import os
import tracemalloc

import gymnasium
import platformdirs
import pytest
from helpers import cli, error_of

import yimpala
from yimpala.trainer.diagnostics import limits, machine
from yimpala.trainer.planning.resolving import resolve

V2 = "30 20 0:26 / {}/v2 rw shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = "31 20 0:27 / {}/v1 rw - cgroup cgroup rw,memory"
CPU = "32 20 0:28 / {}/cpu rw - cgroup cgroup rw,cpu,cpuacct"
UNLIMITED = 9223372036854771712  # as version 1 writes it


@pytest.fixture
def within(tmp_path, monkeypatch):
    """Puts the process into control groups."""
    root = tmp_path / "a b"
    monkeypatch.setattr(limits, "_PROCESS", root)
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)

    def within(groups, mounts, files):
        table = "\n".join(line.format(str(root).replace(" ", r"\040")) for line in mounts)
        for name, text in {"cgroup": groups, "mountinfo": table, **files}.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(f"{text}\n")

    return within


@pytest.mark.parametrize(
    ("groups", "mounts", "files"),
    [
        pytest.param("0::/", [V2], {"v2/memory.max": 1000}, id="container"),
        pytest.param(
            "0::/job/step/task",
            [V2],
            {
                "v2/job/memory.max": 1000,
                "v2/job/step/memory.max": 2000,
                "v2/job/step/task/memory.max": "max",
                "v2/other/memory.max": 1,
            },
            id="slurm",
        ),
        pytest.param(
            "5:cpu,cpuacct:/other\n4:memory:/job/step\n0::/",
            [CPU, V1, V2],
            {
                "v1/job/memory.limit_in_bytes": 1000,
                "v1/job/step/memory.limit_in_bytes": UNLIMITED,
                "v1/other/memory.limit_in_bytes": 1,
            },
            id="slurm-v1",
        ),
        pytest.param(
            "4:memory:/docker/abc",
            [V1.replace(" / ", " /docker/abc ")],
            {"v1/memory.limit_in_bytes": 1000},
            id="container-v1",
        ),
        pytest.param(
            "4:memory:/",
            [V1],
            {
                "v1/memory.limit_in_bytes": UNLIMITED,
                "v1/memory.stat": "rss 5\nhierarchical_memory_limit 1000",
            },
            id="hidden-parent-v1",
        ),
    ],
)
def test_the_tightest_memory_limit_is_found(within, groups, mounts, files):
    within(groups, mounts, files)
    assert machine.memory_bytes() == 1000


@pytest.mark.parametrize(
    ("variables", "megabytes"),
    [
        ({"MEM_PER_NODE": 4000}, 4000),
        ({"MEM_PER_CPU": 500, "CPUS_ON_NODE": 3}, 1500),
        ({"MEM_PER_GPU": 500, "GPUS_ON_NODE": 2, "CPUS_ON_NODE": 3}, 1000),
        ({"MEM_PER_NODE": 0}, math.inf),  # all of the node's
        ({}, math.inf),
    ],
)
def test_a_slurm_job_with_no_control_group(within, monkeypatch, variables, megabytes):
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert (limits.memory_limit(), limits.core_limit()) == (megabytes * 2**20, math.inf)


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/a/b", {"v2/a/cpu.max": "50000 100000", "v2/a/b/cpu.max": "max 100000"}),
        (
            "5:cpu,cpuacct:/a/b",
            {"cpu/a/cpu.cfs_quota_us": 50000, "cpu/a/b/cpu.cfs_quota_us": -1}
            | {"cpu/a/cpu.cfs_period_us": 100000, "cpu/a/b/cpu.cfs_period_us": 100000},
        ),
    ],
)
def test_a_quota_above_the_process_limits_its_cores(within, groups, files):
    within(groups, [CPU, V2], files)
    assert (limits.core_limit(), machine.cores()) == (0.5, 1)


def test_a_run_that_exceeds_its_job_is_refused(within):
    within("4:memory:/job", [V1], {"v1/job/memory.limit_in_bytes": 500_000_000})
    with pytest.raises(yimpala.InputError, match=r"limit here is 0\.5 GB\. Lower replay_size"):
        resolve("CartPole-v1", {"replay_share": 0.5, "replay_size": 3e7, "steps": 1e9})


@pytest.mark.slow
def test_it_trains_where_home_names_nothing(tmp_path):
    home = {"HOME": str(tmp_path / "nobody"), "XDG_CACHE_HOME": str(platformdirs.user_cache_path())}
    done = cli("train", "CartPole-v1", "--steps", 1, cwd=tmp_path, env=os.environ | home)
    assert (done.returncode, (tmp_path / "nobody").exists()) == (0, False), done.stderr


def wide(space):
    return lambda: gymnasium.wrappers.TransformObservation(
        gymnasium.make("CartPole-v1"), lambda _: space.sample(), space
    )


@pytest.mark.slow
def test_dqn_copies_wide_transitions_a_few_at_a_time(train):
    options = {"algo": "dqn", "hidden": 4, "replay_size": 1000, "steps": 800, "mode": "sync"}
    train(wide(gymnasium.spaces.Box(0, 1, (1,))), **options)  # which loads the kernels
    tracemalloc.start()
    summary = train(wide(gymnasium.spaces.Box(0, 1, (1000,))), **options).summary
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (peak < 200e6, summary["gradient_steps"]) == (True, (summary["env_steps"] - 256) // 2)


def test_an_unset_replay_size_fits_the_machine():
    plan = resolve(
        wide(gymnasium.spaces.Box(0, 1, (100_000,))), {"algo": "dqn", "seconds": 9, "hidden": 4}
    )
    assert 1000 < plan.config.replay_size < 1_000_000
    assert "has room for a --replay-size" in plan.description()


def test_ataris_memory_is_not_taken_for_a_screen():
    pytest.importorskip("ale_py")
    ram = {"env_args": {"obs_type": "ram"}}
    assert resolve("ALE/Pong-v5", ram).task.observation_space.shape == (128,)
    assert "shows no screen" in error_of(resolve, "ALE/Pong-v5", ram | {"preprocess": "atari"})
