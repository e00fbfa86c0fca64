"""An engine places the roles and carries their calls. The roles do not know which it is."""

import contextlib
import importlib

from ..config import Config
from .base import Engine


def connect(config: Config) -> contextlib.AbstractContextManager[Engine]:
    """The engine of a run, imported only now: each is slow to import, or an extra."""
    module = importlib.import_module(f".{config.engine}", __name__)
    opened: contextlib.AbstractContextManager[Engine] = module.connect(config)
    return opened
