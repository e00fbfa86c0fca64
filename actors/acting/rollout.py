"""A trajectory while it is being recorded."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import Bytes, Doubles, Ints, Observations
from ...kernels.intrinsics import move, part
from ...kernels.jit import kernel, typed_once
from ...policy.heads.stochastic import FIRST_EPISODE, NEW_EPISODE, NOTES, RATE
from ...replay.columns import CUT, GOES_ON, Sizes, Steps, first_rows
from ...replay.trajectory import FIRST_INFO, LENGTH, RETURN
from .lanes import EPISODES, ROWS, SKIPPED, Lanes

# The columns of `Rollout.running`.
_RETURN_SO_FAR, _DISCOUNTED, STEPS_SO_FAR = range(3)


class Rollout(NamedTuple):
    """Buffers that kernels fill. Lane b owns the `room` rows from `b * stride` of each column."""

    room: int
    stride: int  # odd, so that the lanes' rows spread over all sets of the processor's cache
    target: int  # rows after which to stop; 0 to stop each lane at its episode's end
    gamma: float
    steps: Steps
    lengths: Ints  # [lane]
    rows: Ints  # the next row of each live lane
    running: Doubles  # [lane]: the sums of its episode so far
    episodes: Doubles  # a row for each episode that has ended
    counts: Ints  # see ROWS and the entries after it
    final_masks: Bytes  # that column of `steps`
    exploring: Doubles  # [lane]: see `ActionSampler`


class RolloutBuffer:
    """Owns a rollout's memory, and turns what was recorded into steps."""

    def __init__(
        self, sizes: Sizes, lanes: Lanes, room: int, target: int, gamma: float, first_index: int = 0
    ) -> None:
        (count, figures), self.lanes, self.sizes = lanes.info.shape, lanes, sizes
        size = count * (room | 1)
        self.steps = steps = Steps.zeros(sizes, size, size, size)
        steps.masks.fill(1)
        self.rollout = Rollout(
            room=room,
            stride=room | 1,
            target=target,
            gamma=gamma,
            steps=steps.for_kernels(),
            lengths=np.zeros(count, np.int64),
            rows=np.zeros(count, np.int64),
            running=np.zeros((count, 3)),
            episodes=np.zeros((size, FIRST_INFO + figures)),
            counts=np.zeros(4, np.int64),
            final_masks=steps.final_masks,
            exploring=np.tile([FIRST_EPISODE, *np.zeros(NOTES)], (count, 1)),
        )
        self._first_index, self._played_before = first_index, np.zeros(count)
        self._carried: tuple[Sequence[int], dict[str, Any]] = (), {}
        self.wanted = target  # the steps of the present trajectory
        self._write_places = typed_once(_write_places)
        self._pack = typed_once(_pack)
        # As bytes all columns have one type, so a kernel can loop over them. Until they are
        # packed, all have a row for each step.
        flat = [
            (c.per == "cut", a.reshape(-1).view(np.uint8)) for _, c, a in steps.columns() if a.size
        ]
        self._per_step, self._per_cut = (
            tuple(array for per_cut, array in flat if per_cut == kind) for kind in (False, True)
        )

    def clear(self, limit: int | None = None) -> None:
        """Start a new trajectory, of at most `limit` steps, with every lane live."""
        self.wanted = min(self.rollout.target or sys.maxsize, limit or sys.maxsize)
        self.rollout.lengths.fill(0)
        self.rollout.counts.fill(0)
        if self.steps.places.size:
            self._played_before[:] = self.rollout.running[:, STEPS_SO_FAR]
        self.lanes.live[:] = np.arange(len(self.lanes.live))
        lanes, columns = self._carried
        for name, kept in columns.items():
            getattr(self.steps, name)[self.next_rows(lanes)] = kept

    def carry(self, lanes: Sequence[int]) -> None:
        """Keep these lanes' open rows, to be the first of the next trajectory."""
        rows = self.next_rows(lanes)
        self._carried = lanes, {name: array[rows] for name, _, array in self.steps.columns()}

    def next_rows(self, lanes: Sequence[int]) -> Ints:
        """The row that each of these lanes' next step will take."""
        chosen = np.array(lanes, np.int64)
        return chosen * self.rollout.stride + self.rollout.lengths[chosen]

    def played(self, lane: int) -> float:
        """The number of steps that a lane's episode has had so far."""
        return float(self.rollout.running[lane, STEPS_SO_FAR])

    def cut(self, lane: int) -> None:
        """End a lane's stretch at its present observation, and forget its episode."""
        rollout, steps, last = self.rollout, self.steps, self.next_rows([lane])[0] - 1
        if rollout.lengths[lane] and steps.ends[last] == GOES_ON:
            steps.ends[last], steps.final_obs[last] = CUT, self.lanes.obs[lane]
            steps.final_masks[last] = self.lanes.masks[lane, : steps.final_masks.shape[1]]
        if not rollout.lengths[lane]:
            self._played_before[lane] = 0
        rollout.running[lane] = 0

    def finish(self) -> Steps:
        """Pack the recorded rows into `Steps`, which stay valid until the next `clear`."""
        cuts = self._pack(self.rollout, self.lanes, self._per_step, self._per_cut)
        ends = self.steps.ends[: self.rollout.counts[ROWS]]
        if self.steps.places.size:
            self._write_places(
                self.steps.places,
                ends,
                self.rollout.lengths,
                self._played_before,
                self._first_index,
            )
        if self.steps.states.size:
            firsts: Any = first_rows(ends)
        else:
            firsts = slice(len(ends) - ends.tobytes().count(GOES_ON))
        return self.steps.sliced(step=slice(len(ends)), cut=slice(cuts), stretch=firsts)


@kernel
def _copy_row(source: Observations, row: int, target: Observations, to: int) -> None:
    for j in range(source.shape[1]):
        target[to, j] = source[row, j]


@kernel
def open_rows(rollout: Rollout, lanes: Lanes, n: int) -> None:
    """Give each of `n` live lanes its next row, and record its observation there."""
    for i in range(n):
        lane = lanes.live[i]
        rollout.rows[i] = lane * rollout.stride + rollout.lengths[lane]
        _copy_row(lanes.obs, lane, rollout.steps.obs, rollout.rows[i])
        for j in range(lanes.masks.shape[1]):
            rollout.steps.masks[rollout.rows[i], j] = lanes.masks[lane, j]


@kernel
def record(rollout: Rollout, lanes: Lanes, n: int) -> int:
    """Record the rewards and ends of `n` live lanes. Returns how many lanes are still live."""
    steps, kept, recorded = rollout.steps, 0, 0
    for i in range(n):
        lane, row = lanes.live[i], rollout.rows[i]
        end, reward, running = lanes.ends[lane], lanes.rewards[lane], rollout.running[lane]
        if end != SKIPPED:
            running[_RETURN_SO_FAR] += reward
            running[_DISCOUNTED] = reward + rollout.gamma * running[_DISCOUNTED]
            running[STEPS_SO_FAR] += 1
            steps.rewards[row], steps.ends[row] = reward, end
            steps.discounted[row] = running[_DISCOUNTED]
            rollout.lengths[lane] += 1
            recorded += 1
            if end == CUT:
                _copy_row(lanes.final_obs, lane, steps.final_obs, row)
                for j in range(rollout.final_masks.shape[1]):
                    rollout.final_masks[row, j] = lanes.final_masks[lane, j]
            if end != GOES_ON:
                episode = rollout.episodes[rollout.counts[EPISODES]]
                episode[RETURN], episode[LENGTH] = running[_RETURN_SO_FAR], running[STEPS_SO_FAR]
                if rollout.exploring[lane, RATE] > 0:
                    episode[RETURN] = np.nan
                rollout.exploring[lane, RATE] = NEW_EPISODE
                for key in range(lanes.info.shape[1]):
                    episode[FIRST_INFO + key] = lanes.info[lane, key]
                rollout.counts[EPISODES] += 1
                running[_RETURN_SO_FAR] = running[_DISCOUNTED] = running[STEPS_SO_FAR] = 0
                if rollout.target == 0:
                    continue
        if rollout.lengths[lane] < rollout.room:
            lanes.live[kept] = lane
            kept += 1
    rollout.counts[ROWS] += recorded
    return 0 if 0 < rollout.target <= rollout.counts[ROWS] else kept


@kernel
def _move_rows(column: Bytes, size: int, start: int, stop: int, to: int) -> None:
    """Move the rows from `start` to `stop` up to row `to`, in a column of `size` rows."""
    width = len(column) // size
    move(part(column, to * width, 0), part(column, start * width, (stop - start) * width))


@kernel
def _pack(
    rollout: Rollout, lanes: Lanes, per_step: tuple[Bytes, ...], per_cut: tuple[Bytes, ...]
) -> int:
    """Cut unfinished episodes and close the gaps between lanes. Returns the number of cuts."""
    ends, to, cuts = rollout.steps.ends, 0, 0
    for lane in range(len(rollout.lengths)):
        start, length = lane * rollout.stride, rollout.lengths[lane]
        stop = start + length
        if length > 0 and ends[stop - 1] == GOES_ON:
            ends[stop - 1] = CUT
            _copy_row(lanes.obs, lane, rollout.steps.final_obs, stop - 1)
            for j in range(rollout.final_masks.shape[1]):
                rollout.final_masks[stop - 1, j] = lanes.masks[lane, j]
        for row in range(start, stop):
            if ends[row] == CUT:
                for column in per_cut:
                    _move_rows(column, len(ends), row, row + 1, cuts)
                cuts += 1
        for column in per_step:
            _move_rows(column, len(ends), start, stop, to)
        to += length
    return cuts


@kernel
def _write_places(
    places: Ints, ends: Bytes, lengths: Ints, played: Doubles, first_index: int
) -> None:
    """Write each packed row's lane and step in its episode. `played` is where each lane began."""
    row = 0
    for lane in range(len(lengths)):
        before = int(played[lane])
        for _ in range(lengths[lane]):
            places[row, 0], places[row, 1] = first_index + lane, before
            before = before + 1 if ends[row] == GOES_ON else 0
            row += 1
