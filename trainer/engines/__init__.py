"""An engine places the roles and carries their calls. The roles do not know which it is."""

import contextlib
import importlib
import sys
from collections.abc import Iterator
from importlib.util import find_spec

from ...core.garbage import uncollected
from ..options.config import Config
from .base import Engine


@contextlib.contextmanager
def connect(config: Config) -> Iterator[Engine]:
    """The engine of a run, imported only now: each is slow to import, or an extra."""
    with contextlib.ExitStack() as stack:
        with _without_torch(), uncollected():
            module = importlib.import_module(f".{config.engine}", __name__)
            engine = stack.enter_context(module.connect(config))
        yield engine


@contextlib.contextmanager
def _without_torch() -> Iterator[None]:
    """`yr` spends seconds on importing PyTorch, which it can use only with `torch_npu`."""
    hide = "torch" not in sys.modules and not find_spec("torch_npu")
    if hide:
        sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        if hide:
            del sys.modules["torch"]
