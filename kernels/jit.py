"""How every kernel is compiled."""

import contextlib
import ctypes
import functools
import types
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar, cast

import numba
from llvmlite import binding
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import cpu_target
from numba.core.serialize import dumps
from numba.core.typed_passes import NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes

from .caching.cache import enable_cache, is_cached
from .caching.fingerprint import fingerprint
from .intrinsics import address_of, load, store

Function = TypeVar("Function", bound=Callable[..., Any])

# Fast-math less the flags that assume no NaN or infinity: bad values must stay detectable.
FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}
_NEEDLESS = InlineClosureLikes, NopythonRewrites


class _Optimised(JITCodeLibrary):  # type: ignore[misc]
    """Code that gets one run of LLVM's optimiser. Numba's other two only prune reference counts."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        # Or the linker could put another library's function of the same name in their place.
        for function in self._final_module.functions:
            if function.linkage == binding.Linkage.linkonce_odr:
                function.linkage = binding.Linkage.internal
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _Unoptimised(_Optimised):
    """Code that is only ever inlined. Numba would optimise it and make machine code of it all the
    same, and again at each level of calls.
    """

    codegen = types.SimpleNamespace(set_env=lambda *_: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0


class _Compiler(Compiler):  # type: ignore[misc]
    """Numba's compiler, with the libraries above and without passes that our kernels never need."""

    def __init__(self, typing: Any, target: Any, _library: Any, *rest: Any) -> None:
        super().__init__(typing, target, None, *rest)
        kind = _Unoptimised if self.state.flags.forceinline else _Optimised
        self.state.library = kind(target.codegen(), "kernel")
        self.state.library.enable_object_caching()

    def define_pipelines(self) -> Any:
        [pipeline] = super().define_pipelines()
        if not self.state.flags.boundscheck:  # ours, which have no closures or array expressions
            pipeline.passes = [entry for entry in pipeline.passes if entry[0] not in _NEEDLESS]
            pipeline.finalize()
        return [pipeline]


class Kernel:
    """A function that is compiled for each way in which it is used, and for no other.

    Another kernel inlines it. A call would reach one copy after compiling and another after
    loading from the cache, and the two may round differently.
    """

    def __init__(self, function: Any, **options: Any) -> None:
        functools.update_wrapper(self, function)
        self.py_func = function
        self._options = {"error_model": "numpy", "no_cfunc_wrapper": True, "nogil": True} | options
        self._options["pipeline_class"] = _Compiler

    def __call__(self, *arguments: Any) -> Any:
        return None if _list_instead(self.entry, arguments) else self.entry(*arguments)

    def __reduce__(self) -> str:
        return str(self.py_func.__qualname__)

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
        copy = _renamed(self.py_func, f"{self.py_func.__qualname__}.{use}")
        compiled = numba.njit(**self._options, **options)(copy)
        # Kernels that one function makes differ only in what they close over.
        cells = [cell.cell_contents for cell in copy.__closure__ or ()]
        place = copy.__module__, copy.__qualname__, copy.__code__.co_firstlineno
        enable_cache(compiled, repr((place, dumps(cells) if cells else None)))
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
    compiled = numba.njit(pipeline_class=_Compiler, **options)(copy)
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


def _list_instead(compiled: Any, arguments: tuple[Any, ...]) -> bool:
    if (listed := _listed.get()) is None:
        return False
    signature = tuple(map(numba.typeof, arguments))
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

# A random generator passed in from Python is released only where counts are kept.
counted_kernel = _decorator(fastmath=FAST_MATH)

# Physics keeps IEEE order, to follow Gymnasium's arithmetic.
exact_kernel = _decorator()


def bound(function: Any, *buffers: Any) -> Callable[[int], Any]:
    """A kernel with these buffers as its first arguments, which leaves only a count to give.

    Numba would unpack every array at each call, so the buffers are unpacked once and stored.
    """
    kind, target = numba.typeof(buffers), cpu_target.target_context
    memory = ctypes.create_string_buffer(target.get_abi_sizeof(target.get_value_type(kind)))
    address, reading = ctypes.addressof(memory), _reading_stored(function).entry
    typed_once(_store)(address, buffers)
    if _list_instead(reading, (address, kind, 0)):
        return lambda _count: None
    compiled = reading.compile(tuple(map(numba.typeof, (address, kind, 0))))
    call = functools.partial(compiled, address, kind)
    vars(call)["kept_alive"] = memory, buffers
    return call


@kernel
def _store(address: int, buffers: Any) -> None:
    store(address, buffers)


@functools.cache
def _reading_stored(function: Any) -> Any:
    """A kernel that calls `function` with the buffers that are stored at an address."""

    @kernel
    def with_stored(address: int, kind: Any, count: int) -> Any:
        arguments = load(address, kind) + (count,)  # noqa: RUF005, as numba cannot unpack here
        return function(*arguments)

    return with_stored
