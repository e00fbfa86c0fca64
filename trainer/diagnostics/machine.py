"""The cores and memory of the machine that a run is on, and how busy it is."""

import contextlib
import math
import os
import platform
import time
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import threadpoolctl

from ...core.imports import installed
from ...kernels.simd import LANES
from .limits import core_limit, memory_limit

JOBS = "YIMPALA_JOBS"  # tells each job of an experiment how many share the machine
_TICK = 0.01  # seconds, in which the system counts processor time
_PACKAGES = ("yimpala", "openyuanrong-sdk", "openyuanrong", "gymnasium", "numba", "numpy", "scipy")


def cores() -> int:
    """This run's cores: those that its quota allows, shared among an experiment's `jobs`."""
    return max(math.ceil(min(len(_allowed_cores()), core_limit())) // jobs(), 1)


def _allowed_cores() -> Collection[int]:
    """The numbers of the cores that this process may run on."""
    has_affinity = hasattr(os, "sched_getaffinity")
    return os.sched_getaffinity(0) if has_affinity else range(os.cpu_count() or 1)


def jobs() -> int:
    """The number of an experiment's runs that share the cores, this one included."""
    return int(os.environ.get(JOBS, 1))


def memory_bytes() -> int:
    """The machine's memory, or a container's or a job's limit if that is less."""
    return int(min(psutil.virtual_memory().total, memory_limit()))


def _own_seconds() -> float:
    """The processor time that this process and all it started have used."""
    me, total = psutil.Process(), 0.0
    for process in (me, *me.children(recursive=True)):
        with contextlib.suppress(psutil.Error):  # it has just ended
            total += sum(process.cpu_times()[:4])
    return total


def _idle_seconds() -> list[float]:
    """The idle time of each core that this process may run on."""
    times, allowed = psutil.cpu_times(percpu=True), _allowed_cores()
    return [t.idle + getattr(t, "iowait", 0) for core, t in enumerate(times) if core in allowed]


class Load(NamedTuple):
    """How many cores were busy, on average."""

    own: float
    others: float  # those that other programs took from the ones this process may use


class LoadMeter:
    """Measures the machine's load, from the moment at which it is made."""

    def __init__(self) -> None:
        self._own, self._idle, self._began = _own_seconds(), _idle_seconds(), time.perf_counter()

    def read(self) -> Load:
        """The load so far."""
        used, idle, seconds = _own_seconds(), _idle_seconds(), time.perf_counter() - self._began
        own_cores = (used - self._own) / seconds
        # Each core's clock, and our own user and system time, may be off by a tick. That is idle.
        free_cores = (sum(idle) - sum(self._idle) + _TICK * (len(idle) + 2)) / seconds
        return Load(own_cores, max(cores() - own_cores - free_cores, 0.0))


def describe_machine() -> dict[str, Any]:
    """The hardware and versions that belong beside a measurement."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    pools = (pool for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas")
    return {
        "cpu": next(names, platform.machine()),
        "cores": cores(),
        "vector_bits": 32 * LANES,
        "memory_gb": round(memory_bytes() / 1e9, 1),
        "system": f"{platform.system()} {platform.machine()}",
        "blas": sorted(
            {f"{p['internal_api']} {p.get('architecture') or ''}".strip() for p in pools}
        ),
        "versions": {"python": platform.python_version(), **installed(*_PACKAGES)},
    }
