"""Where the rows of an update come from."""

import bisect
import dataclasses
import functools
import itertools
import math
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from msgspec.structs import replace

from ..core.arrays import Doubles, Ints, joined
from ..kernels.randomness import generator
from .buffer import BufferedSteps, ReplayBuffer, Versioned
from .columns import Sizes, Steps, row_bytes
from .frames import Stacking
from .queue import PopResult, QueueCounts, TrajectoryQueue
from .schedule import Schedule
from .trajectory import EncodedTrajectory, Trajectory
from .transitions import Drawn, TransitionBuffer

# A callback that is told the seconds that a source spent waiting.
Waited = Callable[[float], None]


# Transitions are copied out of the buffer this much at a time, however wide the observations are.
DRAWN_BYTES = 2**25


class Draws(NamedTuple):
    """The transitions of an update, in chunks that are copied out only when they are needed."""

    versions: Ints  # of each transition
    chunks: Sequence[tuple[int, Callable[[], Drawn]]]  # its minibatches, and what copies it out


class Batch(NamedTuple):
    """The steps of one update, and what came with them."""

    fresh: Sequence[Versioned]  # they count as trained, and enter the normalisation
    replayed: BufferedSteps | None = None
    episodes: Doubles = np.zeros((0, 0))  # those that ended in the fresh steps
    snapshots: Mapping[int, bytes] = {}  # by actor
    late: Sequence[tuple[int, int]] = ()  # a fresh step's own version, and its trajectory's
    relabelled: Sequence[Versioned] = ()  # they enter the replay buffer and the normalisation
    draws: Draws | None = None  # to descend on, in place of the fresh and the replayed steps
    share: float = 1.0  # of a whole batch. Only a run's last may be short.
    held: int = 0  # the steps in the buffer that the replayed ones were drawn from
    # For each version that was published during its update: the share of that which it lacked.
    unfinished: Mapping[int, float] = {}


class BatchSource(Protocol):
    """Feeds a learner."""

    def take(self, version: int) -> Batch | None:
        """The batch for this version, or None if it is not whole after a short wait."""

    def consume(self, batch: Batch) -> None:
        """Note that the batch last taken has been trained on."""


class QueueSource:
    """Forms batches from the queue, by the rules of the mode."""

    def __init__(
        self, queue: TrajectoryQueue, schedule: Schedule, counts: QueueCounts, waited: Waited
    ) -> None:
        self._queue, self._schedule, self._waited = queue, schedule, waited
        self._held: list[EncodedTrajectory] = []
        self._pops, self._version, self._popped_for = itertools.count(1), -1, -1
        self._budget = sys.maxsize if schedule.budget is None else schedule.budget
        self.counts = counts  # the queue's, as of the last pop
        self._latest = dict(counts.latest)
        self.depth = 0  # of the queue, when the learner asked for this batch
        self.whole_at = 0.0  # when the last of it arrived there, by the monotonic clock

    @property
    def held_steps(self) -> int:
        """Steps that have left the queue and have not been trained on yet."""
        return sum(item.header.steps for item in self._held)

    @property
    def rollout_seconds(self) -> float:
        """The time that it took to collect the slowest of those steps' trajectories."""
        return max(item.header.seconds for item in self._held)

    def take(self, version: int) -> Batch | None:
        self._version = version
        if any(missing := self._missing()):
            asked = time.monotonic()
            popped = self._queue.pop(next(self._pops), version, *missing)
            self.receive(popped, version, asked, needed=asked)
            if any(self._missing()):
                return None
        due = self._held
        if self._schedule.barrier:
            # Ordered by actor, the batch does not depend on who finished first.
            due = [item for item in due if item.header.update == version]
            due.sort(key=lambda item: item.header.actor)
        pairs = [(item.header, Trajectory.decoded(item.payload)) for item in due]
        return Batch(
            [Versioned(h.version, steps, n) for h, t in pairs for n, steps in t.by_policy.items()],
            episodes=joined([trajectory.episodes for _, trajectory in pairs]),
            snapshots={header.actor: t.snapshot for header, t in pairs if t.snapshot},
            late=[(own, header.version) for header, t in pairs for own in t.late],
            relabelled=[Versioned(header.version, x) for header, t in pairs for x in t.relabelled],
            share=min(sum(header.steps for header, _ in pairs) / self._schedule.batch_size, 1),
        )

    def next_pop(self) -> tuple[int, int, int, int] | None:
        """The arguments of the pop that follows the batch last taken, if the budget leaves one."""
        steps = min(self._schedule.batch_size, self._budget - self.held_steps)
        if steps <= 0:
            return None
        return next(self._pops), self._version + 1, steps, self._schedule.least_trajectories

    def receive(self, popped: PopResult, version: int, asked: float, needed: float) -> None:
        """Hold what a pop for a version has brought. It was `asked` for, and `needed`, then."""
        if version != self._popped_for:
            self._popped_for, self.depth = version, popped.found
        self._waited(max(asked + popped.waited - needed, 0))
        self.whole_at = asked + popped.waited - popped.idle
        self._held += popped.items
        self._latest |= popped.counts.latest
        self.counts = replace(popped.counts, latest=self._latest)

    def consume(self, batch: Batch) -> None:
        self._budget -= sum(len(item.steps) for item in batch.fresh)
        later = [item for item in self._held if item.header.update > self._version]
        self._held = later if self._schedule.barrier else []

    def _missing(self) -> tuple[int, int]:
        """The fewest steps and trajectories that could complete the batch."""
        schedule = self._schedule
        if not schedule.barrier:
            if self.held_steps >= self._budget:
                return 0, 0
            steps = min(schedule.batch_size, self._budget) - self.held_steps
            return max(steps, 0), max(schedule.least_trajectories - len(self._held), 0)
        steps_left = [schedule.share(actor, self._version) for actor in range(schedule.actors)]
        for item in self._held:
            if item.header.update == self._version:
                steps_left[item.header.actor] = item.header.steps_left
        return sum(steps_left), sum(steps > 0 for steps in steps_left)


class StretchReplay(NamedTuple):
    """Fills a batch up to a `share` with stretches from the buffer."""

    share: float
    max_staleness: int | None
    recency: float = 0  # a stretch's chance grows as this power of its place in the buffer

    def rows(self, fresh: int) -> float:
        """About how many steps are replayed in a batch with this many fresh ones."""
        return fresh * self.share / (1 - self.share)

    def draw(
        self, buffer: ReplayBuffer, batch: Batch, version: int, _: int, rng: np.random.Generator
    ) -> Batch:
        """Add to a batch earlier stretches, drawn with replacement.

        Long and short ones are equally likely, or replay would favour the steps that survived.
        """
        wanted = round(self.rows(sum(len(item.steps) for item in batch.fresh)))
        kept = buffer.stretches_since(
            0 if self.max_staleness is None else version - self.max_staleness
        )
        if not (kept and wanted):
            return batch
        chosen, totals = np.zeros(0, np.int64), [0]
        while totals[-1] < wanted:
            places = len(kept) * rng.random(4 * len(chosen) + 128) ** (1 / (1 + self.recency))
            chosen = kept.start + places.astype(np.int64)
            totals = buffer.lengths_of(chosen).cumsum().tolist()
        found = buffer.take(chosen[: bisect.bisect_left(totals, wanted) + 1])
        steps = found.steps.tail(wanted)
        replayed = BufferedSteps(steps, found.versions[-len(steps) :])
        return batch._replace(replayed=replayed, held=min(buffer.added, buffer.capacity))


class TransitionReplay(NamedTuple):
    """Each collected step after the warm-up earns `ratio` minibatches of transitions.

    The learner takes the next batch only when it has made those gradient steps. So the queue's
    backpressure holds the ratio, however many actors there are.
    """

    ratio: float
    size: int  # of a minibatch
    warmup: int
    steps: int = 1  # the most in a transition
    gamma: float = 1.0

    def rows(self, fresh: int) -> float:
        """About how many transitions are drawn for a batch with this many fresh steps."""
        return fresh * self.ratio * self.size

    def draw(
        self, buffer: ReplayBuffer, batch: Batch, _: int, trained: int, rng: np.random.Generator
    ) -> Batch:
        """Add to a batch transitions drawn uniformly from the buffer, its own steps included."""
        assert isinstance(buffer, TransitionBuffer)
        fresh = sum(len(item.steps) for item in batch.fresh)
        count = self._gradient_steps(trained + fresh) - self._gradient_steps(trained)
        # Counted back from the newest, a draw does not depend on where a resume filled the ring.
        ages = rng.integers(min(buffer.staged, buffer.capacity), size=count * self.size)
        numbers = (buffer.staged - 1 - ages).reshape(count, self.size)
        most = max(DRAWN_BYTES // (2 * row_bytes(buffer.sizes) * self.size), 1)
        chunks = [
            (len(chunk), functools.partial(buffer.draw, chunk.ravel(), self.steps, self.gamma))
            for chunk in (numbers[start : start + most] for start in range(0, count, most))
        ]
        return batch._replace(draws=Draws(buffer.versions_of(numbers.ravel()), chunks))

    def _gradient_steps(self, env_steps: int) -> int:
        """The gradient steps that are due after this many steps. Fractions carry over."""
        return math.floor(self.ratio * max(env_steps - self.warmup, 0) + 1e-6)


Replay = StretchReplay | TransitionReplay


@dataclasses.dataclass
class ReplaySource:
    """Stores another source's batches in a replay buffer, and adds replayed steps to them."""

    _source: BatchSource
    _buffer: ReplayBuffer
    _replay: Replay
    _trained: int  # the run's steps so far
    _seed: int

    def take(self, version: int) -> Batch | None:
        if (batch := self._source.take(version)) is None:
            return None
        self._buffer.stage([*batch.fresh, *batch.relabelled])
        rng = generator(self._seed, 0, 2, version)
        return self._replay.draw(self._buffer, batch, version, self._trained, rng)

    def consume(self, batch: Batch) -> None:
        self._source.consume(batch)
        self._buffer.keep()
        self._trained += sum(len(item.steps) for item in batch.fresh)


class DatasetSource:
    """Each update is one pass over a dataset's steps, or over transitions drawn from them."""

    def __init__(self, steps: Steps, sizes: Sizes, replay: Replay | None, seed: int) -> None:
        self._steps, self._seed = steps, seed
        self._replay = replay._replace(warmup=0) if isinstance(replay, TransitionReplay) else None
        if self._replay:
            self._buffer = TransitionBuffer(sizes, Stacking.of(1, sizes.inputs), len(steps))
            self._buffer.stage([Versioned(0, steps)])

    def take(self, version: int) -> Batch:
        batch = Batch([Versioned(version, self._steps)])
        if not self._replay:
            return batch
        rng, trained = generator(self._seed, 0, 2, version), version * len(self._steps)
        return self._replay.draw(self._buffer, batch, version, trained, rng)

    def consume(self, batch: Batch) -> None:
        """A dataset's rows are reused, so none is consumed."""
