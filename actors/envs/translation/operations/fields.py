"""The attributes of plain objects, and the globals, which are attributes of one root object."""

from collections.abc import Hashable, Mapping
from typing import Any

from ..machine.code import load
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
from ..machine.values import UNSET, Value, const
from ..state.objects import CONTAINERS, is_constant
from ..state.world import world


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
