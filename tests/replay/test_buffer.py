"""The one replay buffer, against a list of all that it was given."""

import naive
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from yimpala.core.codec import encode
from yimpala.replay.buffer import ReplayBuffer, Versioned
from yimpala.replay.columns import GOES_ON, TERMINATED, Sizes
from yimpala.replay.sources import Batch, StretchReplay


def filled(capacity, lengths, units=0):
    rng, buffer = np.random.default_rng(0), ReplayBuffer(Sizes(3, 1, units=units), capacity)
    given = [naive.random_steps(rng, length, units=units) for length in lengths]
    for version, steps in enumerate(given):
        buffer.stage([Versioned(-1, naive.random_steps(rng, 7, units=units))])  # called off
        buffer.stage([Versioned(version, steps)])
        buffer.keep()
    return buffer, given


@settings(max_examples=40)
@given(st.integers(40, 200), st.lists(st.integers(1, 40), min_size=1, max_size=30))
def test_it_gives_back_the_newest_trajectories_whole(capacity, lengths):
    buffer, given = filled(capacity, lengths, units=2)
    fitting = np.cumsum(lengths[::-1]).searchsorted(capacity, "right")
    assert [version for version, *_ in buffer.trajectories] == list(range(len(given)))[-fitting:]
    for version, start, stop in buffer.trajectories:
        assert encode(buffer.between(start, stop).steps) == encode(given[version])


def test_stretches_make_up_exactly_their_share():
    (buffer, given), rng = filled(250, [100] * 9), np.random.default_rng(0)
    batch = Batch([Versioned(9, naive.random_steps(rng, 130))])
    replayed = StretchReplay(0.5, None).draw(buffer, batch, 9, 0, rng).replayed
    assert sorted(item.version for item in replayed) == [7, 8]
    assert [len(item.steps) for item in replayed] == [100, 30]
    assert encode(replayed[1].steps) == encode(given[replayed[1].version].tail(30))
    assert [
        item.version for item in StretchReplay(0.5, 1).draw(buffer, batch, 9, 0, rng).replayed
    ] == [8]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda steps: {"rewards": steps.rewards[:-1]},
        lambda steps: {"final_obs": steps.final_obs[:-1]},
        lambda steps: {"final_obs": steps.final_obs[:, :2]},
        lambda steps: {"states": steps.states[:-1]},
        lambda steps: {"actions": steps.actions.astype(int)},
        lambda steps: {"obs": steps.obs.astype(int), "final_obs": steps.final_obs.astype(int)},
        lambda steps: {"ends": np.roll(steps.ends, -int(np.argmax(steps.ends == GOES_ON)) - 1)},
        lambda steps: {"ends": np.where(steps.ends == TERMINATED, 9, steps.ends).astype("B")},
    ],
)
def test_steps_that_would_send_a_kernel_out_of_bounds_are_refused(spoil):
    (steps := naive.random_steps(np.random.default_rng(0), 90, units=2)).check()
    with pytest.raises(ValueError, match="its "):
        replace(steps, **spoil(steps)).check()
