"""The replay buffer, for transitions: it joins an episode's steps up again, across trajectories."""

from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from ..core.arrays import Bytes, Ints, Observations, joined
from ..kernels.intrinsics import move, part
from ..kernels.jit import kernel, typed_once
from .buffer import BufferedSteps, ReplayBuffer, Ring
from .columns import CUT, ENV_INDEX, EPISODE_STEP, GOES_ON, TERMINATED, Sizes, Steps
from .frames import Stacking, Store, copy, get, holds, put

# Beside its frames' numbers, a step has those of the steps before and after it.
LINK_BYTES = 16
# The columns of the table of each environment's last cut: the step's number, its place in its
# episode, and from _FRAMES on the numbers of its final observation's frames.
_NUMBER, _PLACE, _FRAMES = range(3)
_MOST_LANES = 2**24


class Drawn(NamedTuple):
    """Transitions of one step or more, each as a stretch that is cut unless it terminated."""

    steps: Steps  # whose rewards are discounted sums
    lengths: Ints  # the steps in each


class StoredSteps(msgspec.Struct, frozen=True):
    """Consecutive steps, as a file holds them. Their observations are indices into `frames`."""

    steps: Steps
    versions: Ints
    frames: Observations


class _Rings(NamedTuple):
    """The rings that `_draw` reads. All that have a row for each step are of one size."""

    steps: Steps
    final_masks: Bytes
    cuts: Ints  # in its first column, the number of each step's next cut
    before: Ints  # the number of each step's predecessor in its episode, or -1
    after: Ints  # valid only if that step's `before` agrees: staged steps may have been replaced
    staged: int


class TransitionBuffer(ReplayBuffer):
    """A replay buffer that gives transitions. It keeps observations as numbers of frames."""

    stored_type = StoredSteps

    def __init__(
        self, sizes: Sizes, stacking: Stacking, capacity: int, spare: int = 0, frames: float = 1.1
    ) -> None:
        """Start with room for this many `frames` for each step. The room grows as needed."""
        numbered = sizes._replace(inputs=stacking.frames, obs_dtype=np.int64)
        super().__init__(numbered, capacity, spare)
        self.sizes, self._stacking, room = sizes, stacking, capacity + spare
        self._window = frame_window(stacking, spare)
        frame = np.zeros((0, stacking.width), sizes.obs_dtype)
        self._frames = Ring(frame, int(frames * room) + 3 * self._window)
        self._before, self._after = (Ring(np.zeros(0, np.int64), room) for _ in range(2))
        self._last_cuts = np.zeros((0, _FRAMES + stacking.frames), np.int64)
        self._staged_last_cuts = self._last_cuts
        self._frame_count = self._staged_frame_count = 0
        self._link, self._draw = typed_once(_link), typed_once(_draw)

    def load_kernels(self) -> None:
        """Compile the kernels, or load them from the cache, on a buffer of one step."""
        small = TransitionBuffer(self.sizes, self._stacking, 1)
        small._write(BufferedSteps(Steps.zeros(self.sizes, 0, 0, 0), np.zeros(0, np.int64)))
        small.draw(np.zeros(0, np.int64), 1, 1.0)

    def keep(self) -> None:
        self._last_cuts, self._frame_count = self._staged_last_cuts, self._staged_frame_count
        super().keep()

    def draw(self, numbers: Ints, most: int, gamma: float) -> Drawn:
        """Copy out a transition of up to `most` steps, starting at each of these steps.

        A transition stops before a random action, whose rewards say nothing of the policy.
        """
        rows, count = {name: ring.rows for name, ring in self._rings.items()}, len(numbers)
        links = self._index.rows, self._before.rows, self._after.rows
        rings = _Rings(Steps(**rows).for_kernels(), rows["final_masks"], *links, self.staged)
        steps = Steps.zeros(self.sizes, rows=count, cuts=count, stretches=count)
        lengths = np.empty(count, int)
        store = Store(self._frames.rows, self._stacking.leaves, given=lengths, window=0)
        drawn = Drawn(steps.for_kernels(), lengths)
        cuts = self._draw(rings, store, numbers, most, gamma, drawn, steps.final_masks)
        return drawn._replace(steps=steps.sliced(step=np.s_[:], cut=np.s_[:cuts], stretch=np.s_[:]))

    def stored_steps(self, start: int, stop: int) -> StoredSteps:
        """The steps from `start` to `stop`, which must end a stretch, with the frames they use."""
        found = self.between(start, stop)
        numbers = joined([found.steps.obs, found.steps.final_obs])
        used, places = np.unique(numbers, return_inverse=True)
        obs, final_obs = np.split(places.reshape(numbers.shape), [len(found.steps)])
        steps = replace(found.steps, obs=obs, final_obs=final_obs)
        return StoredSteps(steps, found.versions, self._frames.take(used))

    def add(self, stored: StoredSteps) -> None:
        """Keep steps that come from a file. Raises `ValueError` if they are another run's."""
        steps, frames, versions = stored.steps, stored.frames, stored.versions
        is_unstacked = steps.obs.shape[1:] == (1,)
        stacking = Stacking.of(1, self.sizes.inputs) if is_unstacked else self._stacking
        numbers, blank = (steps.obs, steps.final_obs), Steps.zeros(self.sizes, 0, 0)
        fits = all(x.dtype == np.int64 and x.shape[1:] == (stacking.frames,) for x in numbers)
        if not (fits and frames.size and frames.shape[1:] == (stacking.width,)):
            raise ValueError("its frames have another shape")
        obs, final_obs = (stacking.rows(frames.astype(blank.obs.dtype), x) for x in numbers)
        if (
            steps.places.shape[1:] != (2,)
            or steps.places[:, ENV_INDEX].max(initial=0) > _MOST_LANES
        ):
            raise ValueError("its steps have no places")
        super().add(BufferedSteps(replace(steps, obs=obs, final_obs=final_obs), versions))

    def _write(self, new: BufferedSteps) -> None:
        """Stage steps: store their frames, and link each to its neighbours in its episode."""
        steps, start, first = new.steps, self.added, max(self.added - self.capacity, 0)
        obs = np.zeros((len(steps), self._stacking.frames), np.int64)
        final_obs = np.zeros((len(steps.final_obs), self._stacking.frames), np.int64)
        oldest = max(int(self._rings["obs"].take(first)[-1]) - self._window - obs.shape[1], 0)
        self._frames.make_room(self._frame_count, obs.size + final_obs.size, oldest)
        lanes = max(len(self._last_cuts), int(steps.places[:, ENV_INDEX].max(initial=0)) + 1)
        last_cuts = self._staged_last_cuts = np.full((lanes, self._last_cuts.shape[1]), -1)
        last_cuts[: len(self._last_cuts)] = self._last_cuts
        before, count = np.full(len(steps), -1), np.array([self._frame_count])
        store = Store(self._frames.rows, self._stacking.leaves, count, self._window)
        given = steps.obs, steps.final_obs, steps.ends, steps.places
        self._link(store, last_cuts, start, *given, obs, final_obs, before)
        self._staged_frame_count = int(count[0])
        super()._write(BufferedSteps(replace(steps, obs=obs, final_obs=final_obs), new.versions))
        self._before.put(start, before, first)
        self._after.make_room(start, len(steps), first)
        joining = np.flatnonzero(before >= first)
        self._after.rows[before[joining] % len(self._after.rows)] = start + joining


def frame_window(stacking: Stacking, spare: int) -> int:
    """How many of the newest frames may be shared: enough to span two steps of an environment."""
    return 4 * stacking.frames * (spare + 256)


@kernel
def _link(
    store: Store,
    last_cuts: Ints,
    start: int,
    rows: Observations,
    final_rows: Observations,
    ends: Bytes,
    places: Ints,
    obs: Ints,
    final_obs: Ints,
    before: Ints,
) -> None:
    """Store the frames of some steps, and find the step before each in its episode.

    The steps are numbered from `start`. The numbers of the frames of `rows` and `final_rows` go to
    `obs` and `final_obs`, and each step's predecessor to `before`.
    """
    cuts, frames = 0, obs.shape[1]
    for i in range(len(rows)):
        lane, place = places[i, ENV_INDEX], places[i, EPISODE_STEP]
        last = last_cuts[max(lane, 0)]
        if i and ends[i - 1] == GOES_ON:
            before[i] = start + i - 1
        else:
            continues = lane >= 0 and place > 0 and last[_PLACE] == place - 1
            for k in range(frames):
                continues = continues and holds(store, last[_FRAMES + k], rows[i], k)
            if continues:
                before[i] = last[_NUMBER]
                move(obs[i], part(last, _FRAMES, frames))
            else:
                put(store, rows[i], part(obs[i], 0, 0), obs[i])
        if ends[i] == GOES_ON:
            put(store, rows[i + 1], obs[i], obs[i + 1])
        elif ends[i] == CUT:
            put(store, final_rows[cuts], obs[i], final_obs[cuts])
            if lane >= 0:
                last[_NUMBER], last[_PLACE] = start + i, place
                move(part(last, _FRAMES, frames), final_obs[cuts])
            cuts += 1


@kernel
def _draw(
    rings: _Rings, store: Store, numbers: Ints, most: int, gamma: float, drawn: Drawn, masks: Bytes
) -> int:
    """Fill `drawn`, and the `masks` of its final observations. Returns how many those are."""
    kept, out, size, cuts = rings.steps, drawn.steps, len(rings.before), 0
    for i in range(len(numbers)):
        number, at, length, discount = numbers[i], numbers[i] % size, 1, 1.0
        get(store, kept.obs[at], out.obs[i])
        copy(out.actions[i], kept.actions[at])
        copy(out.masks[i], kept.masks[at])
        total = np.float64(kept.rewards[at])
        while length < most:
            after = rings.after[at]
            to = at + 1 if after == number + 1 and at + 1 < size else after % size
            if not (number < after < rings.staged and rings.before[to] == number):
                break
            if kept.log_probs[to] < 0:
                break
            number, at, length, discount = after, to, length + 1, discount * gamma
            total += discount * kept.rewards[at]
        out.rewards[i], drawn.lengths[i] = total, length
        out.ends[i] = TERMINATED if kept.ends[at] == TERMINATED else CUT
        if kept.ends[at] == GOES_ON:
            at = at + 1 if at + 1 < size else 0
            get(store, kept.obs[at], out.final_obs[cuts])
            copy(masks[cuts], kept.masks[at])
        elif kept.ends[at] == CUT:
            cut = rings.cuts[at, 0]
            get(store, kept.final_obs[cut % len(kept.final_obs)], out.final_obs[cuts])
            copy(masks[cuts], rings.final_masks[cut % len(rings.final_masks)])
        cuts += out.ends[i] == CUT
    return cuts
