"""The one replay buffer, against a list of all that it was given."""

import naive
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from yimpala.core.codec import encode
from yimpala.replay.buffer import ReplayBuffer, Versioned
from yimpala.replay.columns import GOES_ON, TERMINATED, Sizes, Steps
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
def test_it_gives_back_the_newest_stretches_whole(capacity, lengths):
    buffer, given = filled(capacity, lengths, units=2)
    everything, numbers = Steps.join(given), np.array(buffer.stretches_since(0), int)
    starts = np.flatnonzero(np.append(TERMINATED, everything.ends))  # with the last one's end
    found = buffer.lengths_of(numbers).sum()
    # The oldest stretch that it holds may have lost its start, and is left out.
    gone = len(everything) - capacity
    assert found == len(everything) - starts[starts > gone if gone > 0 else 0].min()
    if found:
        assert encode(buffer.take(numbers).steps) == encode(everything.tail(found))


def replayed(buffer, fresh, most_stale=None, recency=0):
    rng = np.random.default_rng(0)
    batch = Batch([Versioned(9, naive.random_steps(rng, fresh))])
    return StretchReplay(0.5, most_stale, recency).draw(buffer, batch, 9, 0, rng).replayed


def test_stretches_make_up_exactly_their_share():
    buffer, _ = filled(250, [100] * 9)
    (found := replayed(buffer, 1300)).steps.check()
    assert (len(found.steps), set(found.versions)) == (1300, {6, 7, 8})
    assert set(replayed(buffer, 1300, most_stale=1).versions) == {8}


@pytest.mark.parametrize(("recency", "share"), [(0, 1 / 2), (2, 7 / 8)])
def test_recent_stretches_can_be_likelier(recency, share):
    buffer, _ = filled(8000, [1000] * 8)
    is_recent = replayed(buffer, 50_000, recency=recency).versions >= 4
    assert is_recent.mean() == pytest.approx(share, abs=0.04)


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
