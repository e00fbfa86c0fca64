"""An actor's batch of compiled environments, and a whole rollout of them without the GIL."""

import copy
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ....core.arrays import Bytes, Doubles, Floats, Ints
from ....core.processes.heartbeat import STOP, TICKS, Heartbeat
from ....kernels.global_generators import seed_compiled
from ....kernels.intrinsics import address_of, caller, nanoseconds
from ....kernels.jit import counted_kernel, kernel, typed_once
from ....policy.heads.stochastic import ActionSampler
from ....policy.parts.mlp_kernels import CompiledMlp
from ....policy.spaces.actions import action_parts
from ....policy.spaces.masks import MaskFormat, can_mask
from ....replay.columns import CUT, GOES_ON, TERMINATED
from ...acting.agents import Agent, act
from ...acting.lanes import ENVIRONMENT_NS, INFERENCE_NS, Lanes
from ...acting.rollout import Rollout, record
from ..base import Envs
from ..reading.info import missing
from ..reading.masks import unused_mask
from ..task import Task
from .env import (
    ADVANCE,
    MASK,
    OBSERVE,
    SIGNATURES,
    START,
    CompiledEnv,
    call_compiled,
    functions,
    gives_masks,
    out_of_bounds,
)


class _Simulation(NamedTuple):
    states: Doubles  # [lane, state]
    elapsed: Ints  # steps of each lane's episode
    time_limit: int  # 0 for none
    heartbeat: Ints
    calling: Ints  # which of the functions is running, to name it in an error
    whole_obs: bool  # the spaces hold integers, to which Gymnasium's path cuts and rounds
    whole_actions: Ints  # the places in a command of such numbers
    start: int  # the addresses of the functions
    advance: int
    observe: int
    action_mask: int = 0


_start, _advance, _observe, _mask = (caller(kind.return_type) for kind in SIGNATURES.values())


@kernel
def _look(simulation: _Simulation, state: Doubles, obs: Floats) -> None:
    """As `CompiledEnv` observes under Gymnasium: into zeros, and in the space's type."""
    obs.fill(0)
    simulation.calling[0] = OBSERVE
    _observe(simulation.observe, (state, obs))
    for j in range(len(obs) if simulation.whole_obs else 0):
        obs[j] = np.trunc(obs[j])


@kernel
def _find_mask(simulation: _Simulation, state: Doubles, mask: Bytes) -> None:
    for j in range(len(mask)):
        mask[j] = 1
    simulation.calling[0] = MASK
    _mask(simulation.action_mask, (state, mask))


@kernel
def _step(simulation: _Simulation, lanes: Lanes, n: int, rng: np.random.Generator) -> None:
    # The physics has a loop of its own, in which the processor overlaps one lane with the next.
    simulation.calling[0] = ADVANCE
    for i in range(n):
        lane = lanes.live[i]
        for j in simulation.whole_actions:
            lanes.commands[i, j] = np.rint(lanes.commands[i, j])
        arguments = (simulation.states[lane], lanes.commands[i], rng)
        lanes.rewards[lane], terminated = _advance(simulation.advance, arguments)
        lanes.ends[lane] = TERMINATED if terminated else GOES_ON
        simulation.heartbeat[TICKS] += 1
    for lane in lanes.live[:n]:
        state = simulation.states[lane]
        simulation.elapsed[lane] += 1
        if lanes.ends[lane] == GOES_ON and simulation.elapsed[lane] == simulation.time_limit:
            lanes.ends[lane] = CUT
        if lanes.ends[lane] != GOES_ON:
            _look(simulation, state, lanes.final_obs[lane])
            if lanes.ends[lane] == CUT and lanes.final_masks.shape[1]:
                _find_mask(simulation, state, lanes.final_masks[lane])
            simulation.calling[0] = START
            _start(simulation.start, (state, rng))
            simulation.elapsed[lane] = 0
        _look(simulation, state, lanes.obs[lane])
        if simulation.action_mask:
            _find_mask(simulation, state, lanes.masks[lane])


@counted_kernel
def _unroll(
    mlp: CompiledMlp,
    sampler: ActionSampler,
    rollout: Rollout,
    lanes: Lanes,
    simulation: _Simulation,
    rng: np.random.Generator,
) -> None:
    n = len(lanes.live)
    while n > 0 and not simulation.heartbeat[STOP]:
        began = nanoseconds()
        act(mlp, sampler, rollout, lanes, n)
        acted = nanoseconds()
        _step(simulation, lanes, n, rng)
        rollout.counts[ENVIRONMENT_NS] += nanoseconds() - acted
        rollout.counts[INFERENCE_NS] += acted - began
        n = record(rollout, lanes, n)


def load_unroll_kernel(agent: Agent) -> None:
    """Compile the rollout or load it from the cache, by running one that is stopped already."""
    stopped = np.ones(2, np.int64)
    simulation = _Simulation(
        np.zeros((1, 1)), stopped, 0, stopped, stopped, False, stopped, 0, 0, 0
    )
    _unroll(*agent.for_kernels(), simulation, np.random.default_rng(0))


class CompiledEnvs(Envs):
    """An actor's batch of compiled environments."""

    def __init__(
        self, task: Task, lanes: Lanes, rng: np.random.Generator, heartbeat: Heartbeat
    ) -> None:
        assert isinstance(task.compiled, CompiledEnv)
        self._task, self._env, self._lanes, self._rng = task, task.compiled, lanes, rng
        env, self._functions = task.compiled, functions(task.compiled)
        self._masks = MaskFormat(*task.spaces) if task.masked else None
        self._copies: list[Any] = []  # for `call`
        heartbeat[TICKS] += 1  # from here on, a silence is the environment's
        states = np.tile(np.array(env.state, np.float64).ravel(), (len(lanes.live), 1))
        elapsed = np.zeros(len(states), np.int64)
        shared = np.frombuffer(heartbeat, np.int64)
        used = list(self._functions.values())[: MASK + task.masked]
        addresses = map(address_of, used, SIGNATURES.values())
        obs = np.dtype(env.observation_space.dtype).kind != "f"
        boxes = (leaf for leaf in action_parts(env.action_space) if leaf.is_box)
        whole = (leaf.columns for leaf in boxes if np.dtype(leaf.part.space.dtype).kind != "f")
        actions = np.array([j for span in whole for j in range(span.start, span.stop)], np.int64)
        self._simulation = _Simulation(
            states,
            elapsed,
            task.time_limit or 0,
            shared,
            elapsed[:1].copy(),
            obs,
            actions,
            *addresses,
        )
        self._unroll = typed_once(_unroll)
        self.saved_arrays: tuple[Any, ...] = (states, elapsed, lanes.obs)
        if task.masked:
            self.saved_arrays += (lanes.masks,)
        self.restart()

    def load(self, agent: Agent) -> None:
        """Have the kernel ready, by a rollout that is stopped already."""
        stopped = self._simulation._replace(heartbeat=np.ones(2, np.int64))
        self._unroll(*agent.for_kernels(), stopped, self._rng)

    def restart(self) -> None:
        """Start a new episode in every lane."""
        for lane, state in enumerate(self._simulation.states):
            call_compiled(self._env, "start", state, self._rng)
            self._look(lane)

    def call(self, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """Call a method of a copy of the environment for each lane, on that lane's state."""
        if type(self._env).__module__ == f"{__package__}.classic":
            raise TypeError("a compiled environment runs in its place; give native=False")
        states = self._simulation.states
        self._copies = self._copies or [copy.deepcopy(self._env) for _ in states]
        for lane, env in enumerate(self._copies):
            env.state = states[lane]
            getattr(env, method)(*copy.deepcopy(args), **copy.deepcopy(kwargs))
            states[lane] = env.state
            self._look(lane)
            self._simulation.heartbeat[TICKS] += 1

    def notices(self) -> list[str]:
        """What the user should be told, once."""
        return self._notices

    @functools.cached_property
    def _notices(self) -> list[str]:
        task, place = self._task, "its static method `action_mask`"
        offered = not task.masked and gives_masks(self._env) and can_mask(task.action_space)
        asked = (missing(key.name) for key in task.info if key.how != "unasked")
        return [unused_mask(task.factory.name, place), *asked] if offered else list(asked)

    def unroll(self, agent: Agent) -> None:
        """Fill the agent's rollout."""
        # Seeded from what a snapshot holds, they need no place in it.
        seed_compiled(int(agent.sampler.stream[0]) >> 32)
        try:
            self._unroll(*agent.for_kernels(), self._simulation, self._rng)
        except IndexError:
            name = list(SIGNATURES)[self._simulation.calling[0]]
            raise out_of_bounds(self._env, name) from None
        finally:
            if self._masks:  # rows that no step has used yet are all set
                self._masks.check_legal(agent.rollout.steps.masks)

    def close(self) -> None:
        """There is nothing to release."""

    def _look(self, lane: int) -> None:
        state, row = self._simulation.states[lane], self._lanes.obs[lane]
        row.fill(0)
        call_compiled(self._env, "observe", state, row)
        row[:] = np.trunc(row) if self._simulation.whole_obs else row
        if self._masks:
            self._lanes.masks[lane] = 1
            call_compiled(self._env, "action_mask", state, self._lanes.masks[lane])
