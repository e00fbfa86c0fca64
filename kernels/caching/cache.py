"""Saves and loads machine code: one file for each kernel and signature, with a checksum.

Numba's own cache has an index of numbered files. Two processes that save at once can take the same
number, and a changed byte goes unnoticed. Either has every later run execute the wrong code.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import uuid
from pathlib import Path
from typing import Any

import numba.cpython.hashing  # noqa: F401  # its secret is a symbol that machine code may need
from llvmlite import binding
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import _nrt_python
from numba.core.serialize import dumps

from ...core.errors import warn
from .folder import cache_folder, prune, sources_changed

_CHECKSUM_BYTES = hashlib.sha256().digest_size


class _Cache(NullCache):  # type: ignore[misc]
    """One kernel's cache. It only saves time, so no damaged file or full disk may end a run."""

    def __init__(self, folder: Path, name: str) -> None:
        self._folder, self._name = folder, name

    @property
    def cache_path(self) -> str:
        return str(self._folder)

    def file(self, signature: Any) -> Path:
        digest = hashlib.sha256(repr((self._name, signature)).encode()).hexdigest()
        return self._folder / f"{digest[:32]}.nbc"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        _link_runtime()
        try:
            name, signature, parts = pickle.loads(_read(self.file(sig)) or b"")
            if (name, signature) != (self._name, sig):  # two types can print alike
                return None
            return CompileResult._rebuild(target_context, *parts)
        except Exception:  # it is missing, or names a module that is
            return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        if cres.library.has_dynamic_globals or cres.lifted:  # which hold this process's addresses
            return
        try:
            pickled = dumps((self._name, sig, cres._reduce()))
        except Exception:  # a user's function may hold anything
            return
        _save(self.file(sig), pickled)


@functools.cache
def _link_runtime() -> None:
    """Name the C functions that machine code calls. Numba would also compile, on every start."""
    for name, address in _nrt_python.c_helpers.items():
        binding.add_symbol(name if name.startswith("_") else f"NRT_{name}", address)


def _read(file: Path) -> bytes | None:
    """What `_save` has written, unless the file is missing or damaged."""
    try:
        content = file.read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(file)  # pruning goes by the last use
    checksum, saved = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
    return saved if checksum == hashlib.sha256(saved).digest() else None


def _save(file: Path, content: bytes) -> None:
    _prune_once(file.parent)
    try:
        _write(file, hashlib.sha256(content).digest() + content)
    except OSError as error:
        _warn_cannot_save(error.strerror)


def load_bytes(digest: str) -> bytes | None:
    """The machine code that was saved under a hash of all that it was made from, if any."""
    folder = cache_folder()
    return _read(folder / f"{digest}.nbc") if folder else None


def save_bytes(digest: str, content: bytes) -> None:
    """Keep machine code for `load_bytes`."""
    if folder := cache_folder():
        _save(folder / f"{digest}.nbc", content)


def _write(file: Path, content: bytes) -> None:
    """Write a file whole or not at all, even while other processes and hosts write it too."""
    draft = file.with_name(f"{file.name}.{uuid.uuid4().hex}")
    file.parent.mkdir(parents=True, exist_ok=True)  # it may have been deleted meanwhile
    try:
        draft.write_bytes(content)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


@functools.cache
def _prune_once(folder: Path) -> None:
    """Prune the cache when a process first adds to it. One that only loads pays nothing."""
    with contextlib.suppress(OSError):
        prune(folder)


@functools.cache
def _warn_cannot_save(reason: str) -> None:
    warn(
        f"Warning: cannot keep compiled kernels in {cache_folder()}: {reason}. "
        "Each run will compile again, unless you make room or set NUMBA_CACHE_DIR."
    )


def can_cache() -> bool:
    """Whether what is compiled now may be saved, and what was saved may be used."""
    return cache_folder() is not None and not sources_changed()


def enable_cache(dispatcher: Any, name: str) -> None:
    """Have a jitted function's machine code saved and loaded, under a name that no other has."""
    folder = cache_folder()
    if folder and can_cache():
        dispatcher._cache = _Cache(folder, name)


def is_cached(dispatcher: Any, signature: Any) -> bool:
    """Whether a function is compiled for this signature already, or probably in the cache."""
    cache = dispatcher._cache
    saved = isinstance(cache, _Cache) and cache.file(signature).exists()
    return saved or signature in dispatcher.overloads
