"""The kernels of a rollout: choose actions, record what came of them, and pack the result."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Discrete

from ..policy.arrays import Bytes, Doubles, Floats, Ints, Observations
from ..policy.distributions import log_prob, log_softmax, new_scratch, sample
from ..policy.jit import bound, inner_kernel, kernel
from ..policy.network import TILE, Model, Network, forward, load
from ..policy.randomness import Stream, new_stream
from ..policy.spaces import ActionLayout, action_layout, to_commands
from ..policy.weights import Weights
from ..replay.trajectory import CUT, GOES_ON, Steps

# A vector environment spent this step on a reset, so it is no transition.
SKIPPED = CUT + 1

# The entries of `Tape.counts`.
ROWS, EPISODES, INFERENCE_NS, ENVIRONMENT_NS = range(4)


class Agent(NamedTuple):
    """All that it takes to choose actions with the MLP."""

    model: Model
    layout: ActionLayout
    tile: Floats
    scratch: Floats
    stream: Stream

    @classmethod
    def blank(cls, net: Network, layout: ActionLayout, rng: np.random.Generator) -> "Agent":
        """An agent whose weights are yet to be filled in."""
        params, scaling = np.zeros(net.size, np.float32), np.zeros((3, net.inputs), np.float32)
        model = Model(net.layers(policy_only=True), net.first_head, net.stds, params, scaling)
        return cls(model, layout, net.tile(), new_scratch(), new_stream(rng))

    def receive(self, weights: Weights) -> None:
        """Act with this version from now on."""
        self.model.params[:], self.model.scaling[:] = weights.params, weights.scaling

    def acting(self, tape: "Tape", lanes: "Lanes") -> Callable[[int], None]:
        """A function that records the observations of `n` live lanes, and chooses their actions."""
        return bound(act, self, tape, lanes)


class TorchAgent:
    """The same, with a PyTorch model's forward pass in the MLP's place."""

    def __init__(self, net: Network, layout: ActionLayout, rng: np.random.Generator) -> None:
        self._torch, self._layout = net.in_torch(policy_only=True), layout
        self.stream = new_stream(rng)

    def receive(self, weights: Weights) -> None:
        self._torch.bind(weights.params, weights.scaling)
        self._log_std = weights.params[len(weights.params) - self._layout.stds :]

    def acting(self, tape: "Tape", lanes: "Lanes") -> Callable[[int], None]:
        return functools.partial(self._act, tape, lanes)

    def _act(self, tape: "Tape", lanes: "Lanes", n: int) -> None:
        heads, scratch = (
            self._torch.outputs(lanes.obs[lanes.live[:n]]),
            np.zeros((2, n), np.float32),
        )
        act_on(self._layout, self._log_std, heads, scratch, self.stream, tape, lanes)


class Lanes(NamedTuple):
    """What an actor and its environments hand each other at each step. One lane, one of them."""

    live: Ints  # the first n are the lanes to step
    commands: Doubles  # [n, part], in the order of `live`
    obs: Observations  # [lane, input]; after an episode's end, the next one's first
    rewards: Doubles
    ends: Bytes
    final_obs: Observations  # where an episode was CUT

    @classmethod
    def empty(cls, count: int, inputs: int, parts: int, dtype: Any = np.float32) -> "Lanes":
        """Buffers for `count` environments."""
        obs, final_obs = np.zeros((2, count, inputs), dtype)
        commands, ends = np.zeros((count, parts)), np.zeros(count, np.uint8)
        return cls(np.arange(count), commands, obs, np.zeros(count), ends, final_obs)


class Tape(NamedTuple):
    """A trajectory being recorded. Lane b owns the `room` rows from `b * room`."""

    room: int
    target: int  # rows after which to stop; 0 to stop each lane at its episode's end
    gamma: float
    obs: Observations
    actions: Floats
    log_probs: Floats
    rewards: Floats
    discounted: Floats
    ends: Bytes
    final_obs: Observations
    lengths: Ints  # [lane]
    rows: Ints  # the next row of each live lane
    running: Doubles  # [lane, 2]: the episode's return and discounted return so far
    returns: Doubles
    counts: Ints

    @classmethod
    def empty(cls, lanes: Lanes, room: int, target: int, gamma: float) -> "Tape":
        """Buffers for `room` steps of each lane."""
        (count, inputs), parts = lanes.obs.shape, lanes.commands.shape[1]
        size = count * room
        obs, final_obs = np.zeros((2, size, inputs), lanes.obs.dtype)
        log_probs, rewards, discounted = np.zeros((3, size), np.float32)
        actions, ends = np.zeros((size, parts), np.float32), np.zeros(size, np.uint8)
        lengths, rows = np.zeros((2, count), np.int64)
        columns = (obs, actions, log_probs, rewards, discounted, ends, final_obs)
        episodes = (np.zeros((count, 2)), np.zeros(size), np.zeros(4, np.int64))
        return cls(room, target, gamma, *columns, lengths, rows, *episodes)

    def rewind(self, lanes: Lanes) -> None:
        """Start a trajectory with every lane live."""
        self.lengths.fill(0)
        self.counts.fill(0)
        lanes.live[:] = np.arange(len(lanes.live))

    def steps(self, lanes: Lanes) -> Steps:
        """Finish the trajectory. The result is valid until the next rewind."""
        cuts, n = _pack(self, lanes), self.counts[ROWS]
        floats = (self.obs, self.actions, self.log_probs, self.rewards, self.discounted)
        obs, actions, log_probs, rewards, discounted = (column[:n] for column in floats)
        final_obs = self.final_obs[:cuts]
        return Steps(obs, actions, log_probs, rewards, discounted, self.ends[:n], final_obs)


def specimens(dtype: Any = np.float32) -> tuple[Agent, Tape, Lanes]:
    """The smallest arguments of the kernels below, to compile them ahead of a run."""
    net, layout = Network(1, (), 1, "tanh", "none", 0), action_layout(Discrete(1))
    lanes = Lanes.empty(1, 1, 1, dtype)
    return Agent.blank(net, layout, np.random.default_rng(0)), Tape.empty(lanes, 1, 1, 1.0), lanes


@kernel
def act(agent: Agent, tape: Tape, lanes: Lanes, n: int) -> None:
    """Record the observations of `n` live lanes, and choose their actions."""
    model, layout, tile, scratch, stream = agent
    _open_rows(tape, lanes, n)
    log_std, heads = model.params[len(model.params) - model.stds :], tile[model.first_head :]
    for start in range(0, n, TILE):
        rows = tape.rows[start : min(start + TILE, n)]
        load(tape.obs, rows, model.scaling, tile)
        forward(model.layers, model.params, tile, len(rows))
        _draw(layout.groups, log_std, heads, scratch, stream, tape, rows)
    to_commands(layout, tape.actions, tape.rows[:n], lanes.commands)


@kernel
def act_on(
    layout: ActionLayout,
    log_std: Floats,
    heads: Floats,
    scratch: Floats,
    stream: Stream,
    tape: Tape,
    lanes: Lanes,
) -> None:
    """As `act`, given the network's outputs for the live lanes."""
    rows = tape.rows[: heads.shape[1]]
    _open_rows(tape, lanes, len(rows))
    _draw(layout.groups, log_std, heads, scratch, stream, tape, rows)
    to_commands(layout, tape.actions, rows, lanes.commands)


@inner_kernel
def _draw(
    groups: Ints,
    log_std: Floats,
    heads: Floats,
    scratch: Floats,
    stream: Stream,
    tape: Tape,
    rows: Ints,
) -> None:
    log_softmax(groups, heads, len(rows), scratch)
    sample(groups, log_std, heads, stream, tape.actions, rows, scratch)
    log_prob(groups, log_std, heads, tape.actions, rows, tape.log_probs)


@inner_kernel
def _copy_row(source: Observations, row: int, target: Observations, to: int) -> None:
    for j in range(source.shape[1]):
        target[to, j] = source[row, j]


@inner_kernel
def _open_rows(tape: Tape, lanes: Lanes, n: int) -> None:
    for i in range(n):
        lane = lanes.live[i]
        tape.rows[i] = lane * tape.room + tape.lengths[lane]
        _copy_row(lanes.obs, lane, tape.obs, tape.rows[i])


@kernel
def record(tape: Tape, lanes: Lanes, n: int) -> int:
    """Record what the step of `n` live lanes brought. Returns how many are live now."""
    kept = recorded = 0
    for i in range(n):
        lane, row = lanes.live[i], tape.rows[i]
        end, reward = lanes.ends[lane], lanes.rewards[lane]
        if end != SKIPPED:
            tape.running[lane, 0] += reward
            tape.running[lane, 1] = reward + tape.gamma * tape.running[lane, 1]
            tape.rewards[row], tape.ends[row] = reward, end
            tape.discounted[row] = tape.running[lane, 1]
            tape.lengths[lane] += 1
            recorded += 1
            if end == CUT:
                _copy_row(lanes.final_obs, lane, tape.final_obs, row)
            if end != GOES_ON:
                tape.returns[tape.counts[EPISODES]] = tape.running[lane, 0]
                tape.counts[EPISODES] += 1
                tape.running[lane, 0] = tape.running[lane, 1] = 0
                if tape.target == 0:
                    continue
        if tape.lengths[lane] < tape.room:
            lanes.live[kept] = lane
            kept += 1
    tape.counts[ROWS] += recorded
    return 0 if 0 < tape.target <= tape.counts[ROWS] else kept


@kernel
def _pack(tape: Tape, lanes: Lanes) -> int:
    """Cut unfinished episodes and close the gaps between lanes. Returns the number of cuts."""
    to = cuts = 0
    for lane in range(len(tape.lengths)):
        stop = lane * tape.room + tape.lengths[lane]
        if tape.lengths[lane] > 0 and tape.ends[stop - 1] == GOES_ON:
            tape.ends[stop - 1] = CUT
            _copy_row(lanes.obs, lane, tape.final_obs, stop - 1)
        for row in range(lane * tape.room, stop):
            if tape.ends[row] == CUT:
                _copy_row(tape.final_obs, row, tape.final_obs, cuts)
                cuts += 1
            if to != row:
                _copy_row(tape.obs, row, tape.obs, to)
                _copy_row(tape.actions, row, tape.actions, to)
                tape.log_probs[to], tape.rewards[to] = tape.log_probs[row], tape.rewards[row]
                tape.discounted[to], tape.ends[to] = tape.discounted[row], tape.ends[row]
            to += 1
    return cuts
