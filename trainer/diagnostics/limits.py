"""The limits that a container, systemd or Slurm puts on this process."""

import functools
import math
import os
import re
from pathlib import Path, PurePosixPath

_PROCESS = Path("/proc/self")


def _read(file: Path) -> str:
    try:
        return file.read_text(errors="replace")
    except OSError:
        return ""


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)


@functools.cache
def _control_groups(process: Path, controller: str) -> list[Path]:
    """The folders of the process's control group and of all above it, in versions 1 and 2.

    Slurm and systemd put the limit on a job or a slice, and the process some levels below it.
    """
    places = {}
    for line in _read(process / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            places["cgroup2"] = PurePosixPath(path)
        elif controller in controllers.split(","):
            places["cgroup"] = PurePosixPath(path)
    folders = []
    for line in _read(process / "mountinfo").splitlines():
        mount, _, system = (part.split(" ") for part in line.partition(" - "))
        kind, options = system[0], system[-1].split(",")
        if kind not in places or (kind == "cgroup" and controller not in options):
            continue
        # A container mounts only its own part of the tree.
        top, point = map(_unescaped, mount[3:5])
        if places[kind].is_relative_to(top):
            below = places[kind].relative_to(top)
            folders += [Path(point, group) for group in (below, *below.parents)]
    return folders


def _parse_limit(text: str) -> float:
    """A limit as a number, or infinity if it is `max`, -1, 0 or missing."""
    text = text.strip()
    return int(text) if text.isdecimal() and int(text) else math.inf


def _slurm_bytes() -> float:
    """A Slurm job's memory, which a site may enforce without control groups by ending the job."""

    def variable(name: str) -> float:
        return _parse_limit(os.environ.get(f"SLURM_{name}", ""))

    return 2**20 * min(
        variable("MEM_PER_NODE"),
        variable("MEM_PER_CPU") * variable("CPUS_ON_NODE"),
        variable("MEM_PER_GPU") * variable("GPUS_ON_NODE"),
    )


def memory_limit() -> float:
    """The memory that this process may use, in bytes, or infinity."""
    limits = [_slurm_bytes()]
    for group in _control_groups(_PROCESS, "memory"):
        limits.append(_parse_limit(_read(group / "memory.max")))
        limits.append(_parse_limit(_read(group / "memory.limit_in_bytes")))
        # Version 1 also tells of the groups above that a container cannot see.
        inherited = re.findall(r"hierarchical_memory_limit (\d+)", _read(group / "memory.stat"))
        limits += map(_parse_limit, inherited)
    return min(limits)


def core_limit() -> float:
    """This process's quota of processor time, in cores, or infinity."""
    limits = [math.inf]
    for group in _control_groups(_PROCESS, "cpu"):
        quota, _, period = _read(group / "cpu.max").partition(" ")
        if not quota:
            quota, period = _read(group / "cpu.cfs_quota_us"), _read(group / "cpu.cfs_period_us")
        if math.isfinite(_parse_limit(period)):
            limits.append(_parse_limit(quota) / _parse_limit(period))
    return min(limits)
