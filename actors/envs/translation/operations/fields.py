"""The attributes of plain objects, and the globals, which are attributes of one root object."""

import inspect
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from ..machine.code import load, move_bytes
from ..machine.flow import split
from ..machine.heap import (
    ROOT,
    TABLE,
    admit,
    allocate,
    field_start,
    layout_of,
    load_value,
    site_here,
    store_value,
)
from ..machine.kinds import MISSING, Site, loosened
from ..machine.values import UNSET, Value, const, integer
from ..state.objects import CONTAINERS, GENERATORS, Closure, is_constant
from ..state.world import world
from .registry import primitive


def is_object(value: Value) -> bool:
    """Whether a value is a plain object, whose state is in its attributes."""
    return type(value.kind) is Site and value.cls not in CONTAINERS


def load_field(thing: Value, name: Hashable) -> Value:
    """An object's own attribute, which may be `MISSING`."""
    kind = world().field(thing.kind, name).read()
    return load_value(kind, thing.word, field_start(thing.kind.contents, name) if kind.width else 0)


def store_field(thing: Value, name: Hashable, value: Value) -> None:
    """Set an object's own attribute."""
    admit(world().field(thing.kind, name), loosened(value.kind))
    contents = thing.kind.contents
    contents.is_changed = contents.cells[name].is_assigned = True
    store_value(value, contents.cells[name].read(), thing.word, field_start(contents, name))


def new_object(cls: type) -> Value:
    """An object with no attributes yet."""
    site = site_here(cls)
    kinds = [admit(cell, MISSING) for cell in list(site.contents.cells.values())]
    block, start = allocate((layout := layout_of(kinds))[0], layout), 0
    for kind in kinds:
        store_value(UNSET, kind, block, start)
        start += kind.width
    return Value(site, [block])


def load_global(owner: Any, namespace: Mapping[str, Any], name: str) -> Value:
    """An entry of a module's or a class's namespace. A change in Python will be noticed."""
    known = world()
    known.namespaces.by_id[id(owner)] = namespace
    if not (kind := known.field(known.root, (id(owner), name)).read()).width:
        return Value(kind)
    return load_field(Value(known.root, [load(TABLE, ROOT)]), (id(owner), name))


def store_global(owner: Any, namespace: Mapping[str, Any], name: str, value: Value) -> None:
    """Set an entry that a module's or a class's namespace already has."""
    known = world()
    known.namespaces.by_id[id(owner)], known.namespaces.owners[id(owner)] = namespace, owner
    store_field(Value(known.root, [load(TABLE, ROOT)]), (id(owner), name), value)


def lifted(value: Any) -> Value:
    """A live Python value that has no name, such as a parameter's default."""
    if is_constant(value):
        return const(value)
    return load_global(value, {"": value}, "")


def _attribute_names(site: Site) -> list[str]:
    """The names of all attributes that a site's objects may have, each of which now has a cell."""
    contents, bases = site.contents, site.cls.__mro__
    slots = [
        x for cls in bases for x, slot in vars(cls).items() if inspect.ismemberdescriptor(slot)
    ]
    live = [name for thing in contents.instances for name in getattr(thing, "__dict__", ())]
    names = sorted({*slots, *live, *map(str, contents.cells)} - {"__dict__"})
    for name in names:
        world().field(site, name).is_assigned = True
    return names


@primitive()
def attribute_names(thing: Value) -> Value:
    """The names of the attributes that a plain object may have."""
    return const(tuple(_attribute_names(thing.kind)))


@primitive(whole=(2,))
def own_attribute(thing: Value, name: Value, default: Value) -> Value:
    """An attribute that an object itself holds, or else the default."""
    found = load_field(thing, name.constant)
    return split(found, lambda one: default if one.kind.family == MISSING.family else one)


@primitive()
def copy_object(thing: Value) -> Value:
    """A new plain object with the same attributes."""
    _attribute_names(thing.kind)
    contents = thing.kind.contents
    contents.is_made = True
    layout = layout_of([cell.read() for cell in contents.cells.values()])
    move_bytes(block := allocate(layout[0], layout), thing.word, 8 * layout[0])
    return Value(thing.kind, [block])


@primitive()
def is_plain_object(value: Value) -> Value:
    """Whether a value is an object of the user's, as opposed to a function or a generator."""
    is_special = value.cls in GENERATORS or issubclass(value.cls, Closure)
    return const(is_object(value) and not is_special)


@primitive()
def address(thing: Value) -> Value:
    """A number that tells an object, a container or an array from others, for this step."""
    return integer(thing.words[0] + (thing.fields[1].word if thing.cls is np.ndarray else 0))
