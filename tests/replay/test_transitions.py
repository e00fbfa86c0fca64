"""The replay buffer's transitions, against the episodes that it was given in pieces."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from yimpala.core.codec import decode, encode
from yimpala.replay.buffer import Versioned
from yimpala.replay.columns import CUT, GOES_ON, TERMINATED, Sizes, Steps
from yimpala.replay.frames import Stacking
from yimpala.replay.sources import Batch, TransitionReplay
from yimpala.replay.transitions import StoredSteps, TransitionBuffer

GAMMA = 0.5


class Copies:
    """Three environments with stacks of two leaves. It notes each step as a dict, in order."""

    def __init__(self, stack, seed=0):
        self.stack, self.rng, self.steps = stack, np.random.default_rng(seed), []
        self.sizes = Sizes(3 * stack, 1, flags=2, linked=True)
        self.stacking = Stacking.of(stack, 3 * stack, [(0, stack), (stack, 3 * stack)])
        self.episodes, self.frames = [self.begin() for _ in range(3)], 3

    def begin(self):
        return {"frames": [self.rng.normal(size=3)] * self.stack, "last": None, "played": 0}

    def seen(self, episode):
        frames = np.float32(episode["frames"][-self.stack :])
        return np.concatenate([frames[:, 0], frames[:, 1:].ravel()])

    def trajectory(self, length):
        lane, rows = int(self.rng.integers(3)), []
        for _ in range(length):
            episode = self.episodes[lane]
            step = {"obs": self.seen(episode), "place": (lane, episode["played"]), "next": None}
            episode["frames"].append(self.rng.normal(size=3))
            step |= {"after": self.seen(episode), "reward": np.float32(self.rng.normal())}
            step |= {
                "end": self.rng.choice(3, p=[0.8, 0.1, 0.1]),
                "random": self.rng.random() < 0.2,
            }
            if episode["last"]:
                episode["last"]["next"] = step
            episode["last"], episode["played"] = step, episode["played"] + 1
            self.frames += 1 + (step["end"] == CUT)
            if step["end"] != GOES_ON:
                self.episodes[lane] = self.begin()
            rows.append(step)
        self.steps += rows
        ends = np.uint8([step["end"] for step in rows[:-1]] + [rows[-1]["end"] or CUT])
        steps = Steps.zeros(self.sizes, length, np.sum(ends == CUT), np.count_nonzero(ends))
        for name, key in (("obs", "obs"), ("rewards", "reward"), ("places", "place")):
            getattr(steps, name)[:] = [step[key] for step in rows]
        steps.final_obs[:] = np.array([step["after"] for step in rows])[ends == CUT]
        steps.ends[:], steps.log_probs[:] = ends, [-float(step["random"]) for step in rows]
        steps.masks[:], steps.final_masks[:] = steps.obs[:, :2] > 0, steps.final_obs[:, :2] > 0
        return steps


def filled(capacity, lengths, stack=1):
    copies = Copies(stack)
    buffer = TransitionBuffer(copies.sizes, copies.stacking, capacity)
    for version, length in enumerate(lengths):
        buffer.stage([Versioned(-1, Copies(stack, version).trajectory(7))])  # called off
        buffer.stage([Versioned(version, copies.trajectory(length))])
        buffer.keep()
    return buffer, copies


def check(buffer, steps, most):
    count = min(len(steps), buffer.capacity)
    drawn = buffer.draw(np.arange(buffer.added - count, buffer.added), most, GAMMA)
    drawn.steps.check()
    following, masks = drawn.steps.next_obs(), iter(drawn.steps.final_masks)
    for row, step in enumerate(steps[-count:]):
        chain = [step]
        while len(chain) < most and chain[-1]["next"] and not chain[-1]["next"]["random"]:
            chain.append(chain[-1]["next"])
        total = sum(GAMMA**n * each["reward"] for n, each in enumerate(chain))
        assert (drawn.lengths[row], drawn.steps.rewards[row]) == (
            len(chain),
            pytest.approx(total, abs=1e-6),
        )
        assert (drawn.steps.obs[row] == step["obs"]).all()
        assert (drawn.steps.ends[row] == TERMINATED) == (chain[-1]["end"] == TERMINATED)
        if chain[-1]["end"] != TERMINATED:
            assert (following[row] == chain[-1]["after"]).all()
            assert (next(masks) == (chain[-1]["after"][:2] > 0)).all()


@settings(max_examples=40)
@given(st.integers(20, 90), st.lists(st.integers(1, 9), min_size=1, max_size=40), st.integers(1, 3))
def test_a_transition_follows_its_episode_across_trajectories(capacity, lengths, stack):
    buffer, copies = filled(capacity, lengths, stack)
    check(buffer, copies.steps, 1)
    check(buffer, copies.steps, 4)


def test_each_frame_is_stored_once_in_memory_and_in_a_file():
    buffer, copies = filled(5000, [2] * 400, stack=4)
    segment = decode(encode(buffer.stored_steps(0, 800)), StoredSteps)
    assert copies.frames - 3 <= len(segment.frames) <= copies.frames
    again = TransitionBuffer(copies.sizes, copies.stacking, 5000)
    again.add(segment)
    assert encode(again.stored_steps(0, 800)) == encode(segment)
    check(again, copies.steps, 3)


def test_frames_outlive_the_steps_that_show_them():
    buffer, copies = filled(50, [9] * 1500, stack=2)  # round the ring of frames more than once
    check(buffer, copies.steps, 3)


def test_transitions_are_drawn_alike_from_the_newest_and_the_staged():
    (buffer, copies), rng = filled(16, [8, 8]), np.random.default_rng(0)
    buffer.stage((batch := Batch([Versioned(2, copies.trajectory(8))])).fresh)
    found = TransitionReplay(1.25, 400, warmup=16).draw(buffer, batch, 2, 16, rng)
    assert [minibatches for minibatches, _ in found.draws.chunks] == [10]
    assert np.bincount(found.draws.versions) == pytest.approx([0, 2000, 2000], abs=100)
