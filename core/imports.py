"""Imports what may be missing: the optional dependencies, and the user's own modules."""

import importlib
import sys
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
    "minari": ("minari", "h5py"),
}


def install_command(extra: str) -> str:
    """What to run in yimpala's folder."""
    return f'`uv sync --inexact --extra {extra}` or `pip install ".[{extra}]"`'


def need(module: str, purpose: str) -> Any:
    """Import a module of an extra, or say how to get it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        extra = next(name for name, tops in EXTRAS.items() if module.partition(".")[0] in tops)
        raise InputError(
            f"{purpose} needs an extra ({error}). "
            f"In yimpala's folder, run {install_command(extra)}."
        ) from None


def search_current_folder() -> None:
    """Let modules in the working folder be imported."""
    # Last, so that a file here named like a library cannot shadow it.
    if (folder := str(Path.cwd())) not in sys.path:
        sys.path.append(folder)
    importlib.invalidate_caches()
