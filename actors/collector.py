"""Weights in, a trajectory out: an actor's work, in its own thread or in its child process."""

import dataclasses
import json
from typing import NamedTuple

import numpy as np

from ..policy.codec import decode, encode
from ..policy.errors import RunError
from ..policy.network import Network
from ..policy.spaces import action_layout
from ..policy.weights import Weights
from ..replay.trajectory import Snapshot, Steps, Trajectory
from .compiled import CompiledEnvs, load_unroll_kernel
from .gym_envs import GymEnvs, gym_envs
from .pulse import STOP, TICKS, Pulse
from .tape import (
    ENVIRONMENT_NS,
    EPISODES,
    INFERENCE_NS,
    Agent,
    Lanes,
    Tape,
    TorchAgent,
    act,
    act_on,
    record,
    specimens,
)
from .task import Task


@dataclasses.dataclass(frozen=True)
class Rollouts:
    """What every actor of a run collects."""

    task: Task
    network: Network
    envs: int
    unroll: int  # steps of each environment; with `whole_episodes`, their cap
    whole_episodes: bool
    gamma: float

    @property
    def room(self) -> int:
        """The most steps of one environment in a trajectory."""
        # While some lanes of a vector spend steps on resets, the others make up for them.
        skips = self.task.vector_size and not self.whole_episodes
        return 2 * self.unroll + 1 if skips else self.unroll


class Collected(NamedTuple):
    """An encoded trajectory and what it took."""

    payload: bytes
    steps: int
    episodes: int
    rounds: int  # steps of the batch of environments
    inference_seconds: float
    environment_seconds: float


def load_kernels(rollouts: Rollouts) -> None:
    """Compile a rollout's kernels, or load them from the cache."""
    agent, tape, lanes = specimens(rollouts.network.dtype)
    tape.steps(lanes)
    if rollouts.task.compiled:
        load_unroll_kernel()
        return
    record(tape, lanes, 0)
    if rollouts.network.module:
        heads = np.zeros((1, 0), np.float32)
        act_on(agent.layout, heads[0], heads, agent.scratch, agent.stream, tape, lanes)
    else:
        act(agent, tape, lanes, 0)


class Collector:
    """A batch of environments, a random stream and the weights last pulled."""

    def __init__(
        self,
        pulse: Pulse,
        rollouts: Rollouts,
        seed: np.random.SeedSequence,
        snapshot: Snapshot | None = None,
    ) -> None:
        task, net = rollouts.task, rollouts.network
        self._pulse, self._rng = pulse, np.random.default_rng(seed)
        layout = action_layout(task.action_space)
        self._lanes = Lanes.empty(rollouts.envs, net.inputs, len(layout.centre), net.dtype)
        target = 0 if rollouts.whole_episodes else rollouts.envs * rollouts.unroll
        self._tape = Tape.empty(self._lanes, rollouts.room, target, rollouts.gamma)
        self._agent = (TorchAgent if net.module else Agent.blank)(net, layout, self._rng)
        load_kernels(rollouts)
        pulse[TICKS] += 1  # from here on, a silence is the environment's
        self._envs: CompiledEnvs | GymEnvs
        if task.compiled:
            self._envs = CompiledEnvs(task.compiled, task.time_limit, self._lanes, self._rng, pulse)
        else:
            self._envs = gym_envs(task, self._lanes, self._rng, pulse)
        own = (self._tape.running, self._agent.stream)
        self._memory = (*self._envs.memory, *own) if self._envs.memory else ()
        if snapshot:
            self._rng.bit_generator.state = json.loads(snapshot.stream)
            for array, saved in zip(self._memory, snapshot.arrays, strict=True):
                array[:] = saved

    def collect(self, weights: bytes | None) -> Collected | None:
        """Roll out under these weights, or the last ones. None if it was asked to stop."""
        if weights is not None:
            self._agent.receive(decode(weights, Weights))
        tape = self._tape
        tape.rewind(self._lanes)
        self._envs.unroll(self._agent, tape)
        if self._pulse[STOP]:
            return None
        steps = tape.steps(self._lanes)
        _check_finite(steps)
        stream = self._rng.bit_generator.state
        snapshot = Snapshot(self._memory, json.dumps(stream)) if self._memory else None
        payload = encode(Trajectory(steps, tape.returns[: tape.counts[EPISODES]], snapshot))
        counts = tape.counts.tolist()
        seconds = counts[INFERENCE_NS] / 1e9, counts[ENVIRONMENT_NS] / 1e9
        return Collected(payload, len(steps), counts[EPISODES], int(tape.lengths.max()), *seconds)

    def close(self) -> None:
        """Close the environments."""
        self._envs.close()


def _check_finite(steps: Steps) -> None:
    """Name the first bad number. A bad observation spoils all that follows, so it comes first."""
    for source, values in (
        ("The environment returned an observation", steps.obs),
        ("The environment returned an observation", steps.final_obs),
        ("The network (is --lr too high?) gave an output", steps.log_probs),
        ("The environment returned a reward", steps.rewards),
        ("The environment's rewards added up to a return", steps.discounted),
    ):
        if values.dtype != np.uint8 and not np.isfinite(values).all():
            index = np.argwhere(~np.isfinite(values))[0]
            entry = f" in entry {index[1]}" if len(index) > 1 else ""
            raise RunError(f"{source} that is NaN or infinite: {values[tuple(index)]}{entry}.")
