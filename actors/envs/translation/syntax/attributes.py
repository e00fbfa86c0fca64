"""Reads and sets attributes, with Python's order of descriptors, instances and classes."""

import enum
import functools
import inspect
import types
from typing import Any

from ..machine.code import UntranslatableError
from ..machine.flow import branch, fail, is_among, only, split
from ..machine.heap import Transient
from ..machine.kinds import MISSING, NUMBERS, Const, Kind, Record, Site, option_in
from ..machine.values import UNSET, Value, const, narrowed, record
from ..operations.fields import is_object, lifted, load_field, load_global, store_field
from ..operations.numbers import folded
from ..operations.registry import REPLACEMENTS
from ..state.objects import Closure, Opaque, is_constant
from ..state.world import is_library
from .calls import NO_NAMES, Named, call, call_idiom, check_usable, literal, method_of, refuse

_ABSENT = MISSING.value
_BUILT_IN_GETTERS = types.GetSetDescriptorType, types.MemberDescriptorType


class Super(Transient):
    """The class of what `super()` gives. Its detail is the class whose bases it looks in."""


def class_of(kind: Any) -> Any:
    """The Python class of the values of one family."""
    return kind.detail if kind.cls is Opaque else kind.cls


def _find(classes: tuple[type, ...], name: str) -> tuple[Any, Any]:
    """The first of some classes that has an attribute, and that attribute."""
    for cls in classes:
        if name in cls.__dict__:
            return cls, cls.__dict__[name]
    return None, _ABSENT


def _method(function: Value, owner: Value) -> Value:
    return record(types.MethodType, [function, owner])


def _from_class(owner: Any, name: str, thing: Value | None, cls: Any) -> Value:
    """A class's attribute, as it is read through an object or, with no `thing`, through `cls`."""
    raw = vars(owner)[name]
    if isinstance(raw, staticmethod):
        return lifted(raw.__func__)
    if isinstance(raw, classmethod):
        return _method(lifted(raw.__func__), const(cls))
    if isinstance(raw, types.ClassMethodDescriptorType):
        return _method(const(raw), const(cls))
    if not hasattr(type(raw), "__get__") or isinstance(raw, enum.Enum):
        return load_global(owner, vars(owner), name)
    if thing is None:
        return lifted(raw)
    if isinstance(raw, property):
        return call(lifted(raw.fget), [thing])
    if isinstance(raw, functools.cached_property):
        store_field(thing, name, value := call(lifted(raw.func), [thing]))
        return value
    if isinstance(raw, _BUILT_IN_GETTERS):
        return call_idiom(raw, thing) if raw in REPLACEMENTS else refuse("uses", owner, name)  # type: ignore[no-any-return]
    if not inspect.isroutine(raw) or not is_constant(raw) and not inspect.isfunction(raw):
        refuse("uses", type(raw))
    is_users = inspect.isfunction(raw) and raw.__code__.co_filename != "<string>"
    return _method(
        load_global(owner, vars(owner), name) if is_users else method_of(owner, name), thing
    )


def _of_constant(thing: Any, name: str) -> Value:
    if isinstance(thing, types.ModuleType):
        value = getattr(thing, name, _ABSENT)
        is_fixed = is_library(getattr(thing, "__file__", "<frozen")) and is_constant(value)
        return (
            const(value) if is_fixed or value is _ABSENT else load_global(thing, vars(thing), name)
        )
    if isinstance(thing, type):
        owner, raw = _find(thing.__mro__, name)
        if owner and not isinstance(raw, enum.property) and name not in vars(type):
            return _from_class(owner, name, None, thing)
    elif not isinstance(
        raw := _find(type(thing).__mro__, name)[1], (*_BUILT_IN_GETTERS, enum.property)
    ):
        if raw is not _ABSENT:
            return _from_class(_find(type(thing).__mro__, name)[0], name, const(thing), type(thing))
    return literal(folded(getattr, thing, name)) if hasattr(thing, name) else UNSET


def _is_missing(kind: Kind) -> bool:
    return kind.family == MISSING.family


def _of_object(thing: Value, name: str) -> Value:
    cls = thing.cls
    owner, raw = _find(cls.__mro__, name)
    if inspect.isfunction(cls.__getattribute__):
        refuse("uses", cls, "__getattribute__")
    is_slot = isinstance(raw, types.MemberDescriptorType)
    if not is_slot and hasattr(type(raw), "__set__"):
        return _from_class(owner, name, thing, cls)

    def otherwise() -> Value:
        if owner and not is_slot:
            return _from_class(owner, name, thing, cls)
        fallback = _find(cls.__mro__, "__getattr__")[0]
        return (
            call(_from_class(fallback, "__getattr__", thing, cls), [const(name)])
            if fallback
            else UNSET
        )

    own = load_field(thing, name)
    if not option_in(own.kind, MISSING.family):
        return own
    present = narrowed(own, lambda option: not _is_missing(option))
    return branch(is_among(own, _is_missing), otherwise, lambda: present)


def _of_one(thing: Value, name: str) -> Value:
    kind, cls = thing.kind, thing.cls
    if name == "__class__":
        return const(class_of(kind))
    if cls is Opaque and not hasattr(kind.detail, name) and not kind.detail.__dictoffset__:
        return UNSET
    check_usable(thing, name)
    if cls is Super:
        [owner] = thing.fields
        bases = (owner.constant if isinstance(owner.kind, Const) else owner.cls).__mro__
        found = _find(bases[bases.index(kind.detail) + 1 :], name)[0]
        return _from_class(found, name, owner, owner.cls) if found else UNSET
    if type(kind) is Const and cls not in NUMBERS:
        return _of_constant(kind.value, name)
    if is_object(thing) and not issubclass(cls, Closure):
        return _of_object(thing, name)
    names = ("start", "stop", "step") if cls in (slice, range) else getattr(cls, "_fields", ())
    if type(kind) is Record and name in names:
        return thing.fields[names.index(name)]
    if issubclass(cls, Transient | Closure | types.MethodType):
        raise UntranslatableError(f"it reads `{name}` of a function or a generator")
    owner = _find(cls.__mro__, name)[0]
    return _from_class(owner, name, thing, cls) if owner else UNSET


def find_attribute(thing: Value, name: str) -> Value:
    """`thing.name`, which is `MISSING` where Python would raise AttributeError."""
    return split(thing, lambda one: _of_one(one, name))


def present(value: Value) -> Value:
    """What `find_attribute` has found, which must be there."""
    if not option_in(value.kind, MISSING.family):
        return value
    return only(value, lambda option: not _is_missing(option), AttributeError)


def call_method(thing: Value, name: str, arguments: list[Value], named: Named = NO_NAMES) -> Value:
    """`thing.name(*arguments, **named)`."""
    return split(thing, lambda one: call(present(_of_one(one, name)), arguments, named))


def special(thing: Value, name: str) -> Value | None:
    """The bound method with which a value of one family takes part in an operation, if any."""
    check_usable(thing)
    owner, raw = _find(thing.cls.__mro__[:-1], name)
    return _from_class(owner, name, thing, thing.cls) if owner and raw is not None else None


def set_own_attribute(thing: Value, name: str, value: Value) -> None:
    """`object.__setattr__`."""
    check_usable(thing, name)
    if type(thing.kind) is Const and isinstance(thing.constant, type | types.ModuleType):
        raise UntranslatableError(
            f"it assigns to `{name}`, which all copies share", "Keep that in an attribute of self"
        )
    if type(thing.kind) is not Site or not is_object(thing):
        fail("an attribute is set on something that is no plain object")
    raw = _find(thing.cls.__mro__, name)[1]
    if isinstance(raw, property):
        call(lifted(raw.fset) if raw.fset else fail(AttributeError), [thing, value])
    elif hasattr(type(raw), "__set__") and not isinstance(raw, types.MemberDescriptorType):
        refuse("uses", type(raw))
    elif raw is _ABSENT and not thing.cls.__dictoffset__:
        fail(AttributeError)
    else:
        store_field(thing, name, value)


def set_attribute(thing: Value, name: str, value: Value) -> None:
    """`thing.name = value`."""

    def for_one(one: Value) -> None:
        if is_object(one) and inspect.isfunction(setter := one.cls.__setattr__):
            if setter.__code__.co_filename == "<string>":  # a frozen dataclass's
                fail(AttributeError)
            call(lifted(setter), [one, const(name), value])
        else:
            set_own_attribute(one, name, value)

    split(thing, for_one)
