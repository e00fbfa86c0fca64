"""Reads and sets attributes, with Python's order of descriptors, instances and classes."""

import enum
import functools
import inspect
import types
from typing import Any

from ..machine.code import UntranslatableError, code
from ..machine.flow import branch, fail, is_among, only, split
from ..machine.kinds import (
    MISSING,
    NUMBERS,
    Const,
    Record,
    Site,
    Transient,
    is_present,
    option_in,
    options_of,
)
from ..machine.values import UNSET, Value, const, narrowed, record
from ..operations.containers import View
from ..operations.fields import (
    is_object,
    lifted,
    load_field,
    load_global,
    store_field,
    store_global,
)
from ..operations.numbers import folded
from ..operations.registry import REPLACEMENTS, primitive
from ..state.objects import SPARE_NORMAL, Closure, Opaque, is_constant, is_generated, is_named_tuple
from ..state.world import is_library, world
from .calls import NO_NAMES, Named, call, call_idiom, literal, method_of
from .frames import Generator, is_literal
from .refusals import check_usable, refuse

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
        return call_idiom(raw, thing) if raw in REPLACEMENTS else refuse("uses", owner, name)
    if inspect.isfunction(raw) and not is_generated(raw):
        return _method(load_global(owner, vars(owner), name), thing)
    if not inspect.isroutine(raw) or not is_constant(raw):
        refuse("uses", type(raw))
    return _method(method_of(owner, name), thing)


def _of_module(module: types.ModuleType, name: str) -> Value:
    value = getattr(module, name, _ABSENT)
    if value is _ABSENT or (_is_installed(module) and is_constant(value)):
        return const(value)
    if name not in vars(module):  # its `__getattr__` has given that
        return lifted(value)
    return load_global(vars(module), vars(module), name)


def _is_installed(module: types.ModuleType) -> bool:
    is_theirs = is_library(getattr(module, "__file__", None) or "<frozen")
    return is_theirs and not world().has_package(module.__name__)


def _of_constant(thing: Any, name: str) -> Value:
    if isinstance(thing, types.ModuleType):
        return _of_module(thing, name)
    if isinstance(thing, type):
        owner, raw = _find(thing.__mro__, name)
        if owner and not isinstance(raw, enum.property) and name not in vars(type):
            return _from_class(owner, name, None, thing)
    elif name not in getattr(thing, "__dict__", ()):
        owner, raw = _find(type(thing).__mro__, name)
        if owner and not isinstance(raw, (*_BUILT_IN_GETTERS, enum.property)):
            return _from_class(owner, name, const(thing), type(thing))
    if not hasattr(thing, name):
        return UNSET
    value = folded(getattr, thing, name)
    is_kept = isinstance(thing, enum.Enum) and not is_literal(value)  # so it is one object
    return lifted(value) if is_kept else literal(value)


def _of_object(thing: Value, name: str) -> Value:
    cls = thing.cls
    owner, raw = _find(cls.__mro__, name)
    if name == "__dict__":
        raise UntranslatableError("it uses an object's __dict__", "Name the attributes")
    if inspect.isfunction(cls.__getattribute__):
        refuse("uses", cls, "__getattribute__")
    is_slot = isinstance(raw, types.MemberDescriptorType)
    if not is_slot and hasattr(type(raw), "__set__"):
        handlers = code.handlers
        if hasattr(cls, "__getattr__"):  # which Python would try after an AttributeError
            code.handlers = ()
        value, code.handlers = _from_class(owner, name, thing, cls), handlers
        return value

    def otherwise() -> Value:
        if owner and not is_slot:
            return _from_class(owner, name, thing, cls)
        fallback = special(thing, "__getattr__")
        return call(fallback, [const(name)]) if fallback else UNSET

    own = load_field(thing, name)
    if not option_in(own.kind, MISSING.family):
        return own
    return branch(is_among(own, is_present), lambda: narrowed(own, is_present), otherwise)


def _of_super(thing: Value, name: str) -> Value:
    [owner] = thing.fields
    is_class = issubclass(owner.cls, type)  # in a class method
    cls = owner.constant if is_class else owner.cls
    found = _find(cls.__mro__[cls.__mro__.index(thing.kind.detail) + 1 :], name)[0]
    return _from_class(found, name, None if is_class else owner, cls) if found else UNSET


@primitive(whole=tuple(range(1, 64)))
def _replace_fields(thing: Value, /, **named: Value) -> Value:
    """The method `_replace` of a named tuple."""
    if named.keys() - thing.cls._fields:
        fail("a named tuple has no such field")
    pairs = zip(thing.cls._fields, thing.fields, strict=True)
    return record(thing.cls, [named.get(name, field) for name, field in pairs])


def _of_one(thing: Value, name: str) -> Value:
    kind, cls = thing.kind, thing.cls
    if name == "__class__":
        return const(class_of(kind))
    if cls is Opaque and not hasattr(kind.detail, name) and not kind.detail.__dictoffset__:
        return UNSET
    check_usable(thing, name)
    if cls is Super:
        return _of_super(thing, name)
    if type(kind) is Const and cls not in NUMBERS:
        return _of_constant(kind.value, name)
    if is_object(thing) and not issubclass(cls, Closure):
        return _of_object(thing, name)
    names = ("start", "stop", "step") if cls in (slice, range) else getattr(cls, "_fields", ())
    if type(kind) is Record and name in names:
        return thing.fields[names.index(name)]
    if name == "_replace" and is_named_tuple(cls):
        return _method(const(_replace_fields), thing)
    if cls is Generator and name == "__contains__":  # so that `in` goes through it
        return UNSET
    if issubclass(cls, Transient | Closure | types.MethodType) and not issubclass(cls, View):
        raise UntranslatableError(
            f"it reads `{name}` of a function, an iterator or an exception", "Write it without"
        )
    owner = _find(cls.__mro__, name)[0]
    return _from_class(owner, name, thing, cls) if owner else UNSET


def find_attribute(thing: Value, name: str) -> Value:
    """`thing.name`, which is `MISSING` where Python would raise AttributeError."""
    return split(thing, lambda one: _of_one(one, name))


def present(value: Value) -> Value:
    """What `find_attribute` has found, which must be there."""
    if not option_in(value.kind, MISSING.family):
        return value
    return only(value, is_present, AttributeError)


def call_method(thing: Value, name: str, arguments: list[Value], named: Named = NO_NAMES) -> Value:
    """`thing.name(*arguments, **named)`."""
    return split(thing, lambda one: call(present(_of_one(one, name)), arguments, named))


def special(thing: Value, name: str) -> Value | None:
    """The bound method with which a value of one family takes part in an operation, if any."""
    check_usable(thing)
    owner, raw = _find(thing.cls.__mro__[:-1], name)
    return _from_class(owner, name, thing, thing.cls) if owner and raw is not None else None


def _set_shared(owner: Any, name: str, value: Value) -> None:
    """Set an attribute of a class or a module. How it is looked up must stay the same."""
    is_class = isinstance(owner, type)
    is_own = world().is_own(owner) if is_class else not _is_installed(owner)
    classes = [type(vars(owner).get(name)), *(option.cls for option in options_of(value.kind))]
    is_data = not any(hasattr(cls, "__get__") or issubclass(cls, Closure) for cls in classes)
    if not (is_own and is_data and name in vars(owner)) or isinstance(owner, enum.EnumType):
        raise UntranslatableError(
            f"it assigns to `{owner.__name__}.{name}`", "Keep that in an attribute of self"
        )
    store_global(owner if is_class else vars(owner), vars(owner), name, value)


def set_own_attribute(thing: Value, name: str, value: Value) -> None:
    """`object.__setattr__`."""
    check_usable(thing, name)
    if type(thing.kind) is Const and isinstance(thing.constant, type | types.ModuleType):
        _set_shared(thing.constant, name, value)
        return
    if type(thing.kind) is not Site or not is_object(thing):
        fail("an attribute is set on something that is no plain object")
    raw = _find(thing.cls.__mro__, name)[1]
    if isinstance(raw, property):
        call(lifted(raw.fset) if raw.fset else fail(AttributeError), [thing, value])
    elif hasattr(type(raw), "__set__") and not isinstance(raw, types.MemberDescriptorType):
        refuse("uses", type(raw))
    elif raw is _ABSENT and not thing.cls.__dictoffset__ and name != SPARE_NORMAL:
        fail(AttributeError)
    else:
        store_field(thing, name, value)


def set_attribute(thing: Value, name: str, value: Value) -> None:
    """`thing.name = value`."""

    def for_one(one: Value) -> None:
        if is_object(one) and inspect.isfunction(setter := one.cls.__setattr__):
            if is_generated(setter):
                fail("an attribute of a frozen dataclass is set")
            call(lifted(setter), [one, const(name), value])
        else:
            set_own_attribute(one, name, value)

    split(thing, for_one)


def delete_attribute(thing: Value, name: str) -> None:
    """`del thing.name`."""

    def for_one(one: Value) -> None:
        check_usable(one, name)
        raw = _find(one.cls.__mro__, name)[1]
        is_hooked = hasattr(type(raw), "__delete__") and not inspect.ismemberdescriptor(raw)
        if not is_object(one) or is_hooked or inspect.isfunction(one.cls.__delattr__):
            fail("an attribute is deleted that is not a plain one")
        present(load_field(one, name))
        store_field(one, name, UNSET)

    split(thing, for_one)
