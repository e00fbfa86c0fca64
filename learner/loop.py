"""The learner's loop."""

import time
from collections.abc import Callable, Sequence

import msgspec

from ..policy.weights import Weights
from ..replay.sources import Batch, BatchSource
from .learner import Learner, LearnerState
from .timing import Midway

# What happens after an update, given the new state and the batch that led to it.
Hook = Callable[[LearnerState, Batch], object]


class LearnerTime(msgspec.Struct):
    """Seconds that the learner spent in each phase of its loop."""

    gradient: float = 0.0
    transport: float = 0.0
    waiting: float = 0.0
    bookkeeping: float = 0.0


class Stopwatch:
    """Charges every second of the loop to one of its phases."""

    def __init__(self, times: LearnerTime) -> None:
        self._times, self._since = times, 0.0

    def start(self) -> None:
        """Count from now."""
        self._since = time.perf_counter()

    def lap(self, part: str) -> None:
        """Charge the time since the last lap to the field of `LearnerTime` with this name."""
        since, self._since = self._since, time.perf_counter()
        setattr(self._times, part, getattr(self._times, part) + self._since - since)

    def waited(self, seconds: float) -> None:
        """Charge these seconds of the present lap to waiting instead."""
        self._times.waiting += seconds
        self._since += seconds


def learn(
    learner: Learner,
    source: BatchSource,
    hooks: Sequence[Hook],
    stopwatch: Stopwatch,
    should_continue: Callable[[], bool],
    publish: Callable[[Weights], object] = lambda _: None,
    is_cancelled: Callable[[], bool] = lambda: False,
    midway: Callable[[], Midway[Weights] | None] = lambda: None,
) -> None:
    """Take a batch, update, publish, and run the hooks in order, while it `should_continue`."""
    stopwatch.start()
    publish(learner.state.weights)
    while should_continue():
        stopwatch.lap("bookkeeping")
        batch = source.take(learner.state.version)
        stopwatch.lap("transport")
        if batch and learner.update(batch, is_cancelled, midway()):
            stopwatch.lap("gradient")
            publish(learner.state.weights)
            source.consume(batch)
            stopwatch.lap("transport")
            for hook in hooks:
                hook(learner.state, batch)
