"""Where machine code is kept between runs."""

import contextlib
import functools
import hashlib
import os
import tempfile
import threading
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core.caching import FunctionCache, NullCache

from ..core.errors import warn

_choosing = threading.Lock()


def source_hash(root: Path) -> str:
    """A fingerprint of numba's version and of every source that a kernel can be made from."""
    digest = hashlib.sha256(numba.__version__.encode())
    for layer in ("core", "kernels", "policy", "replay", "learner", "actors"):
        for source in sorted((root / layer).rglob("*.py")):
            digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


@functools.cache
def cache_folder() -> Path | None:
    """A writable folder for this version of the kernels, or None where there is none.

    Numba only notices edits to a kernel's own file, so a kernel would keep stale copies of the
    ones it calls. Naming the folder after all their sources rules that out.
    """
    base = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir()
    folder = Path(base, "yimpala", source_hash(Path(__file__).parent.parent))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    return folder


class _TolerantCache(FunctionCache):  # type: ignore[misc]
    """The cache only saves time, so neither a damaged file nor a full disk may end a run."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # whatever unpickling a damaged file raises
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except Exception as error:
            _cannot_keep(getattr(error, "strerror", None) or "a file in it is damaged")


@functools.cache
def _cannot_keep(reason: str) -> None:
    warn(
        f"Warning: cannot keep compiled kernels in {cache_folder()}: {reason}. "
        "Each run will compile again, unless you make room or set NUMBA_CACHE_DIR."
    )


def keep(dispatcher: Any, namesake: Any) -> None:
    """Have a jitted function's machine code saved and loaded, under a plain function's name."""
    folder = cache_folder()
    with _choosing:
        # Numba reads this as it makes a cache. Putting it back leaves the user's own code alone.
        theirs, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
        try:
            with contextlib.suppress(RuntimeError):  # the folder has become unusable
                dispatcher._cache = _TolerantCache(namesake) if folder else NullCache()
        finally:
            numba.config.CACHE_DIR = theirs


def is_kept(dispatcher: Any) -> bool:
    """Whether there is probably no need to compile it."""
    file = getattr(dispatcher._cache, "_cache_file", None)
    return bool(dispatcher.overloads) or (file is not None and Path(file._index_path).exists())
