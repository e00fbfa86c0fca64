import subprocess
import sys

import pytest

from yimpala.trainer.planning import cores
from yimpala.trainer.planning.resolving import resolve


@pytest.mark.parametrize(
    ("count", "options", "actors", "threads"),
    [
        (1, {}, 1, 1),
        (2, {}, 1, 1),
        (2, {"algo": "ppo"}, 1, 2),
        (2, {"native": False}, 2, 1),
        (2, {"mode": "sync"}, 1, 2),
        (32, {}, 2, 30),
        (32, {"preset": "throughput"}, 15, 19),
        (32, {"native": False}, 26, 6),
        (32, {"native": False, "algo": "ppo"}, 16, 16),
        (32, {"native": False, "envs_per_actor": 64}, 8, 24),
    ],
)
def test_the_cores_are_split_by_cost(monkeypatch, count, options, actors, threads):
    monkeypatch.setattr(cores, "cores", lambda: count)
    monkeypatch.setattr(cores, "memory_bytes", lambda: 64e9)
    plan = resolve(
        "CartPole-v1", {k: v for k, v in options.items() if k != "preset"}, options.get("preset")
    )
    assert (plan.config.actors, cores.default_threads(plan.config, plan.task)) == (actors, threads)


def test_the_affinity_mask_counts():
    script = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
    script += "from yimpala.trainer.diagnostics.machine import cores; print(cores())"
    assert subprocess.check_output([sys.executable, "-c", script]) == b"1\n"
