"""Observations as frames, each stored once however many stacks and transitions hold it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Ints, Observations
from ..kernels.intrinsics import move, part
from ..kernels.jit import kernel, view_kernel
from .trajectory import write_stacks

# The columns of `leaves`: where a leaf starts in a row and in a frame, and its width in a frame.
_IN_ROW, _IN_FRAME, _WIDTH = range(3)


class Stacking(NamedTuple):
    """How an observation's row divides into frames. Each leaf has its own frames in a row."""

    frames: int
    inputs: int  # of a row
    leaves: Ints  # a row for each

    @classmethod
    def of(cls, frames: int, inputs: int, spans: Sequence[tuple[int, int]] = ()) -> "Stacking":
        """Stack `frames` in each leaf's span. If some span does not divide, a row is one frame."""
        if frames == 1 or not spans or any((stop - start) % frames for start, stop in spans):
            frames, spans = 1, [(0, inputs)]
        widths = [(stop - start) // frames for start, stop in spans]
        columns = [start for start, _ in spans], np.cumsum([0, *widths[:-1]]), widths
        return cls(frames, inputs, np.column_stack(columns).astype(np.int64))

    @property
    def width(self) -> int:
        """The length of one frame, with all its leaves."""
        return int(self.leaves[:, _WIDTH].sum())

    def rows(self, frames: Observations, numbers: Ints) -> Any:
        """Rebuild an observation for each row of `numbers`, from those frames of a ring."""
        rows = np.zeros((len(numbers), self.inputs), frames.dtype)
        for start, first, width in self.leaves.tolist():
            write_stacks(rows[:, start:], frames[:, first : first + width], numbers % len(frames))
        return rows


class Store(NamedTuple):
    """A ring of frames, as kernels take it."""

    frames: Observations
    leaves: Ints
    given: Ints  # one number: the frames that it has ever been given
    window: int  # only so many of the newest are shared, so that older ones can go


@view_kernel
def copy(target: Any, source: Any) -> None:
    """Copy `source` to the start of `target`. For a few numbers, a loop is faster than `move`."""
    if len(source) > 32:
        move(target, source)
    else:
        for j in range(len(source)):
            target[j] = source[j]


@view_kernel
def get(store: Store, numbers: Ints, row: Observations) -> None:
    """Write to `row` the observation that the frames with these numbers make."""
    leaves, size = store.leaves, len(store.frames)
    for k in range(len(numbers)):
        frame = store.frames[numbers[k] if 0 <= numbers[k] < size else numbers[k] % size]
        for leaf in range(len(leaves)):
            width = leaves[leaf, _WIDTH]
            stored = part(frame, leaves[leaf, _IN_FRAME], width)
            copy(part(row, leaves[leaf, _IN_ROW] + k * width, width), stored)


@kernel
def holds(store: Store, number: int, row: Observations, k: int) -> bool:
    """Whether the stored frame `number` equals a row's frame `k`, and is new enough to share."""
    if number < max(store.given[0] - store.window, 0):
        return False
    frame, leaves, differences = store.frames[number % len(store.frames)], store.leaves, 0
    for leaf in range(len(leaves)):
        width = leaves[leaf, _WIDTH]
        new = part(row, leaves[leaf, _IN_ROW] + k * width, width)
        old = part(frame, leaves[leaf, _IN_FRAME], width)
        for j in range(width):
            differences += new[j] != old[j]
    return differences == 0


@kernel
def put(store: Store, row: Observations, before: Ints, numbers: Ints) -> None:
    """Store those of a row's frames that are new, and write the numbers of all to `numbers`.

    `before` has the numbers of the episode's previous observation, and is empty if there is none.
    """
    leaves = store.leaves
    for k in range(len(numbers)):
        # A stack moves on by one frame, and an episode's first is padded with copies.
        known = before[k + 1] if k + 1 < len(before) else -1
        known = numbers[k - 1] if k and not len(before) else known
        if holds(store, known, row, k):
            numbers[k] = known
            continue
        numbers[k], frame = store.given[0], store.frames[store.given[0] % len(store.frames)]
        store.given[0] += 1
        for leaf in range(len(leaves)):
            width = leaves[leaf, _WIDTH]
            new = part(row, leaves[leaf, _IN_ROW] + k * width, width)
            move(part(frame, leaves[leaf, _IN_FRAME], width), new)
