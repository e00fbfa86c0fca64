"""A function while it is being inlined, and the tables by which its nodes are translated."""

import ast
import builtins
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..machine.code import Place, UntranslatableError, code
from ..machine.flow import Label, assign, fail, only
from ..machine.kinds import (
    MISSING,
    Either,
    Kind,
    Record,
    Transient,
    is_present,
    leaves_in,
    option_in,
)
from ..machine.values import UNSET, Value, const, record
from ..operations.fields import lifted, load_field, load_global, store_global
from ..state.objects import is_constant, read_attribute
from .scopes import scope_of

MOST_INSTRUCTIONS = 300_000
CLOSURE = "<closure>"  # the variable that holds a live closure while it runs
_PACKAGE = str(__package__).partition(".")[0]
_IDIOMS = str(__package__).rpartition(".")[0]
# A message names the line that has called into these.
_SUPPORT = (f"{_PACKAGE}.", "gymnasium.core", "gymnasium.spaces", "gymnasium.utils", "random.")
_OUTLIVES = "a function outlives the call that has made it", "Pass it the values that it needs"


class Generator(Transient):
    """The class of a generator that has not run yet."""


class Function(Transient):
    """The class of a function that translated code has defined."""


class Caught(Transient):
    """The class of an exception that `except ... as` has named."""


class _Spent(Transient):
    """The class of what a variable holds once its value is of no use. The detail says why."""


class Frame:
    """One inlined call, or one comprehension. Its variables are in `code.variables`.

    parent:    the frame around a nested scope
    function:  otherwise the live function
    namespace: or else the globals of a function that has been written for the translation
    """

    def __init__(
        self, node: Any, parent: "Frame | None" = None, function: Any = None, namespace: Any = None
    ) -> None:
        self.key, self.node, self.scope, self.parent = code.here(node), node, scope_of(node), parent
        self.function: Any = parent.function if parent else function
        self.namespace: Mapping[str, Any] = (
            parent.namespace if parent else namespace or function.__globals__
        )
        module = f"{self.namespace.get('__name__')}."
        self.is_idiom = module.startswith(_IDIOMS)
        self.file = None if module.startswith(_SUPPORT) else self.function.__code__.co_filename
        self.exit = Label()
        self.around: list[Any] = []  # each loop's two labels, and the body of each `finally`
        self.on_yield: Callable[[Value], object] = lambda _: None
        self.is_unrolled = False  # each of its loops must have a known, small number of rounds
        self.is_unordered = False  # the order of what it yields makes no difference

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Frame) and other.key == self.key

    def __hash__(self) -> int:
        return self.key

    def at(self, node: Any) -> None:
        """Say which node is being translated."""
        code.node = node
        if self.file:
            code.place = Place(self.file, node.lineno)

    def outwards(self) -> "list[Frame]":
        """This frame, and then each that is around it."""
        return [self, *self.parent.outwards()] if self.parent else [self]

    def _holder(self, name: str) -> "Frame | None":
        """The frame of which a name is a variable."""
        if name in self.scope.names:
            if self.key not in code.variables:
                raise UntranslatableError(*_OUTLIVES)
            return self
        is_global = name in self.scope.declared_global
        return self.parent._holder(name) if self.parent and not is_global else None

    def peek(self, name: str) -> Value:
        """The value of a name, for a use that does not go through an iterator."""
        holder = self._holder(name)
        value = code.variables[holder.key].get(name, UNSET) if holder else self._outer(name)
        if value.kind.is_transient:
            for _, kind in leaves_in(value.kind):
                if isinstance(kind, Record) and kind.cls is _Spent:
                    raise UntranslatableError(*kind.detail)
        return _defined(value)

    def lookup(self, name: str) -> Value:
        """The value of a name. A generator would start again, so only one read may have it."""
        value = self.peek(name)
        if value.kind.is_transient and not self.is_idiom and _has_iterator(value.kind):
            why = f"it may go through the iterator `{name}` more than once", "Make it a list"
            self.bind(name, record(_Spent, [], why))
        return value

    def _outer(self, name: str) -> Value:
        """A variable of the live function's closure, a global or a builtin."""
        if name in (free := self._free_names()):
            if closure := code.variables.get(self.outwards()[-1].key, {}).get(CLOSURE):
                return load_field(closure, free.index(name))
            return lifted(read_attribute(self.function, free.index(name)))
        if name not in self.namespace:
            return const(vars(builtins).get(name, MISSING.value))
        if self.is_idiom and is_literal(value := self.namespace[name]):
            return const(value)
        return load_global(self.namespace, self.namespace, name)

    def _free_names(self) -> tuple[str, ...]:
        return self.function.__code__.co_freevars if self.function else ()

    def bind(self, name: str, value: Value) -> None:
        """Assign to a name."""
        if holder := self._holder(name):
            assign(holder.key, name, value)
        elif name in self.namespace and name not in self._free_names():
            store_global(self.namespace, self.namespace, name, value)
        else:
            raise UntranslatableError(
                f"it assigns to `{name}`, which is outside it", "Keep that in an attribute"
            )

    def mangled(self, name: str) -> str:
        """An attribute's name as Python stores it, which differs for a private one."""
        if not name.startswith("__") or name.endswith("__"):
            return name
        parts = itertools.pairwise(self.function.__code__.co_qualname.split("."))
        classes = [outer for outer, inner in parts if outer[0] != "<" and inner != "<locals>"]
        return f"_{classes[-1].lstrip('_')}{name}" if classes else name

    def retire(self, target: ast.expr, cause: str, remedy: str) -> None:
        """Refuse any later read of the names in an assignment's target."""
        for node in ast.walk(target):
            if isinstance(node, ast.Name) and type(node.ctx) is ast.Store:
                self.bind(node.id, record(_Spent, [], (cause, remedy)))

    def retire_closures(self) -> None:
        """Put out of use the functions that an earlier round of a loop has made in this frame."""
        for key, variables in code.variables.items():
            for name, value in variables.items():
                if value.kind.is_transient and self in frames_behind(value.kind):
                    assign(key, name, record(_Spent, [], _OUTLIVES))


def frames_behind(kind: Kind) -> list[Frame]:
    """The frames whose variables the functions and generators in a kind may read."""
    details = [inner.detail for _, inner in leaves_in(kind) if isinstance(inner, Record)]
    parts = [part for detail in details if type(detail) is tuple for part in detail]
    return [outer for part in parts if isinstance(part, Frame) for outer in part.outwards()]


def is_literal(value: Any) -> bool:
    """Whether a live value is a constant, or a tuple of such."""
    return all(map(is_literal, value)) if type(value) is tuple else is_constant(value)


def _has_iterator(kind: Kind) -> bool:
    return any(inner.cls is Generator for _, inner in leaves_in(kind))


def _defined(value: Value) -> Value:
    if value.kind is MISSING:
        fail(NameError)
    if type(value.kind) is Either and option_in(value.kind, MISSING.family):
        return only(value, is_present, NameError)
    return value


HANDLERS: dict[type, Callable[[Any, Frame], Value]] = {}


def handles(*kinds: type) -> Callable[[Any], Any]:
    """Declare the function that translates some kinds of node."""

    def declare(function: Any) -> Any:
        HANDLERS.update(dict.fromkeys(kinds, function))
        return function

    return declare


def evaluate(node: Any, frame: Frame) -> Value:
    """Translate an expression."""
    if not (handler := HANDLERS.get(type(node))):
        frame.at(node)
        raise UntranslatableError(
            f"`{ast.unparse(node).splitlines()[0]:.60}` has no translation",
            "Write it in another way",
        )
    return handler(node, frame)


def execute(statements: Iterable[Any], frame: Frame) -> None:
    """Translate some statements."""
    for statement in statements:
        frame.at(statement)
        if code.count > MOST_INSTRUCTIONS:
            raise UntranslatableError(
                f"with its calls written out, it has over {MOST_INSTRUCTIONS:,} instructions",
                "Call its largest helpers from fewer places",
            )
        evaluate(statement, frame)
