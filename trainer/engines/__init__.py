"""An engine places the roles and carries their calls. The roles do not know which it is."""

import contextlib
import importlib
import os
import sys
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec

from ...core.garbage import uncollected
from ..options.config import Config
from .base import Engine


@contextlib.contextmanager
def connect(config: Config) -> Iterator[Engine]:
    """Start or join a run's engine. It is imported only now, since each is slow or an extra."""
    with contextlib.ExitStack() as stack:
        with _without_torch(), _with_existing_home(), uncollected():
            module = importlib.import_module(f".{config.engine}", __name__)
            engine = stack.enter_context(module.connect(config))
        yield engine


@contextlib.contextmanager
def _without_torch() -> Iterator[None]:
    """Hide PyTorch, which `yr` spends seconds on importing and can use only with `torch_npu`."""
    hide = "torch" not in sys.modules and not find_spec("torch_npu")
    if hide:
        sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        if hide:
            del sys.modules["torch"]


@contextlib.contextmanager
def _with_existing_home() -> Iterator[None]:
    """Point HOME at a real folder, or loading `yr` would crash. Service accounts have none."""
    if not (home := os.environ.get("HOME")) or os.path.exists(home):  # noqa: PTH110
        yield
        return
    os.environ["HOME"] = tempfile.gettempdir()
    try:
        yield
    finally:
        os.environ["HOME"] = home
