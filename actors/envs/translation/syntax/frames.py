"""A function while it is being inlined, and the tables by which its nodes are translated."""

import ast
import builtins
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..machine.code import Place, UntranslatableError, code
from ..machine.flow import Label, assign, fail, only
from ..machine.heap import Transient
from ..machine.kinds import MISSING, Either, option_in, options_of
from ..machine.values import UNSET, Value, const
from ..operations.fields import lifted, load_field, load_global
from ..state.objects import is_constant
from .sources import scope_of

MOST_INSTRUCTIONS = 300_000
CLOSURE = "<closure>"  # the variable that holds a live closure while it runs
_PACKAGE = str(__package__).partition(".")[0]
_IDIOMS = str(__package__).rpartition(".")[0]
# A message names the line that has called into these.
_SUPPORT = (f"{_PACKAGE}.", "gymnasium.core", "gymnasium.spaces", "gymnasium.utils", "random.")


class Generator(Transient):
    """The class of a generator that has not run yet."""


class Function(Transient):
    """The class of a function that translated code has defined."""


class Frame:
    """One inlined call, or one comprehension. Its variables are in `code.variables`."""

    def __init__(self, node: Any, source: "Frame | Any", namespace: Any = None) -> None:
        """`source` is the frame around a nested scope, or else the live function."""
        self.key, self.node, self.scope = code.here(node), node, scope_of(node)
        self.parent = source if isinstance(source, Frame) else None
        self.function: Any = self.parent.function if self.parent else source
        self.namespace: Mapping[str, Any] = (
            self.parent.namespace if self.parent else namespace or source.__globals__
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

    def _holder(self, name: str) -> "Frame | None":
        if name in self.scope.names:
            return self
        return self.parent._holder(name) if self.parent else None

    def _outermost(self) -> "Frame":
        return self.parent._outermost() if self.parent else self

    def lookup(self, name: str) -> Value:
        """The value of a name."""
        if not (holder := self._holder(name)):
            return _defined(self._outer(name))
        if holder.key not in code.variables:
            raise UntranslatableError("a function outlives the one that has made it")
        value = code.variables[holder.key].get(name, UNSET)
        is_reread = name in holder.scope.rereads and not self.is_idiom
        if is_reread and any(option.cls is Generator for option in options_of(value.kind)):
            raise UntranslatableError(
                f"it may go through the iterator `{name}` more than once", "Make it a list"
            )
        return _defined(value)

    def _outer(self, name: str) -> Value:
        """A variable of the live function's closure, a global or a builtin."""
        free = self.function.__code__.co_freevars if self.function else ()
        if name in free:
            if closure := code.variables[self._outermost().key].get(CLOSURE):
                return load_field(closure, free.index(name))
            return lifted(self.function.__closure__[free.index(name)].cell_contents)
        if name not in self.namespace:
            return const(vars(builtins).get(name, MISSING.value))
        if self.is_idiom and (is_constant(value := self.namespace[name]) or type(value) is tuple):
            return const(value)
        return load_global(self.namespace, self.namespace, name)

    def bind(self, name: str, value: Value) -> None:
        """Assign to a name."""
        if not (holder := self._holder(name)):
            raise UntranslatableError(
                f"it assigns to `{name}`, which all copies share", "Keep that in an attribute"
            )
        assign(holder.key, name, value)

    def mangled(self, name: str) -> str:
        """An attribute's name as Python stores it, which differs for a private one."""
        if not name.startswith("__") or name.endswith("__"):
            return name
        owner = self.function.__code__.co_qualname.rpartition(".")[0].rpartition(".")[2]
        return f"_{owner.lstrip('_')}{name}" if owner else name


def _defined(value: Value) -> Value:
    if value.kind is MISSING:
        fail(NameError)
    if type(value.kind) is Either and option_in(value.kind, MISSING.family):
        return only(value, lambda option: option.family != MISSING.family, NameError)
    return value


HANDLERS: dict[type, Callable[[Any, Frame], Any]] = {}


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
        raise UntranslatableError(f"`{ast.unparse(node).splitlines()[0]:.60}` has no translation")
    return handler(node, frame)  # type: ignore[no-any-return]


def execute(statements: Iterable[Any], frame: Frame) -> None:
    """Translate some statements."""
    for statement in statements:
        frame.at(statement)
        if code.count > MOST_INSTRUCTIONS:
            raise UntranslatableError(
                f"with its calls written out, it has over {MOST_INSTRUCTIONS:,} instructions"
            )
        evaluate(statement, frame)
