"""The replay buffer: one ring of steps, which gives stretches of them back."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from ..core.arrays import Ints, joined
from .columns import COLUMNS, CUT, GOES_ON, Sizes, Steps

# Beside its columns, a step has its version, the numbers of the next cut and of its stretch, and
# at most one stretch's end.
INDEX_BYTES = 32
_MOVED_ROWS = 4096  # the rows that are copied at a time when a ring grows
# The columns of the index.
_CUT, _STRETCH = range(2)
# For each kind of end: whether it is a cut, and whether it closes a stretch.
_MARKS = np.array([(end == CUT, end != GOES_ON) for end in range(CUT + 1)], np.int64)


class Versioned(NamedTuple):
    """A trajectory's steps, and the version that chose their actions."""

    version: int
    steps: Steps
    policy: int = 0  # its number among a game's


class BufferedSteps(msgspec.Struct, frozen=True):
    """Steps in the replay buffer, where each has its own version."""

    steps: Steps
    versions: Ints  # of each step


class Ring:
    """An array that keeps only its newest rows. Rows are numbered from 0, and never renumbered."""

    def __init__(self, like: NDArray[Any], size: int) -> None:
        self.rows = np.zeros((max(size, 1), *like.shape[1:]), like.dtype)

    def make_room(self, start: int, count: int, oldest: int) -> None:
        """Grow, if writing `count` rows from `start` on would overwrite any from `oldest` on."""
        if (needed := start + count - oldest) > len(self.rows):
            old = self.rows
            self.rows = np.zeros((needed + needed // 4, *old.shape[1:]), old.dtype)
            for first in range(oldest, start, _MOVED_ROWS):  # with no third copy of it all
                numbers = np.arange(first, min(first + _MOVED_ROWS, start))
                self.rows[numbers % len(self.rows)] = old[numbers % len(old)]

    def put(self, start: int, rows: NDArray[Any], oldest: int) -> None:
        """Write rows from the number `start` on, and keep all from `oldest` on."""
        self.make_room(start, len(rows), oldest)
        if not rows.size:
            return
        # As bytes, since NumPy would let go of the GIL for each column and then wait for it.
        ring, new = self.rows.data.cast("B"), np.asarray(rows, self.rows.dtype).tobytes()
        at = start % len(self.rows) * (len(new) // len(rows))
        fitting = min(len(new), len(ring) - at)
        ring[at : at + fitting], ring[: len(new) - fitting] = new[:fitting], new[fitting:]

    def between(self, start: int, stop: int) -> NDArray[Any]:
        """The rows from `start` to `stop`: a view, or a copy if they wrap around."""
        rows = self.rows[start % len(self.rows) :][: stop - start]
        wrapped = stop - start - len(rows)
        return np.concatenate([rows, self.rows[:wrapped]]) if wrapped else rows

    def take(self, numbers: Any) -> Any:
        """The row with one number, or a copy of the rows with an array of numbers."""
        if isinstance(numbers, int):
            return self.rows[numbers % len(self.rows)]
        return self.rows.take(numbers % len(self.rows), axis=0)


class ReplayBuffer:
    """Keeps the newest `capacity` steps, numbered from 0 in the order of their coming.

    New ones are staged first: after an update that is cancelled, the buffer must be as it was.
    `spare` is room for those.
    """

    stored_type: ClassVar[type] = BufferedSteps  # what a file holds of it

    def __init__(self, sizes: Sizes, capacity: int, spare: int = 0) -> None:
        self.sizes, self.capacity, room = sizes, capacity, capacity + spare
        self._rings = {
            name: Ring(array, room if column.per == "step" else 0)
            for name, column, array in Steps.zeros(sizes, 0, 0, 0).columns()
        }
        self._index = Ring(_MARKS, room)
        self._versions = Ring(np.zeros(0, np.int64), room)
        self._stops = Ring(np.zeros(0, np.int64), 0)  # the number of the step after each stretch
        self._counts = self._staged_counts = {"step": 0, "cut": 0, "stretch": 0}

    @property
    def added(self) -> int:
        """The number of steps that have ever been kept."""
        return self._counts["step"]

    @property
    def staged(self) -> int:
        """The number of steps that have ever been kept, plus those that are staged now."""
        return self._staged_counts["step"]

    def stage(self, trajectories: Sequence[Versioned]) -> None:
        """Write trajectories after the kept steps, in place of any that were staged before."""
        most = self.capacity
        pieces = [t.steps.tail(most) if len(t.steps) > most else t.steps for t in trajectories]
        versions, lengths = [t.version for t in trajectories], list(map(len, pieces))
        self._write(BufferedSteps(Steps.join(pieces), np.repeat(versions, lengths)))

    def keep(self) -> None:
        """Keep the staged steps, and let the oldest go if the buffer is full."""
        self._counts = self._staged_counts

    def versions_of(self, numbers: Ints) -> Ints:
        """The versions that chose these steps' actions."""
        versions: Ints = self._versions.take(numbers)
        return versions

    def between(self, start: int, stop: int) -> BufferedSteps:
        """The steps from `start` to `stop`, which must end a stretch. Valid until `stage`."""
        ends = self._rings["ends"].between(start, stop).tobytes()
        cut, stretch = self._index.take(start).tolist()
        spans = {"step": (start, stop), "cut": (cut, cut + ends.count(CUT))}
        spans["stretch"] = stretch, stretch + len(ends) - ends.count(GOES_ON)
        columns = {n: ring.between(*spans[COLUMNS[n].per]) for n, ring in self._rings.items()}
        return BufferedSteps(Steps(**columns), self._versions.between(start, stop))

    def stretch_end(self, number: int) -> int:
        """The first step from `number` on that begins a stretch, or follows the last one."""
        return int(self._stops.take(int(self._index.take(number - 1)[_STRETCH])))

    def stretches_since(self, version: int) -> range:
        """The numbers of the kept stretches that come after every step of an earlier version."""
        first = max(self.added - self.capacity, 0)
        if version > 0 and (old := (self._versions.between(first, self.added) < version)).any():
            first = self.added - int(old[::-1].argmax())
        if first == self.added:
            return range(0)
        # Once steps have gone, the stretch of the oldest may have lost its start.
        is_cut_off = 0 < first == self.added - self.capacity
        return range(int(self._index.take(first)[_STRETCH]) + is_cut_off, self._counts["stretch"])

    def lengths_of(self, stretches: Ints) -> Ints:
        """The number of steps in each of these stretches."""
        starts = np.where(stretches, self._stops.take(stretches - 1), 0)
        lengths: Ints = self._stops.take(stretches) - starts
        return lengths

    def take(self, stretches: Ints) -> BufferedSteps:
        """A copy of these stretches, one after another."""
        stops, lengths = self._stops.take(stretches), self.lengths_of(stretches)
        steps = np.repeat(stops - lengths.cumsum(), lengths) + np.arange(lengths.sum())
        lasts = stops[self._rings["ends"].take(stops - 1) == CUT] - 1
        numbers = {"step": steps, "cut": self._index.take(lasts)[:, _CUT], "stretch": stretches}
        columns = {
            name: ring.take(numbers[COLUMNS[name].per]) for name, ring in self._rings.items()
        }
        return BufferedSteps(Steps(**columns), self._versions.take(steps))

    def stored_steps(self, start: int, stop: int) -> Any:
        """The steps from `start` to `stop`, which must end a stretch, as a `stored_type`."""
        return self.between(start, stop)

    def add(self, stored: Any) -> None:
        """Keep steps that come from a file. Raises `ValueError` if they are another run's."""
        steps, versions = stored.steps, stored.versions
        steps.check()
        steps.check_finite()
        pairs = zip(steps.columns(), Steps.zeros(self.sizes, 0, 0).columns(), strict=True)
        alike = all(theirs.shape[1:] == ours.shape[1:] for (*_, theirs), (*_, ours) in pairs)
        if not (alike and versions.shape == (len(steps),) and versions.dtype.kind == "i"):
            raise ValueError("its columns have other shapes")
        self._write(stored)
        self.keep()

    def _write(self, new: BufferedSteps) -> None:
        """Stage steps: write each column to its ring, and index their cuts and stretches."""
        starts, ends, first = self._counts, new.steps.ends, max(self.added - self.capacity, 0)
        cut, stretch = self._index.take(first).tolist()
        oldest = {"step": first, "cut": cut, "stretch": stretch}
        for name, column, array in new.steps.columns():
            self._rings[name].put(starts[column.per], array, oldest[column.per])
        self._versions.put(self.added, new.versions, first)
        self._stops.put(
            starts["stretch"], np.flatnonzero(ends) + self.added + 1, max(stretch - 1, 0)
        )
        before = np.array([[starts["cut"], starts["stretch"]]])
        index = joined([before, _MARKS.take(ends, axis=0)]).cumsum(axis=0)
        self._index.put(self.added, index[:-1], first)
        cut, stretch = index[-1].tolist()
        self._staged_counts = {"step": self.added + len(ends), "cut": cut, "stretch": stretch}
