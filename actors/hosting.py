"""An actor's collector in a child process, which can turn from stepping in turn to overlapping."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core.processes.child import Child, socket_pair
from ..core.processes.heartbeat import Heartbeat
from ..replay.roles import EnvCall
from .collector import Collected, Collector, load_kernels
from .spec import RolloutSpec


class StoppedError(Exception):
    """Unwinds an actor's loop from wherever it waits."""


def _warm_up(_heartbeat: Heartbeat, spec: RolloutSpec) -> None:
    load_kernels(spec)


class CollectorProcess:
    """Once steps prove to wait, the child goes on as the worker of its first environment.

    A second child then collects. So that environment is neither made again nor moved to a thread.
    """

    def __init__(
        self,
        spec: RolloutSpec,
        seed: np.random.SeedSequence,
        is_stopped: Callable[[], bool],
        hang_seconds: float | None = None,
    ) -> None:
        """Start the child. It makes no environment until `start` is called.

        An actor's supervisor watches for hangs. Any other caller gives `hang_seconds`.
        """
        self._watching: dict[str, Any] = {}
        if hang_seconds:
            self._watching = {"hang_seconds": hang_seconds, "purpose": "a step of the environment"}
        self._spec, self._seed, self._is_stopped = spec, seed, is_stopped
        self._weights: bytes | None = None  # the last that it was given
        self._unsent, self._has_started = False, False
        self._link, theirs = socket_pair()
        self._children = contextlib.ExitStack()
        self._children.enter_context(self._link)
        with theirs:
            self._spawn(_warm_up, spec, descriptors=[theirs.fileno()])

    def start(self, spec: RolloutSpec, first_only: bool = False) -> None:
        """Make the environments of this spec, beside any that it has."""
        self._result()
        if not self._has_started:
            self.child.rebuild(Collector, spec, self._seed, None, first_only)
        elif spec.overlap and not self._spec.overlap:
            self._overlap(spec)
        else:
            self.child.send("refit", spec)
        self._spec, self._has_started = spec, True
        self._result()

    def collect(
        self, weights: bytes | None, calls: Sequence[EnvCall], limit: int | None
    ) -> Collected:
        """As `Collector.collect`."""
        self._weights = weights or self._weights
        self.child.send("collect", self._weights if self._unsent else weights, calls, limit)
        self._unsent = False
        collected: Collected = self._result()
        return collected

    def adapt(self, collected: Collected) -> None:
        """Overlap the steps from here on, if they wait and the spec allows it."""
        spec = self._spec
        if spec.growth and not spec.overlap and collected.pace and collected.pace.waits:
            self.start(dataclasses.replace(spec, overlap=spec.growth.overlap))

    def close(self) -> None:
        """Close the environments, and end the processes."""
        self._children.close()

    def _overlap(self, spec: RolloutSpec) -> None:
        first = self.child
        first.send("hand_over")
        handover = self._result()
        first.send_last("serve", spec)
        arguments = spec, self._seed.spawn(1)[0], None, False, handover
        self._spawn(Collector, *arguments, descriptors=[self._link.fileno(), first.lifeline])
        self._link.close()
        self._unsent = True

    def _spawn(self, *building: Any, descriptors: Sequence[int]) -> None:
        self.child = Child(*building, descriptors=descriptors, **self._watching)
        self._children.callback(self.child.close)

    def _result(self) -> Any:
        result = self.child.result(called_off=self._is_stopped)
        if self._is_stopped():
            raise StoppedError
        return result
