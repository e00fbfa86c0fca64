"""Environments written as numba functions, and a whole rollout of them without the GIL."""

import functools
from typing import Any, NamedTuple

import gymnasium
import numba
import numpy as np
from gymnasium.spaces import Box
from numba import types

from ...core.arrays import Doubles, Floats, Ints
from ...core.errors import InputError, RunError
from ...core.heartbeat import STOP, TICKS, Heartbeat
from ...kernels.global_generators import seed_compiled
from ...kernels.intrinsics import address_of, caller, nanoseconds
from ...kernels.jit import Kernel, compile_users, counted_kernel, kernel, typed_once
from ...policy.backends.mlp import Mlp
from ...replay.columns import CUT, GOES_ON, TERMINATED
from ..agents import Agent, Sampler, act
from ..rollout import ENVIRONMENT_NS, INFERENCE_NS, Lanes, Rollout, record

_VECTOR, _RNG = types.float64[::1], types.npy_rng
_SIGNATURES = {
    "start": types.void(_VECTOR, _RNG),
    "advance": types.Tuple((types.float64, types.boolean))(_VECTOR, _VECTOR, _RNG),
    "observe": types.void(_VECTOR, types.float32[::1]),
}


class CompiledEnv(gymnasium.Env[Any, Any]):
    """A Gymnasium environment whose dynamics are three functions that numba can compile.

    A subclass sets `observation_space` (a Box), `action_space` and `state`, a float64 vector
    that each copy of the environment starts from, and writes these as static methods.
    """

    state: Doubles

    @staticmethod
    def start(state: Doubles, rng: np.random.Generator) -> None:
        """Set `state` to the start of an episode."""
        raise NotImplementedError

    @staticmethod
    def advance(state: Doubles, action: Doubles, rng: np.random.Generator) -> tuple[float, bool]:
        """Apply a flattened action to `state`. Returns the reward, and whether it terminated."""
        raise NotImplementedError

    @staticmethod
    def observe(state: Doubles, obs: Floats) -> None:
        """Write the flattened observation of `state` to `obs`."""
        raise NotImplementedError

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """Gymnasium's `reset`, through `start`."""
        super().reset(seed=seed)
        self.state = np.array(self.state, np.float64)  # a class attribute would be shared
        _call(self, "start", self.state, self.np_random)
        return self._observation(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Gymnasium's `step`, through `advance`."""
        command = np.array(action, np.float64).ravel()
        reward, terminated = _call(self, "advance", self.state, command, self.np_random)
        return self._observation(), reward, terminated, False, {}

    def _observation(self) -> Any:
        obs = np.zeros(self.observation_space.shape or (), np.float32)
        _call(self, "observe", self.state, obs.reshape(-1))
        return obs.astype(self.observation_space.dtype)


class Functions(NamedTuple):
    """An environment's three functions, compiled."""

    start: Any
    advance: Any
    observe: Any


def functions(env: CompiledEnv) -> Functions:
    """Compile an environment's functions, once for each."""
    return Functions(*(_compile(name, getattr(env, name)) for name in Functions._fields))


def _call(env: CompiledEnv, name: str, *arguments: Any) -> Any:
    try:
        return _compile(name, getattr(env, name))(*arguments)
    except IndexError:
        raise _out_of_bounds(env, name) from None


def _out_of_bounds(env: CompiledEnv, name: str) -> RunError:
    return RunError(
        f"IndexError in {type(env).__name__}.{name}: an index is out of bounds. Check its indices "
        f"against the sizes of `state` ({np.size(env.state)}), the action and the observation."
    )


@functools.lru_cache(maxsize=256)
def _compile(name: str, function: Any) -> Any:
    if function is getattr(CompiledEnv, name) or hasattr(function, "__self__"):
        raise InputError(f"A CompiledEnv must define `{name}` as a static method.")
    if isinstance(function, Kernel):  # built in
        function.entry.compile(_SIGNATURES[name])
        return function.entry
    try:
        # Bounds are checked, because a wrong index would otherwise corrupt the whole process.
        plain = getattr(function, "py_func", function)
        return compile_users(plain, _SIGNATURES[name], nogil=True, boundscheck=True)
    except (numba.NumbaError, TypeError) as error:
        raise InputError(f"numba cannot compile {function.__qualname__}: {error}") from None


class _Simulation(NamedTuple):
    states: Doubles  # [lane, state]
    elapsed: Ints  # steps of each lane's episode
    time_limit: int  # 0 for none
    heartbeat: Ints
    calling: Ints  # which of the three functions is running, to name it in an error
    whole_obs: bool  # the spaces hold integers, to which Gymnasium's path cuts and rounds
    whole_actions: bool
    start: int  # the addresses of the three functions
    advance: int
    observe: int


_start, _advance, _observe = (caller(kind.return_type) for kind in _SIGNATURES.values())


_START, _ADVANCE, _OBSERVE = range(3)


@kernel
def _look(simulation: _Simulation, state: Doubles, obs: Floats) -> None:
    """As `CompiledEnv` observes under Gymnasium: into zeros, and in the space's type."""
    obs.fill(0)
    simulation.calling[0] = _OBSERVE
    _observe(simulation.observe, (state, obs))
    for j in range(len(obs) if simulation.whole_obs else 0):
        obs[j] = np.trunc(obs[j])


@kernel
def _step(simulation: _Simulation, lanes: Lanes, n: int, rng: np.random.Generator) -> None:
    # The physics has a loop of its own, in which the processor overlaps one lane with the next.
    simulation.calling[0] = _ADVANCE
    for i in range(n):
        lane = lanes.live[i]
        for j in range(lanes.commands.shape[1] if simulation.whole_actions else 0):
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
            simulation.calling[0] = _START
            _start(simulation.start, (state, rng))
            simulation.elapsed[lane] = 0
        _look(simulation, state, lanes.obs[lane])


@counted_kernel
def _unroll(
    mlp: Mlp,
    sampler: Sampler,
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
    simulation = _Simulation(np.zeros((1, 1)), stopped, 0, stopped, stopped, False, False, 0, 0, 0)
    _unroll(*agent.for_kernels(), simulation, np.random.default_rng(0))


class CompiledEnvs:
    """An actor's batch of compiled environments."""

    def __init__(
        self,
        env: CompiledEnv,
        time_limit: int | None,
        lanes: Lanes,
        rng: np.random.Generator,
        heartbeat: Heartbeat,
    ) -> None:
        self._env, self._functions, self._rng = env, functions(env), rng
        heartbeat[TICKS] += 1  # from here on, a silence is the environment's
        states = np.tile(np.array(env.state, np.float64).ravel(), (len(lanes.live), 1))
        elapsed = np.zeros(len(states), np.int64)
        shared = np.frombuffer(heartbeat, np.int64)
        addresses = map(address_of, self._functions, _SIGNATURES.values())
        spaces = env.observation_space, env.action_space
        obs, actions = (isinstance(s, Box) and s.dtype.kind != "f" for s in spaces)
        self._simulation = _Simulation(
            states, elapsed, time_limit or 0, shared, elapsed[:1].copy(), obs, actions, *addresses
        )
        self._unroll = typed_once(_unroll)
        self.memory: tuple[Any, ...] = (states, elapsed, lanes.obs)
        for state, row in zip(states, lanes.obs, strict=True):
            _call(env, "start", state, rng)
            _call(env, "observe", state, row)
            row[:] = np.trunc(row) if obs else row

    def unroll(self, agent: Agent) -> None:
        """Fill the agent's rollout."""
        # Seeded from what a snapshot holds, they need no place in it.
        seed_compiled(int(agent.sampler.stream[0]) >> 32)
        try:
            self._unroll(*agent.for_kernels(), self._simulation, self._rng)
        except IndexError:
            name = Functions._fields[self._simulation.calling[0]]
            raise _out_of_bounds(self._env, name) from None

    def close(self) -> None:
        """There is nothing to release."""
