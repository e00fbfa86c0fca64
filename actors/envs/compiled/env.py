"""Environments written as numba functions."""

import functools
import inspect
from typing import Any

import gymnasium
import numba
import numpy as np
from numba import types

from ....core.arrays import Bytes, Doubles, Floats
from ....core.errors import InputError, RunError
from ....kernels.jit import Kernel, compile_users
from ....policy.spaces import action_layout
from ....policy.spaces.actions import commands_of
from ....policy.spaces.masks import KEY

_VECTOR, _RNG = types.float64[::1], types.npy_rng
SIGNATURES = {
    "start": types.void(_VECTOR, _RNG),
    "advance": types.Tuple((types.float64, types.boolean))(_VECTOR, _VECTOR, _RNG),
    "observe": types.void(_VECTOR, types.float32[::1]),
    "action_mask": types.void(_VECTOR, types.uint8[::1]),
}


START, ADVANCE, OBSERVE, MASK = range(len(SIGNATURES))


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

    @staticmethod
    def action_mask(state: Doubles, mask: Bytes) -> None:
        """Optional. Clear the entries of `mask`, which come set, of actions that are illegal."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """Gymnasium's `reset`, through `start`."""
        super().reset(seed=seed)
        self.state = np.array(self.state, np.float64)  # a class attribute would be shared
        call_compiled(self, "start", self.state, self.np_random)
        return self._observation(), self._mask_info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Gymnasium's `step`, through `advance`."""
        command = commands_of(self.action_space, action)[0]
        reward, terminated = call_compiled(self, "advance", self.state, command, self.np_random)
        return self._observation(), reward, terminated, False, self._mask_info()

    def _mask_info(self) -> dict[str, Any]:
        if not gives_masks(self):
            return {}
        mask = np.ones(action_layout(self.action_space).flags, np.uint8)
        call_compiled(self, "action_mask", self.state, mask)
        return {KEY: (mask > 0).astype(np.int8)}

    def _observation(self) -> Any:
        obs = np.zeros(self.observation_space.shape or (), np.float32)
        call_compiled(self, "observe", self.state, obs.reshape(-1))
        return obs.astype(self.observation_space.dtype)


def gives_masks(env: CompiledEnv) -> bool:
    """Whether an environment has an `action_mask` of its own, as a static method."""
    found = inspect.getattr_static(env, "action_mask")
    return isinstance(found, staticmethod) and found is not vars(CompiledEnv)["action_mask"]


def functions(env: CompiledEnv) -> dict[str, Any]:
    """An environment's compiled functions, by name. Each is compiled only once."""
    names = list(SIGNATURES)[: MASK + gives_masks(env)]
    return {name: _compile(name, getattr(env, name)) for name in names}


def load_built_in(env: Any) -> None:
    """Compile the functions of a built-in environment, or load them from the cache."""
    for name, signature in SIGNATURES.items():
        if isinstance(function := getattr(env, name), Kernel):
            function.load(signature)


def call_compiled(env: CompiledEnv, name: str, *arguments: Any) -> Any:
    try:
        return _compile(name, getattr(env, name))(*arguments)
    except IndexError:
        raise out_of_bounds(env, name) from None


def out_of_bounds(env: CompiledEnv, name: str) -> RunError:
    return RunError(
        f"IndexError in {type(env).__name__}.{name}: an index is out of bounds. Check its indices "
        f"against the sizes of `state` ({np.size(env.state)}), the action and the observation."
    )


@functools.lru_cache(maxsize=256)
def _compile(name: str, function: Any) -> Any:
    if function is getattr(CompiledEnv, name) or hasattr(function, "__self__"):
        raise InputError(f"A CompiledEnv must define `{name}` as a static method.")
    if isinstance(function, Kernel):  # built in
        function.entry.compile(SIGNATURES[name])
        return function.entry
    try:
        # Bounds are checked, because a wrong index would otherwise corrupt the whole process.
        plain = getattr(function, "py_func", function)
        return compile_users(plain, SIGNATURES[name], nogil=True, boundscheck=True)
    except (numba.NumbaError, TypeError) as error:
        raise InputError(f"numba cannot compile {function.__qualname__}: {error}") from None
