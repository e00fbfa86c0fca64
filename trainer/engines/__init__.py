"""An engine places the roles and carries their calls. The roles do not know which it is."""

import contextlib
import importlib
import os
import sys
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec

from ...core.garbage import gc_paused
from ..options.config import Config
from .base import Engine


@contextlib.contextmanager
def connect(config: Config) -> Iterator[Engine]:
    """Start or join a run's engine. It is imported only now, since each is slow or an extra."""
    with contextlib.ExitStack() as stack:
        with _safe_to_import_yr(), gc_paused():
            module = importlib.import_module(f".{config.engine}", __name__)
            engine = stack.enter_context(module.connect(config))
        yield engine


def _safe_to_import_yr() -> contextlib.ExitStack:
    """Avoid two faults of loading `yr`. Leaving the returned context undoes the changes."""
    undo = contextlib.ExitStack()
    # It spends seconds on importing PyTorch, which it can use only with `torch_npu`.
    if "torch" not in sys.modules and not find_spec("torch_npu"):
        sys.modules["torch"] = None  # type: ignore[assignment]
        undo.callback(sys.modules.pop, "torch")
    # It crashes the process if HOME names nothing, as it does for service accounts.
    if (home := os.environ.get("HOME")) and not os.path.exists(home):  # noqa: PTH110
        os.environ["HOME"] = tempfile.gettempdir()
        undo.callback(os.environ.update, HOME=home)
    return undo
