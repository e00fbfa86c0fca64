"""The parts of Gymnasium that cannot be translated as they stand."""

from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation, PassiveEnvChecker

from ..machine.values import Value, const
from ..operations.registry import idiom, primitive


def _dispatching(generic: Any) -> Any:
    """A function that stands for one of `functools.singledispatch`."""

    @primitive()
    def implementation(space: Value) -> Value:
        return const(generic.dispatch(space.cls))

    return lambda space, *arguments: implementation(space)(space, *arguments)


STAND_INS = [(generic, _dispatching(generic)) for generic in (spaces.flatten, spaces.unflatten)]


@idiom(PassiveEnvChecker.step)
def _step(checker: Any, action: Any) -> Any:
    """The checker looks only at the first step and reset, which Python has taken."""
    return checker.env.step(action)


@idiom(PassiveEnvChecker.reset)
def _reset(checker: Any, *, seed: Any = None, options: Any = None) -> Any:
    return checker.env.reset(seed=seed, options=options)


@idiom(spaces.Box.contains)
def _box_contains(space: Any, x: Any) -> bool:
    x = x if isinstance(x, np.ndarray) else np.asarray(x, space.dtype)
    is_alike = np.can_cast(x.dtype, space.dtype) and x.shape == space.shape
    return bool(is_alike and np.all(x >= space.low) and np.all(x <= space.high))


def _stacked(space: Any, frames: Any) -> Any:
    """Some observations of a space as one, with a first axis for them in each leaf."""
    if isinstance(space, spaces.Dict):
        return {
            key: _stacked(x, [frame[key] for frame in frames]) for key, x in space.spaces.items()
        }
    if isinstance(space, spaces.Tuple):
        members = enumerate(space.spaces)
        return tuple(_stacked(x, [frame[at] for frame in frames]) for at, x in members)
    return np.array(frames, space.dtype)


@idiom(FrameStackObservation.step)
def _step_stack(stack: Any, action: Any) -> Any:
    result = stack.env.step(action)
    stack.obs_queue.append(result[0])
    return _stacked(stack.env.observation_space, stack.obs_queue), *result[1:]


@idiom(FrameStackObservation.reset)
def _reset_stack(stack: Any, *, seed: Any = None, options: Any = None) -> Any:
    obs, info = stack.env.reset(seed=seed, options=options)
    if stack.padding_type == "reset":
        stack.padding_value = obs
    stack.obs_queue.extend([stack.padding_value] * (stack.stack_size - 1) + [obs])
    return _stacked(stack.env.observation_space, stack.obs_queue), info
