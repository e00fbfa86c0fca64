"""Where the rows of an update come from."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from msgspec.structs import replace

from ..core.arrays import Doubles, joined
from ..kernels.randomness import generator
from .buffer import ReplayBuffer, Versioned
from .columns import Steps
from .queue import QueueCounts, TrajectoryQueue
from .schedule import Schedule
from .trajectory import EncodedTrajectory, Trajectory
from .transitions import Sample, TransitionBuffer

# Is told the seconds that a source spent waiting.
Waited = Callable[[float], None]


class Batch(NamedTuple):
    """The steps of one update, and what came with them."""

    fresh: Sequence[Versioned]  # they count as trained, and enter the normalisation
    replayed: Sequence[Versioned] = ()
    episodes: Doubles = np.zeros((0, 0))  # those that ended in the fresh steps
    snapshots: Mapping[int, bytes] = {}  # by actor
    sample: Sample | None = None  # to descend on, in place of the fresh and the replayed steps


class BatchSource(Protocol):
    """Feeds a learner."""

    def take(self, version: int) -> Batch | None:
        """The batch for this version, or None if it is not whole after a short wait."""

    def consume(self, batch: Batch) -> None:
        """The batch last taken has been trained on."""


class QueueSource:
    """Forms batches from the queue, by the rules of the mode."""

    def __init__(
        self, queue: TrajectoryQueue, schedule: Schedule, counts: QueueCounts, waited: Waited
    ) -> None:
        self._queue, self._schedule, self._waited = queue, schedule, waited
        self._held: list[EncodedTrajectory] = []
        self._pops, self._version = itertools.count(1), -1
        self.counts = counts  # the queue's, as of the last pop
        self._latest = dict(counts.latest)
        self.depth = 0  # of the queue, when the learner came for this batch

    @property
    def held_steps(self) -> int:
        """Steps that have left the queue and have not been trained on yet."""
        return sum(item.header.steps for item in self._held)

    def take(self, version: int) -> Batch | None:
        first_try, self._version = version != self._version, version
        if any(missing := self._missing()):
            popped = self._queue.pop(next(self._pops), version, *missing)
            self._held += popped.items
            self._latest |= popped.counts.latest
            self.counts = replace(popped.counts, latest=self._latest)
            self.depth = popped.found if first_try else self.depth
            self._waited(popped.waited)
            if any(self._missing()):
                return None
        due = self._held
        if self._schedule.barrier:
            # Ordered by actor, the batch does not depend on who finished first.
            due = [item for item in due if item.header.update == version]
            due.sort(key=lambda item: item.header.actor)
        pairs = [(item.header, Trajectory.decoded(item.payload)) for item in due]
        return Batch(
            [Versioned(header.version, trajectory.steps) for header, trajectory in pairs],
            episodes=joined([trajectory.episodes for _, trajectory in pairs]),
            snapshots={header.actor: t.snapshot for header, t in pairs if t.snapshot},
        )

    def consume(self, batch: Batch) -> None:
        later = [item for item in self._held if item.header.update > self._version]
        self._held = later if self._schedule.barrier else []

    def _missing(self) -> tuple[int, int]:
        """The fewest steps and trajectories that could complete the batch."""
        schedule = self._schedule
        if not schedule.barrier:
            steps = schedule.batch_size - self.held_steps
            return max(steps, 0), max(schedule.least_trajectories - len(self._held), 0)
        owed = [schedule.share(actor, self._version) for actor in range(schedule.actors)]
        for item in self._held:
            if item.header.update == self._version:
                owed[item.header.actor] = item.header.owed
        return sum(owed), sum(steps > 0 for steps in owed)


class ReplaySource:
    """Another source's batches, filled up to `share` with steps that it gave before."""

    def __init__(
        self, source: BatchSource, share: float, size: int, max_staleness: int | None, seed: int
    ) -> None:
        self._source, self._buffer, self._share = source, ReplayBuffer(size), share
        self._max_staleness, self._seed = max_staleness, seed

    def take(self, version: int) -> Batch | None:
        if (batch := self._source.take(version)) is None:
            return None
        fresh = sum(len(item.steps) for item in batch.fresh)
        wanted = round(fresh * self._share / (1 - self._share))
        oldest = 0 if self._max_staleness is None else version - self._max_staleness
        rng = generator(self._seed, 0, 2, version)
        return batch._replace(replayed=self._buffer.sample(wanted, oldest, rng))

    def consume(self, batch: Batch) -> None:
        self._source.consume(batch)
        for item in batch.fresh:
            self._buffer.add(item)


class Sampling(NamedTuple):
    """How much is drawn from a buffer of transitions."""

    ratio: float  # of gradient steps to the steps that were collected after the warm-up
    size: int  # the rows of a gradient step
    warmup: int

    def gradient_steps(self, env_steps: int) -> int:
        """Those of a run so far. Fractions carry over from one update to the next."""
        return math.floor(self.ratio * max(env_steps - self.warmup, 0) + 1e-6)


class UniformSource:
    """Another source's steps go into a buffer, and each earns its share of a sample from it.

    The learner takes the next batch only when it has made those gradient steps. So the queue's
    backpressure holds the ratio, however many actors there are.
    """

    def __init__(
        self,
        source: BatchSource,
        buffer: TransitionBuffer,
        sampling: Sampling,
        env_steps: int,
        seed: int,
    ) -> None:
        self._source, self._buffer, self._sampling = source, buffer, sampling
        self._env_steps, self._seed = env_steps, seed

    def take(self, version: int) -> Batch | None:
        if (batch := self._source.take(version)) is None:
            return None
        buffer, due, before = self._buffer, self._sampling.gradient_steps, self._env_steps
        # Not added yet: after an update that is called off, the buffer must be as it was.
        self._fresh = np.concatenate(list(map(buffer.transitions, batch.fresh)), dtype=buffer.dtype)
        count = due(before + len(self._fresh)) - due(before)
        rng = generator(self._seed, 0, 2, version)
        return batch._replace(sample=buffer.sample(count, self._sampling.size, self._fresh, rng))

    def consume(self, batch: Batch) -> None:
        self._source.consume(batch)
        self._buffer.add(self._fresh)
        self._env_steps += len(self._fresh)


class DatasetSource:
    """The same steps for every update."""

    def __init__(self, steps: Steps) -> None:
        self._steps = steps

    def take(self, version: int) -> Batch:
        return Batch([Versioned(version, self._steps)])

    def consume(self, batch: Batch) -> None:
        """They stay."""
