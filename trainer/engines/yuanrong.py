"""Each role as a `@yr.instance`: what the embedded and the cluster engine share."""

import abc
import functools
import math
import threading
from typing import Any

import yr

from .base import Engine, Needs, NoAnswerError

_starting = threading.Lock()
_session: dict[str, Any] = {}


def initialise(**settings: Any) -> None:
    """Start the SDK, unless it runs with these settings: each start leaves a thread behind."""
    with _starting:
        if yr.is_initialized() and _session.get("settings", settings) != settings:
            yr.finalize()
        if not yr.is_initialized():
            yr.init(yr.Config(**settings))
            _session["settings"] = settings


class YuanrongEngine(Engine):
    """Creates and calls instances through the SDK."""

    @abc.abstractmethod
    def options(self, needs: Needs) -> Any:
        """The `yr.InvokeOptions` of an instance."""

    def create(self, role: type, arguments: tuple[Any, ...], needs: Needs) -> Any:
        return _declared(role).options(self.options(needs)).invoke(*arguments)

    def invoke(self, instance: Any, method: str, arguments: tuple[Any, ...]) -> Any:
        return getattr(instance, method).invoke(*arguments)

    def fetch(self, reference: Any, seconds: float) -> Any:
        try:
            return yr.get(reference, math.ceil(seconds))
        except TimeoutError as error:
            if isinstance(error, yr.YRInvokeError):
                raise
            raise NoAnswerError from None


@functools.cache
def _declared(role: type) -> Any:
    return yr.instance(role)
