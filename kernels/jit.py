"""How every kernel is compiled and where the machine code is kept."""

import contextlib
import functools
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs
from numba.core.caching import FunctionCache

from ..core.errors import warn

Function = TypeVar("Function", bound=Callable[..., Any])

# Fast-math less the flags that assume no NaN or infinity: bad values must stay detectable.
FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}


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


def _compiler(from_python: bool = True, **options: Any) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        folder = cache_folder()
        # Numba reads this when it decorates. Putting it back leaves the user's own code alone.
        theirs, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
        try:
            jit = numba.njit(
                nogil=True,
                error_model="numpy",
                no_cfunc_wrapper=True,
                # A call would reach one copy of the callee after compiling and another after
                # loading from the cache, and the two may round differently.
                forceinline=True,
                no_cpython_wrapper=not from_python,
                **options,
            )
            compiled = jit(function)
            with contextlib.suppress(RuntimeError):  # the folder has become unusable
                compiled._cache = _TolerantCache(function) if folder else compiled._cache
            return cast(Function, compiled)
        finally:
            numba.config.CACHE_DIR = theirs

    return decorate


def bound(function: Any, *buffers: Any) -> Callable[[int], Any]:
    """A kernel of these buffers and a count. Numba types them once here, not at every call."""
    return functools.partial(function.compile(tuple(map(numba.typeof, (*buffers, 0)))), *buffers)


# Kernels work in buffers that their caller owns, so they need no reference counts (`_nrt`),
# which would cost an atomic operation per array view.
kernel = _compiler(fastmath=FAST_MATH, _nrt=False)

# Only for other kernels to call. The entry from Python takes longer to compile than most bodies.
inner_kernel = _compiler(from_python=False, fastmath=FAST_MATH, _nrt=False)

# A random generator passed in from Python is released only where counts are kept.
counted_kernel = _compiler(fastmath=FAST_MATH)

# Physics keeps IEEE order, to follow Gymnasium's arithmetic.
exact_kernel = _compiler()
