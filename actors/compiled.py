"""Environments written as numba functions, and a whole rollout of them without the GIL."""

import functools
from typing import Any, NamedTuple

import gymnasium
import numba
import numpy as np
from numba import types

from ..policy.arrays import Doubles, Floats, Ints
from ..policy.errors import InputError
from ..policy.intrinsics import address_of, caller, nanoseconds
from ..policy.jit import counted_kernel, inner_kernel
from ..replay.trajectory import CUT, GOES_ON, TERMINATED
from .pulse import STOP, TICKS, Pulse
from .tape import (
    ENVIRONMENT_NS,
    INFERENCE_NS,
    Agent,
    Lanes,
    Tape,
    TorchAgent,
    act,
    record,
    specimens,
)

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
        functions(self).start(self.state, self.np_random)
        return self._observation(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Gymnasium's `step`, through `advance`."""
        command = np.array(action, np.float64).ravel()
        reward, terminated = functions(self).advance(self.state, command, self.np_random)
        return self._observation(), reward, terminated, False, {}

    def _observation(self) -> Any:
        obs = np.zeros(self.observation_space.shape or (), np.float32)
        functions(self).observe(self.state, obs.reshape(-1))
        return obs.astype(self.observation_space.dtype)


class Functions(NamedTuple):
    """An environment's three functions, compiled."""

    start: Any
    advance: Any
    observe: Any


def functions(env: CompiledEnv) -> Functions:
    """Compile an environment's functions, once for each."""
    return Functions(*(_compile(name, getattr(env, name)) for name in Functions._fields))


@functools.lru_cache(maxsize=256)
def _compile(name: str, function: Any) -> Any:
    if function is getattr(CompiledEnv, name) or hasattr(function, "__self__"):
        raise InputError(f"A CompiledEnv must define `{name}` as a static method.")
    if function.__module__.startswith(f"{__package__}."):
        function.compile(_SIGNATURES[name])  # built in: already a kernel, with a cache
        return function
    try:
        # Bounds are checked, because a wrong index would otherwise corrupt the whole process.
        jit = numba.njit(_SIGNATURES[name], nogil=True, boundscheck=True)
        return jit(getattr(function, "py_func", function))
    except (numba.NumbaError, TypeError) as error:
        raise InputError(f"numba cannot compile {function.__qualname__}: {error}") from None


class _Worlds(NamedTuple):
    states: Doubles  # [lane, state]
    elapsed: Ints  # steps of each lane's episode
    time_limit: int  # 0 for none
    pulse: Ints
    start: int  # the addresses of the three functions
    advance: int
    observe: int


_start, _advance, _observe = map(caller, _SIGNATURES.values())


@inner_kernel
def _step(worlds: _Worlds, lanes: Lanes, n: int, rng: np.random.Generator) -> None:
    # The physics has a loop of its own, in which the processor overlaps one lane with the next.
    for i in range(n):
        lane = lanes.live[i]
        arguments = (worlds.states[lane], lanes.commands[i], rng)
        lanes.rewards[lane], terminated = _advance(worlds.advance, arguments)
        lanes.ends[lane] = TERMINATED if terminated else GOES_ON
        worlds.pulse[TICKS] += 1
    for lane in lanes.live[:n]:
        state = worlds.states[lane]
        worlds.elapsed[lane] += 1
        if lanes.ends[lane] == GOES_ON and worlds.elapsed[lane] == worlds.time_limit:
            lanes.ends[lane] = CUT
        if lanes.ends[lane] != GOES_ON:
            _observe(worlds.observe, (state, lanes.final_obs[lane]))
            _start(worlds.start, (state, rng))
            worlds.elapsed[lane] = 0
        _observe(worlds.observe, (state, lanes.obs[lane]))


@counted_kernel
def _unroll(
    agent: Agent, tape: Tape, lanes: Lanes, worlds: _Worlds, rng: np.random.Generator
) -> None:
    n = len(lanes.live)
    while n > 0 and not worlds.pulse[STOP]:
        began = nanoseconds()
        act(agent, tape, lanes, n)
        acted = nanoseconds()
        _step(worlds, lanes, n, rng)
        tape.counts[ENVIRONMENT_NS] += nanoseconds() - acted
        tape.counts[INFERENCE_NS] += acted - began
        n = record(tape, lanes, n)


def load_unroll_kernel() -> None:
    """Compile the rollout or load it from the cache, by running one that is stopped already."""
    stopped = np.ones(2, np.int64)
    worlds = _Worlds(np.zeros((1, 1)), np.zeros(1, np.int64), 0, stopped, 0, 0, 0)
    _unroll(*specimens(), worlds, np.random.default_rng(0))


class CompiledEnvs:
    """An actor's batch of compiled environments."""

    def __init__(
        self,
        env: CompiledEnv,
        time_limit: int | None,
        lanes: Lanes,
        rng: np.random.Generator,
        pulse: Pulse,
    ) -> None:
        self._functions, self._lanes, self._rng = functions(env), lanes, rng
        states = np.tile(np.array(env.state, np.float64).ravel(), (len(lanes.live), 1))
        elapsed = np.zeros(len(states), np.int64)
        shared = np.frombuffer(pulse, np.int64)
        addresses = map(address_of, self._functions, _SIGNATURES.values())
        self._worlds = _Worlds(states, elapsed, time_limit or 0, shared, *addresses)
        self.memory: tuple[Any, ...] = (states, elapsed, lanes.obs)
        for state, obs in zip(states, lanes.obs, strict=True):
            self._functions.start(state, rng)
            self._functions.observe(state, obs)

    def unroll(self, agent: Agent | TorchAgent, tape: Tape) -> None:
        """Fill the tape."""
        assert isinstance(agent, Agent)
        _unroll(agent, tape, self._lanes, self._worlds, self._rng)

    def close(self) -> None:
        """There is nothing to release."""
