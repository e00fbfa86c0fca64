"""The names of the built-in models, and the user's own class by its name."""

import pkgutil
from pathlib import Path

from ...core.errors import InputError
from ...core.imports import search_current_folder

COMPILED_CNNS = ("small-cnn", "a3c-cnn", "nature-cnn")
MLPS, CNNS = ("mlp", "torch-mlp"), (*COMPILED_CNNS, "impala-cnn")

# Classes of a script, a notebook or a function, which another process could not import.
_remembered: dict[str, type] = {}


def remember(model: type, name: str | None = None) -> str:
    """Register a class for `model_class` to find. Returns the name that it is found by."""
    # A module that was loaded from a file may be named by its path, which policies must not hold.
    module = Path(model.__module__).stem if "/" in model.__module__ else model.__module__
    name = name or f"{module}:{model.__qualname__}"
    _remembered[name] = model
    return name


def model_class(name: str) -> type:
    """Find or import the class that `module:Class` names."""
    search_current_folder()
    try:
        found = _remembered.get(name) or pkgutil.resolve_name(name.replace(".py:", ":"))
    except Exception as error:
        script = " Define that class in this program first." if "__main__:" in name else ""
        raise InputError(f"Cannot import the model {name}: {error!r}.{script}") from error
    if not isinstance(found, type):
        raise InputError(f"The model {name} must be a subclass of torch.nn.Module.")
    return found
