"""The functions that translated code may call in place of Python's and NumPy's."""

from collections.abc import Callable
from typing import Any

from ..state.objects import Primitive

# By the real function, method or descriptor: a `Primitive`, or a function in plain Python.
REPLACEMENTS: dict[Any, Any] = {}


def primitive(*replaced: Any, whole: tuple[int, ...] = ()) -> Callable[[Any], Any]:
    """Declare a function that writes instructions. Idioms call it by name, or as it `replaced`."""

    def declare(write: Any) -> Primitive:
        made = Primitive(write, whole)
        REPLACEMENTS.update(dict.fromkeys(replaced, made))
        return made

    return declare


def idiom(*replaced: Any, splits: bool = True) -> Callable[[Any], Any]:
    """Declare a function in plain Python, which is translated wherever one of these is called.

    If it `splits`, it is translated once for each sort of array that an argument may be.
    """

    def declare(function: Any) -> Any:
        function.splits = splits
        REPLACEMENTS.update(dict.fromkeys(replaced, function))
        return function

    return declare


def methods(name: str, *classes: Any) -> list[Any]:
    """The methods or descriptors of this name, of those of some classes that have one."""
    found = (
        next((vars(x)[name] for x in cls.__mro__[:-1] if name in vars(x)), None) for cls in classes
    )
    return [method for method in found if method is not None]
