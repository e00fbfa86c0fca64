"""Numba still calls each method of its compiler and its cache that `kernels/` overrides.

If a release of numba renamed one, its own method would run instead, and no error would say so.
"""

import collections
import inspect
import types
from unittest import mock

import numba
import numpy as np
import pytest
from numba.core.typed_passes import NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes

from yimpala.kernels import compiler, jit, lowering
from yimpala.kernels.caching import cache

NOT_OVERRIDES = {(cache._Cache, "file")}
NOT_OVERRIDES |= {(lowering.ShortLower, name) for name in ("_counts_by_one", "_item_pointer")}
OVERRIDES = [
    (kind, name)
    for module in (compiler, lowering, cache)
    for kind in vars(module).values()
    if inspect.isclass(kind) and kind.__module__ == module.__name__
    if any(base.__module__.startswith("numba.") for base in kind.__mro__)
    for name, member in vars(kind).items()
    if isinstance(member, types.FunctionType | property)
    if (kind, name) not in NOT_OVERRIDES and name != "__init__"
]


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "cache_folder", lambda: tmp_path / "yimpala" / ("0" * 16))


@pytest.fixture
def callers(monkeypatch):
    """Watches a method, and gives the packages that call it."""

    def watch(owner, name):
        member, found = vars(owner)[name], collections.Counter()
        function = member.fget if isinstance(member, property) else member

        def spy(*arguments, **options):
            found[inspect.currentframe().f_back.f_globals["__name__"].partition(".")[0]] += 1
            return function(*arguments, **options)

        monkeypatch.setattr(owner, name, property(spy) if isinstance(member, property) else spy)
        return found

    return watch


def add_one(x):
    return x + 1


def double_next(numbers):
    numbers[0] = 2 * add_one(numbers[0])


def compiled_pair():
    """The dispatchers of a new kernel that has been run, and of the one that it has inlined."""
    inner = jit.kernel(add_one)
    with mock.patch.dict(globals(), add_one=inner):  # numba reads globals as it compiles
        outer, numbers = jit.kernel(double_next), np.ones(1)
        outer(numbers)
        assert numbers == 4
    return outer.entry, inner._inlined


def test_every_class_that_extends_numba_is_found():
    kinds = {compiler._Optimised, compiler._Unoptimised, compiler.KernelCompiler, cache._Cache}
    kinds |= {compiler._ReplaceBuiltins, compiler._Operator, compiler._Typing, lowering.ShortLower}
    assert {kind for kind, _ in OVERRIDES} == kinds


@pytest.mark.parametrize(("kind", "name"), OVERRIDES)
def test_numba_calls_the_override(callers, kind, name):
    found = callers(kind, name)
    outer, _ = compiled_pair()
    assert outer.stats.cache_path  # the only use that numba has for the cache's path
    assert found["numba"]


def test_numba_asks_an_inlined_kernels_own_code_generator(callers):
    found = callers(compiler._Unoptimised.codegen, "set_env")
    compiled_pair()
    assert found["numba"]


def test_numba_compiles_into_the_library_that_it_is_given():
    kinds = [[type(x.library) for x in own.overloads.values()] for own in compiled_pair()]
    assert kinds == [[compiler._Optimised], [compiler._Unoptimised]]


@pytest.mark.parametrize("skipped", [InlineClosureLikes, NopythonRewrites])
def test_a_pass_that_numba_runs_is_skipped_for_kernels(callers, skipped):
    compiled_pair()  # numba compiles some helpers of its own at first
    found = callers(skipped, "run_pass")
    jit.kernel(lambda x: x + 2)(1)
    assert not found
    numba.njit(add_one)(1)
    assert found["numba"]


def test_numba_runs_the_code_that_the_cache_loads():
    entries = jit.kernel(add_one).entry, jit.kernel(add_one).entry
    assert [(own(1), bool(own.stats.cache_hits)) for own in entries] == [(2, False), (2, True)]
