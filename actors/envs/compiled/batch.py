"""An actor's batch of compiled environments, and a whole rollout of them without the GIL."""

import copy
import ctypes
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba.types import npy_rng

from ....core.arrays import Bytes, Doubles, Floats, Ints
from ....core.processes.heartbeat import STOP, TICKS, Heartbeat
from ....kernels.global_generators import seed_compiled
from ....kernels.intrinsics import address_of, caller, load, nanoseconds
from ....kernels.jit import kernel, stored_generator, typed_once
from ....policy.heads.stochastic import ActionSampler
from ....policy.parts.mlp_kernels import CompiledMlp
from ....policy.spaces.actions import action_leaves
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

_MASK_PLACE = "its static method `action_mask`"


class _Simulation(NamedTuple):
    states: Doubles  # [lane, state]
    elapsed: Ints  # steps of each lane's episode
    heartbeat: Ints
    calling: Ints  # which of the functions is running, to name it in an error
    # Where a space holds integers, numbers are cut or rounded to them as on Gymnasium's path.
    whole_actions: Ints  # the places of such numbers in a command
    whole_obs: bool = False
    time_limit: int = 0  # 0 for none
    rng: int = 0  # the address of the stored generator
    start: int = 0  # the addresses of the functions
    advance: int = 0
    observe: int = 0
    action_mask: int = 0


_start, _advance, _observe, _mask = (caller(kind.return_type) for kind in SIGNATURES.values())


@kernel
def _write_obs(simulation: _Simulation, state: Doubles, obs: Floats) -> None:
    """Write a state's observation as `CompiledEnv` does: into zeros, and in the space's type."""
    obs.fill(0)
    simulation.calling[0] = OBSERVE
    _observe(simulation.observe, (state, obs))
    for j in range(len(obs) if simulation.whole_obs else 0):
        obs[j] = np.trunc(obs[j])


@kernel
def _write_mask(simulation: _Simulation, state: Doubles, mask: Bytes) -> None:
    for j in range(len(mask)):
        mask[j] = 1
    simulation.calling[0] = MASK
    _mask(simulation.action_mask, (state, mask))


@kernel
def _step(simulation: _Simulation, lanes: Lanes, n: int) -> None:
    """Step `n` live lanes, and start a new episode in each whose episode ends."""
    rng = load(simulation.rng, npy_rng)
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
            _write_obs(simulation, state, lanes.final_obs[lane])
            if lanes.ends[lane] == CUT and lanes.final_masks.shape[1]:
                _write_mask(simulation, state, lanes.final_masks[lane])
            simulation.calling[0] = START
            _start(simulation.start, (state, rng))
            simulation.elapsed[lane] = 0
        _write_obs(simulation, state, lanes.obs[lane])
        if simulation.action_mask:
            _write_mask(simulation, state, lanes.masks[lane])


@kernel
def _unroll(
    mlp: CompiledMlp,
    sampler: ActionSampler,
    rollout: Rollout,
    lanes: Lanes,
    simulation: _Simulation,
) -> None:
    """Act, step and record until the rollout is full or the actor is told to stop."""
    n = len(lanes.live)
    while n > 0 and not simulation.heartbeat[STOP]:
        began = nanoseconds()
        act(mlp, sampler, rollout, lanes, n)
        acted = nanoseconds()
        _step(simulation, lanes, n)
        rollout.counts[ENVIRONMENT_NS] += nanoseconds() - acted
        rollout.counts[INFERENCE_NS] += acted - began
        n = record(rollout, lanes, n)


def load_unroll_kernel(agent: Agent) -> Callable[..., Any]:
    """The rollout's kernel, compiled or loaded from the cache by a rollout that stops at once."""
    unroll, ones = typed_once(_unroll), np.ones(2, np.int64)
    stopped = _Simulation(
        states=np.zeros((1, 1)), elapsed=ones, heartbeat=ones, calling=ones, whole_actions=ones
    )
    unroll(*agent.for_kernels(), stopped)
    stored_generator(np.random.default_rng(0))
    return unroll


class CompiledEnvs(Envs):
    """An actor's batch of compiled environments."""

    def __init__(
        self, task: Task, agent: Agent, rng: np.random.Generator, heartbeat: Heartbeat
    ) -> None:
        env, lanes = task.compiled, agent.lanes
        assert isinstance(env, CompiledEnv)
        seed_compiled(int(agent.sampler.stream[0]))
        self._task, self._env, self._lanes, self._rng = task, env, lanes, rng
        self._functions = functions(env)  # whose machine code lives only as long as they do
        self._masks = MaskFormat(*task.spaces) if task.masked else None
        self._stored_rng = stored_generator(rng)
        self._copies: list[Any] = []  # for `call`
        heartbeat[TICKS] += 1  # from here on, a silence is the environment's
        used = list(self._functions)[: MASK + task.masked]
        boxes = (leaf for leaf in action_leaves(env.action_space) if leaf.is_box)
        whole = (leaf.columns for leaf in boxes if np.dtype(leaf.space.dtype).kind != "f")
        self._simulation = simulation = _Simulation(
            states=np.tile(np.array(env.state, np.float64).ravel(), (len(lanes.live), 1)),
            elapsed=np.zeros(len(lanes.live), np.int64),
            heartbeat=np.frombuffer(heartbeat, np.int64),
            calling=np.zeros(1, np.int64),
            whole_actions=np.array([j for x in whole for j in range(x.start, x.stop)], np.int64),
            whole_obs=np.dtype(env.observation_space.dtype).kind != "f",
            time_limit=task.time_limit or 0,
            rng=ctypes.addressof(self._stored_rng),
        )._replace(**{x: address_of(self._functions[x], SIGNATURES[x]) for x in used})  # type: ignore[arg-type]
        self.saved_arrays = simulation.states, simulation.elapsed, lanes.obs
        self.saved_arrays += (lanes.masks,) if task.masked else ()
        self._notices = [missing(key.name) for key in task.info if key.how != "unasked"]
        if not task.masked and gives_masks(env) and can_mask(task.action_space):
            self._notices.insert(0, unused_mask(task.factory.name, _MASK_PLACE))
        self.restart()
        # Now, or many actors would all load the kernel during their first step.
        self._unroll = load_unroll_kernel(agent)

    def restart(self) -> None:
        for lane, state in enumerate(self._simulation.states):
            call_compiled(self._env, "start", state, self._rng)
            self._write_obs(lane)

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
            self._write_obs(lane)
            self._simulation.heartbeat[TICKS] += 1

    def notices(self) -> list[str]:
        return self._notices

    def unroll(self, agent: Agent) -> None:
        # Seeded from what a snapshot holds, they need no place in it.
        seed_compiled(int(agent.sampler.stream[0]) >> 32)
        try:
            self._unroll(*agent.for_kernels(), self._simulation)
        except IndexError:
            name = list(SIGNATURES)[self._simulation.calling[0]]
            raise out_of_bounds(self._env, name) from None
        finally:
            if self._masks:  # rows that no step has used yet are all set
                self._masks.check_legal(agent.rollout.steps.masks)

    def close(self) -> None:
        """There is nothing to release."""

    def _write_obs(self, lane: int) -> None:
        """Write a lane's observation and mask from Python, after a restart or a call."""
        state, row = self._simulation.states[lane], self._lanes.obs[lane]
        row.fill(0)
        call_compiled(self._env, "observe", state, row)
        row[:] = np.trunc(row) if self._simulation.whole_obs else row
        if self._masks:
            self._lanes.masks[lane] = 1
            call_compiled(self._env, "action_mask", state, self._lanes.masks[lane])
