"""How every kernel is compiled."""

import contextlib
import ctypes
import functools
import hashlib
import types
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar, cast

import numba
import numba.np.random.generator_core  # which says how a generator is stored
import numpy as np
from numba.core.registry import cpu_target
from numba.core.serialize import dumps

from .caching.cache import enable_cache, is_cached
from .caching.fingerprint import fingerprint
from .caching.folder import sources_changed
from .compiler import KernelCompiler
from .intrinsics import address_of, load, store

Function = TypeVar("Function", bound=Callable[..., Any])

# Fast-math less the flags that assume no NaN or infinity: bad values must stay detectable.
FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}


class Kernel:
    """A function that is compiled for each way in which it is used, and for no other.

    Another kernel inlines it. A call would reach one copy after compiling and another after
    loading from the cache, and the two may round differently.
    """

    def __init__(self, function: Any, **options: Any) -> None:
        functools.update_wrapper(self, function)
        sources_changed.cache_clear()
        self.py_func = function
        self._options = {"error_model": "numpy", "no_cfunc_wrapper": True, "nogil": True} | options
        self._options["pipeline_class"] = KernelCompiler

    def __call__(self, *arguments: Any) -> Any:
        return None if _list_instead(self.entry, arguments) else self.entry(*arguments)

    def __reduce__(self) -> str:
        return str(self.py_func.__qualname__)

    def load(self, signature: Any) -> None:
        """Compile the entry for a signature, or load it from the cache."""
        if not _list_instead(self.entry, (), signature):
            self.entry.compile(signature)

    def in_python(self) -> Any:
        """The function as plain Python, with the kernels that it calls."""
        code, found = self.py_func.__code__, self.py_func.__globals__
        used = {x: found[x].in_python() for x in code.co_names if isinstance(found.get(x), Kernel)}
        return types.FunctionType(code, found | used)

    @functools.cached_property
    def entry(self) -> Any:
        """The compiled function that Python calls."""
        return self._cached("entry", no_cpython_wrapper=False)

    @functools.cached_property
    def addressed(self) -> Any:
        """The compiled function that kernels call by address, without the entry from Python."""
        # That entry is slow to compile.
        return self._cached("addressed", no_cpython_wrapper=True)

    @functools.cached_property
    def _numba_type_(self) -> Any:
        how = {"forceinline": True, "no_cpython_wrapper": True}
        self._inlined = numba.njit(**self._options, **how)(self.py_func)
        return numba.types.Dispatcher(self._inlined)

    def _cached(self, use: str, **options: Any) -> Any:
        # Kernels that one function makes differ only in what they close over. Their names must
        # show that: numba's own numbers repeat in another process, and code is found by its name.
        if cells := [cell.cell_contents for cell in self.py_func.__closure__ or ()]:
            use += f"_{hashlib.sha256(dumps(cells)).hexdigest()[:16]}"
        copy = _renamed(self.py_func, f"{self.py_func.__qualname__}.{use}")
        compiled = numba.njit(**self._options, **options)(copy)
        place = copy.__module__, copy.__qualname__, copy.__code__.co_firstlineno
        enable_cache(compiled, repr(place))
        return compiled


def _renamed(function: Any, name: str) -> Any:
    """A copy of a function under another name, which its machine code then has too."""
    code, defaults, closure = function.__code__, function.__defaults__, function.__closure__
    copy = types.FunctionType(code, function.__globals__, argdefs=defaults, closure=closure)
    copy.__qualname__ = name
    return copy


def compile_users(function: Any, signature: Any, **options: Any) -> Any:
    """Compile a user's function. It is cached if all that it uses can be fingerprinted."""
    digest = fingerprint(function)
    copy = _renamed(function, f"{function.__qualname__}_{digest}") if digest else function
    compiled = numba.njit(pipeline_class=KernelCompiler, **options)(copy)
    if digest:  # numba's own key would be the date of a file, which a notebook does not have
        enable_cache(compiled, f"users.{digest}.{sorted(options.items())}")
    compiled.compile(signature)
    compiled.disable_compile()
    return compiled


# Inside `only_listing`, what would have been compiled: each function with its arguments' types.
_listed: ContextVar[list[tuple[Any, Any]] | None] = ContextVar("listed", default=None)


@contextlib.contextmanager
def only_listing() -> Iterator[list[tuple[Any, Any]]]:
    """List kernels instead of compiling or running them. Calls give None, and addresses are 0."""
    token = _listed.set(listed := list[tuple[Any, Any]]())
    try:
        yield listed
    finally:
        _listed.reset(token)


def _list_instead(compiled: Any, arguments: tuple[Any, ...], signature: Any = None) -> bool:
    if (listed := _listed.get()) is None:
        return False
    signature = signature or tuple(map(numba.typeof, arguments))
    if not is_cached(compiled, signature):
        listed.append((compiled, signature))
    return True


def _decorator(**options: Any) -> Callable[[Function], Function]:
    return cast(Any, functools.partial(Kernel, **options))  # type: ignore[no-any-return]


def view_kernel(function: Function) -> Function:
    """Declare a function that is pasted into its callers, since a kernel cannot return a view."""
    return cast(Function, numba.njit(inline="always")(function))


def address_for(function: Any, *examples: Any) -> int:
    """The address for `call` of a kernel with no result, compiled for arguments like these."""
    if _list_instead(function.addressed, examples):
        return 0
    return address_of(function.addressed, tuple(map(numba.typeof, examples)))


def typed_once(function: Any) -> Callable[..., Any]:
    """Wrap a kernel whose argument types never change, so that numba looks them up only once."""
    compiled: list[Any] = []

    def call(*arguments: Any) -> Any:
        if not compiled:
            if _list_instead(function.entry, arguments):
                return None
            compiled.append(function.entry.compile(tuple(map(numba.typeof, arguments))))
        return compiled[0](*arguments)

    return call


# Kernels work in buffers that their caller owns, so they need no reference counts (`_nrt`),
# which would cost an atomic operation per array view.
kernel = _decorator(fastmath=FAST_MATH, _nrt=False)

# Physics keeps IEEE order, to follow Gymnasium's arithmetic.
exact_kernel = _decorator()


def bound(function: Any, *buffers: Any) -> Callable[[int], Any]:
    """A kernel with these buffers as its first arguments, which leaves only a count to give.

    Numba would unpack every array at each call, so the buffers are unpacked once and stored.
    """
    kind, memory = numba.typeof(buffers), _stored(_store, buffers)
    address, reading = ctypes.addressof(memory), _reading_stored(function).entry
    if _list_instead(reading, (address, kind, 0)):
        return lambda _count: None
    compiled = reading.compile(tuple(map(numba.typeof, (address, kind, 0))))
    call = functools.partial(compiled, address, kind)
    vars(call)["kept_alive"] = memory
    return call


def stored_generator(rng: np.random.Generator) -> ctypes.Array[Any]:
    """Memory from which a kernel can `load` a generator, to lend it through a `caller`.

    A kernel keeps no reference counts, so it would never release one that Python passed to it.
    """
    return _stored(_store_generator, rng)


def _stored(storing: Any, value: Any) -> ctypes.Array[Any]:
    """Memory that holds a value as kernels do, and keeps it alive."""
    kind, target = numba.typeof(value), cpu_target.target_context
    memory = ctypes.create_string_buffer(target.get_abi_sizeof(target.get_value_type(kind)))
    typed_once(storing)(ctypes.addressof(memory), value)
    vars(memory)["kept_alive"] = value
    return memory


@kernel
def _store(address: int, buffers: Any) -> None:
    store(address, buffers)


@exact_kernel  # which keeps counts
def _store_generator(address: int, rng: np.random.Generator) -> None:
    store(address, rng)


@functools.cache
def _reading_stored(function: Any) -> Any:
    """A kernel that calls `function` with the buffers that are stored at an address."""

    @kernel
    def with_stored(address: int, kind: Any, count: int) -> Any:
        arguments = load(address, kind) + (count,)  # noqa: RUF005, as numba cannot unpack here
        return function(*arguments)

    return with_stored
