"""The parts of Gymnasium that cannot be translated as they stand."""

from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import PassiveEnvChecker

from ..operations.registry import idiom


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
