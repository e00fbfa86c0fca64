"""Imports what may be missing: the optional dependencies, and the user's own modules."""

import contextlib
import importlib
import importlib.util
import shlex
import sys
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from .errors import InputError

# Each extra, and the modules that it brings.
EXTRAS = {
    "box2d": ("Box2D",),
    "mujoco": ("mujoco",),
    "ray": ("ray",),
    "video": ("imageio_ffmpeg", "pygame"),
    "onnx": ("onnx", "onnxscript"),
    "tensorboard": ("tensorboard",),
    "torch": ("torch",),
    "atari": ("ale_py", "cv2"),
    "minatar": ("minatar",),
    "tune": ("optuna",),
    "minari": ("minari", "h5py"),
    "pettingzoo": ("pettingzoo",),
}


def installed(*names: str) -> dict[str, str]:
    """The version of each of these distributions that is installed."""
    versions = {}
    for name in names:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def how_to_install(extra: str) -> str:
    """Sentences that say how to install an extra, in a clone and anywhere else."""
    pairs = (line.partition(";") for line in metadata.requires("yimpala") or ())
    wanted = (name for name, _, marker in pairs if f'extra == "{extra}"' in marker)
    command = f"`pip install {shlex.join(wanted)}`"
    if installed("openyuanrong"):  # installing yimpala would put the SDK over the cluster's `yr`
        return f"Run {command}."
    # Box2D has no wheel there, and pip's builds cannot use a swig that pip has installed.
    needs = ""
    if extra == "box2d" and sys.version_info >= (3, 14):
        needs = " It needs a C++ compiler and, with pip, the system's swig."
    return (
        f"In yimpala's folder, run `uv sync --inexact --extra {extra}` or "
        f'`pip install ".[{extra}]"`. Elsewhere, run {command}, or the same with `uv add`.{needs}'
    )


def need(module: str, purpose: str) -> Any:
    """Import a module of an extra, or say how to get it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        extra = next(name for name, tops in EXTRAS.items() if module.partition(".")[0] in tops)
        raise InputError(f"{purpose} needs an extra ({error}). {how_to_install(extra)}") from None


def module_spec(name: str) -> ModuleSpec | None:
    """The spec that `import` would find, without importing anything, not even a package."""
    top, *rest = name.split(".")
    try:
        spec = importlib.util.find_spec(top)
        for part in rest:
            folders = list((spec and spec.submodule_search_locations) or ())
            spec = PathFinder.find_spec(part, folders) if folders else None
            # A package with no file of its own would look for its folders again, by a wrong name.
            if spec and spec.submodule_search_locations is not None and not spec.origin:
                spec.submodule_search_locations = [str(Path(folder, part)) for folder in folders]
    except (ImportError, ValueError, KeyError):
        return None
    return spec


def locations(name: str) -> list[Path]:
    """The files and folders that importing a module would run or look in."""
    parts = name.split(".")
    specs = filter(None, (module_spec(".".join(parts[: n + 1])) for n in range(len(parts))))
    found = (path for s in specs for path in (s.origin, *(s.submodule_search_locations or ())))
    return [Path(path) for path in found if path]


def search_current_folder() -> None:
    """Let modules in the working folder be imported."""
    # Last, so that a file here named like a library cannot shadow it.
    if (folder := str(Path.cwd())) not in sys.path:
        sys.path.append(folder)
    importlib.invalidate_caches()
