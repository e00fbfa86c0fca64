"""Words the refusal of a thing that has no translation."""

from typing import Any, NoReturn

import numpy as np

from ..machine.code import UntranslatableError
from ..machine.values import Value
from ..operations.texts import UNREADABLE
from ..state.objects import Deferred, Opaque
from ..state.world import package_of

_OUTSIDE = "Remove it, or put it behind a setting that is off in training"
_REMEDIES = {
    **dict.fromkeys(("print", "open", "logging", "sys", "io", "_io", "pathlib", "time"), _OUTSIDE),
    "pandas": "Take NumPy arrays from the table in __init__, and index those",
    **dict.fromkeys(("load", "loadtxt", "genfromtxt", "read_csv"), "Read the file in __init__"),
}


def refuse(what: str, thing: Any, name: str = "") -> NoReturn:
    """Refuse a thing of a library's, or one of its attributes."""
    owner = getattr(thing, "__objclass__", thing)
    package, words = package_of(owner), getattr(thing, "__qualname__", type(thing).__name__)
    if hasattr(thing, "cache_info"):
        raise UntranslatableError(f"it {what} {words}, which has a cache", "Remove the decorator")
    words = thing.__name__ if words.startswith("pybind11") else words
    words = f"{words}.{name}" if name else words
    remedy = _REMEDIES.get(words.rpartition(".")[2]) or _REMEDIES.get(package)
    raise UntranslatableError(
        f"it {what} {words if package in ('builtins', '') else f'{package}.{words}'}",
        remedy or "Only plain Python and common NumPy can be compiled",
    )


def check_usable(value: Value, name: str = "") -> None:
    """Refuse a value that can only be passed on."""
    if value.cls is Deferred or (value.cls is Opaque and value.kind.detail is str):
        raise UntranslatableError(*UNREADABLE)
    if value.cls is Opaque and value.kind.detail is np.ndarray:
        raise UntranslatableError("it uses an array of objects, long texts or float16", "Use lists")
    if value.cls is Opaque:
        refuse("uses", value.kind.detail, name)
