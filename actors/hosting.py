"""Runs an actor's collector in a child process, and switches it to overlapped steps."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..core.processes.child import Child
from ..core.processes.heartbeat import Heartbeat
from ..core.processes.launcher import socket_pair
from ..replay.roles import EnvCall
from .collector import Collected, Collector, load_kernels
from .spec import RolloutSpec


class StoppedError(Exception):
    """Unwinds an actor's loop from wherever it waits."""


def _warm_up(_heartbeat: Heartbeat, spec: RolloutSpec) -> None:
    load_kernels(spec)


class CollectorProcess:
    """A `Collector` in a child process.

    Once steps prove to wait, the child becomes the worker of its first environment, and a second
    child collects. So that environment is neither made again nor moved to a thread.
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
        self._hang_seconds = hang_seconds
        self._spec, self._seed, self._is_stopped = spec, seed, is_stopped
        self._weights: bytes | None = None  # the latest, for a second child
        self._child_lacks_weights, self._has_started = False, False
        self._link, theirs = socket_pair()
        self._children = contextlib.ExitStack()
        self._children.enter_context(self._link)
        with theirs:
            self._their_link = theirs.fileno()
            self._spawn(_warm_up, spec, descriptors=[self._their_link])

    def start(self, spec: RolloutSpec, first_only: bool = False) -> None:
        """Make the environments of this spec. Any that the child has already are kept."""
        self._result()
        if not self._has_started:
            self.child.rebuild(partial(Collector, first_only=first_only), spec, self._seed)
        elif spec.overlap and not self._spec.overlap:
            self._overlap(spec)
        else:
            self.child.send("refit", spec)
        self._spec, self._has_started = spec, True
        self._result()

    def collect(
        self, weights: bytes | None, calls: Sequence[EnvCall] = (), limit: int | None = None
    ) -> Collected:
        """Call `Collector.collect` in the child, and wait for the trajectory."""
        self._weights = weights or self._weights
        self.child.send(
            "collect", self._weights if self._child_lacks_weights else weights, calls, limit
        )
        self._child_lacks_weights = False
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
        """Turn the child into its first environment's worker, and start a new collector."""
        first, descriptors = self.child, (self._link.fileno(), self.child.lifeline)
        first.send("hand_over", *descriptors)
        build = partial(Collector, handover=self._result())
        first.send_last("serve", self._their_link)
        self._spawn(build, spec, self._seed.spawn(1)[0], descriptors=descriptors)
        self._link.close()
        self._child_lacks_weights = True

    def _spawn(self, *building: Any, descriptors: Sequence[int]) -> None:
        self.child = Child(
            *building,
            hang_seconds=self._hang_seconds or math.inf,
            purpose="a step of the environment" if self._hang_seconds else None,
            descriptors=descriptors,
        )
        self._children.callback(self.child.close)

    def _result(self) -> Any:
        result = self.child.result(is_cancelled=self._is_stopped)
        if self._is_stopped():
            raise StoppedError
        return result
