"""The machine that a run is on."""

import contextlib
import platform
from pathlib import Path
from typing import Any

import loky
import psutil
import threadpoolctl

from ..kernels.simd import LANES
from .engines.installation import installed

_PACKAGES = ("yimpala", "openyuanrong-sdk", "openyuanrong", "gymnasium", "numba", "numpy", "scipy")


def cores() -> int:
    """The cores that this process may use, within a container's quota too."""
    return int(loky.cpu_count())


def memory_bytes() -> int:
    """The machine's memory, or a container's limit if that is less."""
    total: int = psutil.virtual_memory().total
    limit = Path("/sys/fs/cgroup/memory.max")
    text = limit.read_text().strip() if limit.exists() else ""
    return min(total, int(text)) if text.isdigit() else total


def cpu_seconds() -> float:
    """The processor time that this process and all it started have used."""
    me, total = psutil.Process(), 0.0
    for process in (me, *me.children(recursive=True)):
        with contextlib.suppress(psutil.Error):  # it has just ended
            total += sum(process.cpu_times()[:4])
    return total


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
