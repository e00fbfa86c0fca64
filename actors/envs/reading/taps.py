"""Intercepts observations between an environment's layers, where Gymnasium would spoil them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import DelayObservation, FrameStackObservation

from ....core.errors import InputError
from ....policy.spaces import LARGE, Space, leaves_of
from ....policy.spaces.reading import copier
from ..factory import is_stock, layers

_WATCHED_STEPS = 256
_REPLACED = "step", "reset", "__getstate__"


class _OriginalState:
    """Stands in for an environment's `__getstate__`, so that a copy has its original methods."""

    def __init__(self, env: Any) -> None:
        self._get_state = env.__getstate__
        self.originals = {name: value for name, value in vars(env).items() if name in _REPLACED}

    def __call__(self) -> Any:
        if not isinstance(state := self._get_state(), dict):
            return state
        return {name: x for name, x in state.items() if name not in _REPLACED} | self.originals


def intercept(env: Any, **methods: Callable[..., Any]) -> None:
    """Replace an environment's `step` or `reset`, in a way that its copies do not inherit."""
    if "__getstate__" not in vars(env):
        env.__getstate__ = _OriginalState(env)
    vars(env).update(methods)


def stop_intercepting(env: Any) -> None:
    """Undo `intercept` in all layers, whose cycles would keep a closed simulator in memory."""
    for layer in (*layers(env), getattr(env, "unwrapped", env)):
        if isinstance(state := getattr(layer, "__getstate__", None), _OriginalState):
            for name in _REPLACED:
                vars(layer).pop(name, None)
            vars(layer).update(state.originals)
        for inner in layer.envs if isinstance(layer, SyncVectorEnv) else ():
            stop_intercepting(inner)


class _Tap:
    """Passes each observation of an environment through functions, without being a wrapper."""

    def __init__(self, env: Any, change: Callable[[Any], Any]) -> None:
        self._env, self._step, self._reset = env, env.step, env.reset
        self.changes: tuple[Callable[[Any], Any], ...] = (change,)
        self._earlier = {name: x for name, x in vars(env).items() if name in ("step", "reset")}
        intercept(env, step=self.step, reset=self.reset)

    def remove(self, change: Callable[[Any], Any]) -> None:
        """Stop applying a function. With none left, the environment has its own methods again."""
        self.changes = tuple(x for x in self.changes if x != change)
        if not self.changes:
            del self._env.step, self._env.reset
            vars(self._env).update(self._earlier)

    def step(self, *args: Any, **kwargs: Any) -> Any:
        return self._changed(self._step(*args, **kwargs))

    def reset(self, *args: Any, **kwargs: Any) -> Any:
        return self._changed(self._reset(*args, **kwargs))

    def _changed(self, result: Any) -> Any:
        if not isinstance(result, tuple):  # the caller will refuse it
            return result
        obs, *rest = result
        for change in self.changes:
            obs = change(obs)
        return obs, *rest


def _kept_layers(env: Any) -> list[Any]:
    """The layers whose observations a wrapper or a vector keeps beyond a step, inner first."""
    core = getattr(env, "unwrapped", env)
    if isinstance(core, SyncVectorEnv):
        return [layer for one in core.envs for layer in (*_kept_layers(one), one)]
    keepers = DelayObservation | FrameStackObservation
    return [wrapper.env for wrapper in reversed(layers(env)) if isinstance(wrapper, keepers)]


def copy_what_is_kept(env: Any) -> None:
    """Copy each observation that a wrapper keeps, since an environment may write over it."""
    for layer in _kept_layers(env):
        if not all(map(is_stock, (*layers(layer), layer.unwrapped))):
            _Tap(layer, copier(layer.observation_space))


def watch_precision(env: Any, space: Space, wide: bool) -> "Ranges":
    """Refuse values whose changes would be rounded away. `wide` ones end up as float64."""
    layer = next(iter(_kept_layers(env)), None)
    watched = Ranges(space if layer is None else layer.observation_space, wide, layer is not None)
    if isinstance(tap := getattr(getattr(layer, "step", None), "__self__", None), _Tap):
        tap.changes = (watched.see, *tap.changes)  # before the copy, which narrows
    else:
        tap = _Tap(env if layer is None else layer, watched.see)
    watched.when_done = lambda: tap.remove(watched.see)
    return watched


class Ranges:
    """Tracks each entry's range over the first steps, and refuses one that rounding hides."""

    def __init__(self, space: Space, wide: bool, cast: bool) -> None:
        self._parts = [part for part in leaves_of(space) if isinstance(part.space, spaces.Box)]
        self._wide, self._cast, self._seen = wide, cast, 0
        self._ranges: dict[int, tuple[Any, Any]] = {}
        self.is_done = False
        self.when_done: Callable[[], None] = lambda: None

    def see(self, obs: Any) -> Any:
        """Take in an observation, and pass it on."""
        self._seen += 1
        for number, part in enumerate(self._parts):
            value = np.array(part.of(obs)).ravel()
            low, high = self._ranges.get(number, (value, value))
            if value.dtype.kind in "iuf" and value.itemsize > 2 and len(value) == len(low):
                self._ranges[number] = np.minimum(low, value), np.maximum(high, value)
        # An entry that has once been small cannot both be large and hardly vary.
        sizes = (np.minimum(abs(low), abs(high)) for low, high in self._ranges.values())
        if self._seen == _WATCHED_STEPS or not any((size > LARGE / 2).any() for size in sizes):
            self.is_done = True
            self.when_done()
            self._check()
        return obs

    def _check(self) -> None:
        for number, (low, high) in self._ranges.items():
            part, size, span = self._parts[number], abs(high.astype(float)), high - low
            narrowed = self._cast and part.space.dtype == np.float32
            dtype = np.float32 if narrowed or not self._wide else np.float64
            noise = 1e-13 * size if high.dtype.kind == "f" else 0
            lost = (size > LARGE) & (span > noise) & (span < 4 * np.finfo(dtype).eps * size)
            if high.dtype != dtype and lost.any():
                entry = int(lost.argmax())
                remedy = "Subtract an offset in the environment"
                if dtype is np.float32:
                    remedy += ", or declare it as a Box of float64 with bounds that hold it"
                raise InputError(
                    f"Entry {entry} of the {part.name} varies from {low[entry]} to {high[entry]}, "
                    f"which {dtype.__name__} cannot tell apart. {remedy}."
                )
