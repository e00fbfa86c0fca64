"""How translation sees Python's objects: which are constants, arrays, containers or plain ones."""

import collections
import dataclasses
import enum
import functools
import inspect
import random
import types
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from ..machine.kinds import MISSING, NUMBERS, Missing

LONGEST_RECORD = 16  # a longer tuple is a container
SEQUENCES = frozenset({list, tuple, collections.deque})
DICTS = frozenset({dict, collections.defaultdict, collections.OrderedDict, collections.Counter})
SETS = frozenset({set, frozenset})
CONTAINERS = SEQUENCES | DICTS | SETS
GENERATORS = frozenset({np.random.Generator, np.random.RandomState, random.Random})
# What stands for attributes of a generator: where its bits come from, and a spare normal number.
BITS, SPARE_NORMAL = "bits.address", "spare.normal"

# The classes of `np.r_` and its like, which make an array of their index.
ARRAY_MAKERS = tuple(map(type, (np.r_, np.c_, np.mgrid, np.ogrid)))

_CONSTANTS = (
    *ARRAY_MAKERS,
    *(str, bytes, type, enum.Enum, Missing, np.dtype, np.ufunc, np.finfo, np.iinfo, property),
    *(types.NoneType, types.EllipsisType, types.NotImplementedType, types.ModuleType),
    *(types.UnionType, staticmethod, classmethod, functools.cached_property, type(np.sum)),
    *(types.WrapperDescriptorType, types.MethodDescriptorType, types.ClassMethodDescriptorType),
    *(types.GetSetDescriptorType, types.MemberDescriptorType),
)
_PLAIN_BUILTINS = (object, types.SimpleNamespace, functools.partial)
_TUPLE_METHODS = "__init__", "__len__", "__iter__", "__getitem__", "__contains__", "__eq__"
_IS_HEAP_TYPE, _IS_IMMUTABLE_TYPE = 1 << 9, 1 << 8


class Opaque:
    """The class of a value that can be stored and passed on, and nothing else."""


class Deferred:
    """The class of a text that is put together only if Python comes to need it."""


class Address(int):
    """A number that differs between processes, and so is never made part of the code."""


class Closure:
    """The base of a class for each function that is defined within another."""

    function: Any  # one of those that share its code


class Namespaces:
    """Stands for all globals and attributes of classes. Its attributes' names say which."""

    def __init__(self) -> None:
        self.by_id: dict[int, Mapping[str, Any]] = {}
        self.owners: dict[int, Any] = {}  # of those that are assigned to: a class, or a dict

    def get(self, name: Any) -> Any:
        """The entry that an attribute's name stands for."""
        return self.by_id[name[0]].get(name[1], MISSING.value)

    def set(self, name: Any, value: Any) -> None:
        """Assign to the entry that an attribute's name stands for."""
        owner, key = self.owners[name[0]], name[1]
        if isinstance(owner, type):
            type.__setattr__(owner, key, value)
        elif value is MISSING.value:
            owner.pop(key, None)
        else:
            owner[key] = value


class Primitive:
    """A function that writes instructions. It is given values, each of one family."""

    def __init__(self, write: Any, whole: tuple[int, ...] = ()) -> None:
        self.write, self.whole = write, whole  # the arguments at these places may be of several


@functools.lru_cache(maxsize=4096)
def _first_of(_code: types.CodeType, _file: str, _globals: int) -> list[Any]:
    return []


def representative(function: Any) -> Any:
    """The first function seen that has this one's code and globals."""
    code = function.__code__
    found = _first_of(code, code.co_filename, id(function.__globals__))
    found[:] = found or [function]
    return found[0]


@functools.lru_cache(maxsize=4096)
def closure_class(function: Any) -> type:
    """The class that stands for the closures of a `representative` function."""
    return type(function.__name__, (Closure,), {"function": staticmethod(function)})


def is_closure(function: Any) -> bool:
    """Whether each of a function's copies may have values of its own."""
    has_values = function.__defaults__ or function.__kwdefaults__ or function.__closure__
    return bool(has_values) and function.__code__.co_qualname.split(".")[-2:-1] == ["<locals>"]


def bound_parts(value: Any) -> tuple[Any, Any] | None:
    """The function and the object of a bound method, or None for anything else."""
    if type(value) is types.MethodType:
        return value.__func__, value.__self__
    owner = value.__self__ if type(value) is types.BuiltinMethodType else None
    if type(owner) in CONTAINERS | GENERATORS or type(owner) is np.ndarray:
        return inspect.getattr_static(type(owner), value.__name__), owner
    return None


def is_constant(value: Any) -> bool:
    """Whether a value can never change, and is the same in every process."""
    if type(value) in NUMBERS or isinstance(value, _CONSTANTS) or type(value) is Primitive:
        return True
    if type(value) is types.FunctionType:
        return not is_closure(value)
    # Functions that are written in C or Cython.
    return inspect.isroutine(value) and hasattr(value, "__name__") and not bound_parts(value)


@functools.lru_cache(maxsize=1024)
def is_named_tuple(cls: type) -> bool:
    """Whether a class is a named tuple that is made, indexed and compared as any other is."""
    if not (issubclass(cls, tuple) and hasattr(cls, "_fields")):
        return False
    constructors = [base for base in cls.__mro__[:-2] if "__new__" in vars(base)]
    is_made_plainly = all("_fields" in vars(base) for base in constructors)
    return is_made_plainly and all(getattr(cls, x) is getattr(tuple, x) for x in _TUPLE_METHODS)


def is_generated(function: Any) -> bool:
    """Whether a function comes from a text that is gone, as those of a dataclass do."""
    return inspect.isfunction(function) and function.__code__.co_filename == "<string>"


@functools.lru_cache(maxsize=1024)
def is_frozen_dataclass(cls: Any) -> bool:
    """Whether a class's objects are hashed and compared by fields that never change."""
    is_frozen = dataclasses.is_dataclass(cls) and is_generated(cls.__setattr__)
    return is_frozen and all(is_generated(vars(cls).get(x)) for x in ("__eq__", "__hash__"))


def has_plain_layout(cls: type) -> bool:
    """Whether all the state of a class's objects is in their attributes."""
    flags = _IS_HEAP_TYPE | _IS_IMMUTABLE_TYPE
    return all(x in _PLAIN_BUILTINS or x.__flags__ & flags == _IS_HEAP_TYPE for x in cls.__mro__)


@functools.cache
def is_supported(dtype: np.dtype[Any]) -> bool:
    """Whether an entry of an array of this type fits a word."""
    if dtype.kind in "SU":
        return dtype.itemsize in (1, 2, 4, 8)
    return dtype.isnative and dtype.type in NUMBERS


def owner_of(array: Any) -> Any:
    """The array whose memory a view shares."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def plain_strides(shape: Sequence[Any], strides: Sequence[Any]) -> list[Any]:
    """An array's strides, with 0 for those that make no difference."""
    return [0 if side in (0, 1) else stride for side, stride in zip(shape, strides, strict=True)]


def address_of(array: Any) -> int:
    """Where an array's first entry lies."""
    return int(array.__array_interface__["data"][0])


def read_attribute(thing: Any, name: Hashable) -> Any:
    """An object's own attribute, without running any of its code. It may be `MISSING.value`."""
    if type(thing) is Namespaces:
        return thing.get(name)
    if type(name) is int:  # the place of a variable in a closure
        try:
            return thing.__closure__[name].cell_contents
        except ValueError:
            return MISSING.value
    if type(thing) is types.FunctionType:  # the default of a parameter
        return inspect.signature(thing, follow_wrapped=False).parameters[str(name)].default
    if name == SPARE_NORMAL:
        state = thing.get_state(legacy=False)
        return float(state["gauss"]) if state["has_gauss"] else None
    if type(slot := getattr(type(thing), str(name), None)) is types.MemberDescriptorType:
        try:
            return slot.__get__(thing)
        except AttributeError:
            return MISSING.value
    return getattr(thing, "__dict__", {}).get(name, MISSING.value)


def write_attribute(thing: Any, name: Any, value: Any) -> None:
    """Set or remove an object's own attribute, without running any of its code."""
    if type(thing) is Namespaces:
        thing.set(name, value)
    elif name == SPARE_NORMAL:
        spare = {"has_gauss": int(value is not None), "gauss": value or 0.0}
        thing.set_state(thing.get_state(legacy=False) | spare)
    elif type(slot := getattr(type(thing), name, None)) is types.MemberDescriptorType:
        if value is not MISSING.value:
            slot.__set__(thing, value)
        elif read_attribute(thing, name) is not value:
            slot.__delete__(thing)
    elif value is not MISSING.value:
        vars(thing)[name] = value
    else:
        getattr(thing, "__dict__", {}).pop(name, None)
