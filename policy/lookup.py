"""The names of the built-in models, and the user's own code by its name."""

import importlib
import pkgutil
import sys
from pathlib import Path

from .errors import InputError

MLPS, CNNS = ("mlp", "torch-mlp"), ("small-cnn", "nature-cnn", "impala-cnn")

# Classes of a script, a notebook or a function, which another process could not import.
_met: dict[str, type] = {}


def search_current_folder() -> None:
    """Let modules in the working folder be imported."""
    # Last, so that a file here named like a library cannot shadow it.
    if (folder := str(Path.cwd())) not in sys.path:
        sys.path.append(folder)
    importlib.invalidate_caches()


def remember(model: type) -> str:
    """The name under which `model_class` finds this class from now on."""
    name = f"{model.__module__}:{model.__qualname__}"
    _met[name] = model
    return name


def model_class(name: str) -> type:
    """The class that `module:Class` names."""
    search_current_folder()
    try:
        found = _met.get(name) or pkgutil.resolve_name(name.replace(".py:", ":"))
    except Exception as error:
        script = " Define that class in this program first." if "__main__:" in name else ""
        raise InputError(f"Cannot import the model {name}: {error!r}.{script}") from error
    if not isinstance(found, type):
        raise InputError(f"The model {name} must be a subclass of torch.nn.Module.")
    return found
