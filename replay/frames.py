"""Observations as frames, each stored once however many stacks and transitions hold it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Ints, Observations
from ..kernels.intrinsics import move, part
from ..kernels.jit import kernel, view_kernel
from .trajectory import write_stacks


class Stacking(NamedTuple):
    """How a row falls into frames. Each of its leaves has its own frames, one after another."""

    frames: int
    inputs: int  # of a row
    leaves: Ints  # for each: where it starts in a row, and in a frame; its width there

    @classmethod
    def of(cls, frames: int, inputs: int, spans: Sequence[tuple[int, int]] = ()) -> "Stacking":
        """For leaves that start and stop so. Where they are no such stacks, a row is one frame."""
        if frames == 1 or not spans or any((stop - start) % frames for start, stop in spans):
            frames, spans = 1, [(0, inputs)]
        widths = [(stop - start) // frames for start, stop in spans]
        columns = [start for start, _ in spans], np.cumsum([0, *widths[:-1]]), widths
        return cls(frames, inputs, np.column_stack(columns).astype(np.int64))

    @property
    def width(self) -> int:
        """That of a frame."""
        return int(self.leaves[:, 2].sum())

    def rows(self, frames: Observations, numbers: Ints) -> Any:
        """The observations that these frames of a ring make."""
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
    """For a few numbers, a call of `move` would cost more than the copy."""
    if len(source) > 32:
        move(target, source)
    else:
        for j in range(len(source)):
            target[j] = source[j]


@view_kernel
def get(store: Store, numbers: Ints, row: Observations) -> None:
    """Write the observation that these frames make."""
    leaves, size = store.leaves, len(store.frames)
    for k in range(len(numbers)):
        frame = store.frames[numbers[k] if 0 <= numbers[k] < size else numbers[k] % size]
        for leaf in range(len(leaves)):
            width = leaves[leaf, 2]
            copy(part(row, leaves[leaf, 0] + k * width, width), part(frame, leaves[leaf, 1], width))


@kernel
def holds(store: Store, number: int, row: Observations, k: int) -> bool:
    """Whether a row's frame `k` is that of this number, and may share it."""
    if number < max(store.given[0] - store.window, 0):
        return False
    frame, leaves, differences = store.frames[number % len(store.frames)], store.leaves, 0
    for leaf in range(len(leaves)):
        width = leaves[leaf, 2]
        new, old = (
            part(row, leaves[leaf, 0] + k * width, width),
            part(frame, leaves[leaf, 1], width),
        )
        for j in range(width):
            differences += new[j] != old[j]
    return differences == 0


@kernel
def put(store: Store, row: Observations, before: Ints, numbers: Ints) -> None:
    """Give a row's frames `numbers`. `before` has those of the observation before it, if any."""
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
            width = leaves[leaf, 2]
            move(part(frame, leaves[leaf, 1], width), part(row, leaves[leaf, 0] + k * width, width))
