"""Where machine code is kept between runs, and for how long."""

import contextlib
import functools
import hashlib
import os
import platform
import re
import tempfile
import time
from pathlib import Path

import llvmlite
import numba
import numpy as np
import platformdirs
from llvmlite import binding

from ..simd import CPU_FEATURES

KEPT_DAYS, KEPT_BYTES = 30, 500_000_000
# Those of numba's settings that change the code it makes. Its own cache takes no notice of them.
_NUMBA_SETTINGS = (
    "BOUNDSCHECK",
    "DEBUG_JIT",
    "DEBUG_NRT",
    "DEBUGINFO_DEFAULT",
    "ENABLE_PROFILING",
    "EXTEND_VARIABLE_LIFETIMES",
    "LOOP_VECTORIZE",
    "OPT",
    "SLP_VECTORIZE",
    "USING_SVML",
)


def _sources(root: Path) -> list[Path]:
    layers = ("core", "kernels", "policy", "replay", "learner", "actors")
    return [source for layer in layers for source in sorted((root / layer).rglob("*.py"))]


def source_hash(root: Path) -> str:
    """A fingerprint of every source that a kernel can be made from."""
    digest = hashlib.sha256()
    for source in _sources(root):
        digest.update(source.read_bytes())
    return digest.hexdigest()


def _dates(sources: list[Path]) -> list[tuple[int, int]]:
    return [(status.st_mtime_ns, status.st_size) for status in map(os.stat, sources)]


# Taken now, because a notebook may import yimpala long before it compiles anything.
_ROOT = Path(__file__).parents[2]
_SOURCES = _sources(_ROOT)
_DATES, _SOURCE_HASH = _dates(_SOURCES), source_hash(_ROOT)


@functools.cache
def sources_changed() -> bool:
    """Whether a source was edited since import. Then no hash describes the loaded modules.

    The answer stands until another kernel is declared, whose module may be newer than the hash.
    """
    try:
        return _dates(_SOURCES) != _DATES
    except OSError:
        return True


def _folder_name() -> str:
    """A hash of the sources, the compiler and the processor.

    Numba only notices edits to a kernel's own file, so a kernel would keep stale copies of the ones
    it calls. And machines of several kinds may share one home folder.
    """
    versions = platform.python_version(), numba.__version__, llvmlite.__version__, np.__version__
    name = numba.config.CPU_NAME or binding.get_host_cpu_name()
    processor = binding.get_process_triple(), name, CPU_FEATURES
    settings = [getattr(numba.config, setting, None) for setting in _NUMBA_SETTINGS]
    made_from = _SOURCE_HASH, versions, processor, settings
    return hashlib.sha256(repr(made_from).encode()).hexdigest()[:16]


@functools.cache
def cache_folder() -> Path | None:
    """A writable folder for these sources, compiler and processor, or None where there is none."""
    base = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir()
    folder = Path(base, "yimpala", _folder_name()).absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    return folder


def prune(own: Path) -> None:
    """Delete what the folders beside this one have not used for long, and then the least recently
    used files of any, until the rest fit. Whoever still wants one compiles it again.
    """
    # NUMBA_CACHE_DIR may be a folder in which `yimpala` is something else, such as a clone.
    named = (path for path in own.parent.iterdir() if re.fullmatch("[0-9a-f]{16}", path.name))
    folders = [folder for folder in named if not folder.is_symlink()]
    files = []
    for folder in folders:
        for file in folder.rglob("*.nb[ci]*"):
            with contextlib.suppress(OSError):  # another process is pruning too
                status = file.stat()
                files.append((status.st_mtime, status.st_size, file, folder))
    room, oldest = KEPT_BYTES, time.time() - KEPT_DAYS * 86_400
    for used, size, file, folder in sorted(files, reverse=True):
        room -= size
        if room < 0 or (used < oldest and folder != own):
            with contextlib.suppress(OSError):
                file.unlink()
                file.parent.rmdir()  # once it is empty
                folder.rmdir()
    for folder in folders:
        with contextlib.suppress(OSError):  # a process that compiled nothing leaves an empty one
            if folder.stat().st_mtime < oldest:
                folder.rmdir()
