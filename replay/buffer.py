"""The replay buffer: one ring of steps, which gives stretches of them or single transitions."""

from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from ..core.arrays import Ints, joined
from .columns import COLUMNS, CUT, GOES_ON, TERMINATED, Sizes, Steps

# Beside its columns, a step has its version, and the numbers of the next cut and of its stretch.
INDEX_BYTES = 24
# For each kind of end: whether it is a cut, and whether it closes a stretch.
_MARKS = np.array([(end == CUT, end != GOES_ON) for end in range(CUT + 1)], np.int64)


class Versioned(NamedTuple):
    """Steps and the version that chose their actions."""

    version: int
    steps: Steps


class Transitions(msgspec.Struct, frozen=True):
    """Steps of many versions."""

    steps: Steps
    versions: Ints  # of each


class _Ring:
    """The newest rows of an array that has no end."""

    def __init__(self, like: NDArray[Any], size: int) -> None:
        self._rows = np.zeros((max(size, 1), *like.shape[1:]), like.dtype)

    def put(self, start: int, rows: NDArray[Any], oldest: int) -> None:
        """Write from this number on. It grows, if rows from `oldest` on would be lost."""
        if (needed := start + len(rows) - oldest) > len(self._rows):
            kept = self.between(oldest, start)
            self._rows = np.zeros((needed + needed // 4, *rows.shape[1:]), kept.dtype)
            self.put(oldest, kept, oldest)
        if not rows.size:
            return
        # As bytes, since NumPy would let go of the GIL for each column and then wait for it.
        ring, new = self._rows.data.cast("B"), np.asarray(rows, self._rows.dtype).tobytes()
        at = start % len(self._rows) * (len(new) // len(rows))
        fitting = min(len(new), len(ring) - at)
        ring[at : at + fitting], ring[: len(new) - fitting] = new[:fitting], new[fitting:]

    def between(self, start: int, stop: int) -> NDArray[Any]:
        rows = self._rows[start % len(self._rows) :][: stop - start]
        wrapped = stop - start - len(rows)
        return np.concatenate([rows, self._rows[:wrapped]]) if wrapped else rows

    def take(self, numbers: Any) -> Any:
        if isinstance(numbers, int):
            return self._rows[numbers % len(self._rows)]
        return self._rows.take(numbers % len(self._rows), axis=0)


class ReplayBuffer:
    """Keeps the newest `capacity` steps, numbered from 0 in the order of their coming.

    New ones are staged first: after an update that is called off, the buffer must be as it was.
    `spare` is room for those.
    """

    def __init__(self, sizes: Sizes, capacity: int, spare: int = 0) -> None:
        self.sizes, self.capacity, room = sizes, capacity, capacity + spare
        self._rings = {
            name: _Ring(array, room if column.per == "step" else 0)
            for name, column, array in Steps.zeros(sizes, 0, 0, 0).columns()
        }
        self._index = _Ring(_MARKS, room)
        self._versions = _Ring(np.zeros(0, np.int64), room)
        self._counts = self._staged_counts = {"step": 0, "cut": 0, "stretch": 0}
        self._staged_trajectories: list[tuple[int, int, int]] = []
        self.trajectories: deque[tuple[int, int, int]] = deque()  # version, start and stop

    @property
    def added(self) -> int:
        """The steps that it has ever kept."""
        return self._counts["step"]

    @property
    def staged(self) -> int:
        """The same with those that are staged."""
        return self._staged_counts["step"]

    def stage(self, trajectories: Sequence[Versioned]) -> None:
        """Write these after the kept steps, in place of any that were staged before."""
        capacity = self.capacity
        pieces = [
            t.steps.tail(capacity) if len(t.steps) > capacity else t.steps for t in trajectories
        ]
        versions, lengths = [t.version for t in trajectories], list(map(len, pieces))
        self._write(Transitions(Steps.join(pieces), np.repeat(versions, lengths)))
        bounds = np.cumsum([self.added, *lengths]).tolist()
        self._staged_trajectories = list(zip(versions, bounds, bounds[1:], strict=False))

    def keep(self) -> None:
        """Keep what is staged, at the cost of the oldest."""
        self._counts = self._staged_counts
        self.trajectories += self._staged_trajectories
        self._staged_trajectories = []
        while self.trajectories and self.trajectories[0][1] < self.added - self.capacity:
            self.trajectories.popleft()

    def add(self, stored: Transitions) -> None:
        """Keep steps that come from a file."""
        self._write(stored)
        self.keep()

    def stretch_end(self, number: int) -> int:
        """The first number from this one on that follows the end of a stretch."""
        while self._rings["ends"].take(number - 1) == GOES_ON:
            number += 1
        return number

    def between(self, start: int, stop: int) -> Transitions:
        """Consecutive steps up to a stretch's end, valid until the next are staged."""
        ends = self._rings["ends"].between(start, stop).tobytes()
        cut, stretch = self._index.take(start).tolist()
        spans = {"step": (start, stop), "cut": (cut, cut + ends.count(CUT))}
        spans["stretch"] = stretch, stretch + len(ends) - ends.count(GOES_ON)
        columns = {n: ring.between(*spans[COLUMNS[n].per]) for n, ring in self._rings.items()}
        return Transitions(Steps(**columns), self._versions.between(start, stop))

    def transitions(self, numbers: Ints) -> Transitions:
        """These steps, each as a stretch of its own that is cut unless it terminated."""
        rings, ends = self._rings, self._rings["ends"].take(numbers)
        going, versions = ends != TERMINATED, self._versions.take(numbers)
        steps = Steps.zeros(self.sizes, len(numbers), 0, len(numbers))
        columns = {
            name: rings[name].take(numbers) for name in ("obs", "actions", "masks", "rewards")
        }
        numbers, cut = numbers[going], ends[going] == CUT
        following = rings["obs"].take(numbers + 1)
        following[cut] = rings["final_obs"].take(self._index.take(numbers[cut])[:, 0])
        columns |= {"final_obs": following, "ends": np.where(going, CUT, ends).astype(np.uint8)}
        columns["final_states"] = np.zeros((len(following), self.sizes.units), np.float32)
        return Transitions(replace(steps, **columns), versions)

    def _write(self, new: Transitions) -> None:
        starts, ends, first = self._counts, new.steps.ends, max(self.added - self.capacity, 0)
        cut, stretch = self._index.take(first).tolist()
        oldest = {"step": first, "cut": cut, "stretch": stretch}
        for name, column, array in new.steps.columns():
            self._rings[name].put(starts[column.per], array, oldest[column.per])
        self._versions.put(self.added, new.versions, first)
        before = np.array([[starts["cut"], starts["stretch"]]])
        index = joined([before, _MARKS.take(ends, axis=0)]).cumsum(axis=0)
        self._index.put(self.added, index[:-1], first)
        cut, stretch = index[-1].tolist()
        self._staged_counts = {"step": self.added + len(ends), "cut": cut, "stretch": stretch}
