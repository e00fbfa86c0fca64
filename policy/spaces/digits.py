"""A short code for a choice among very many values, in place of one input for each.

The code is the value's digits, each one-hot, which tell all values apart. The value itself follows,
and gives their order. A space's class says that it is read this way, and a policy stores that.
"""

import math
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

MOST_ONE_HOT = 1024
_MOST_BASE = 32


class DiscreteInDigits(spaces.Discrete[Any]):
    """A Discrete that a network reads as digits."""


class MultiDiscreteInDigits(spaces.MultiDiscrete):
    """A MultiDiscrete whose large entries a network reads as digits."""


InDigits = DiscreteInDigits | MultiDiscreteInDigits


def sizes_of_choices(space: Any) -> list[int]:
    """The number of values of each entry of a Discrete or a MultiDiscrete."""
    return [*map(int, np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec))]


def recast(space: Any, in_digits: bool) -> Any:
    """A Discrete or a MultiDiscrete, as the class that is read in digits or as the plain one."""
    if isinstance(space, spaces.Discrete):
        kind = DiscreteInDigits if in_digits else spaces.Discrete
        return kind(space.n, start=space.start, dtype=space.dtype)
    several = MultiDiscreteInDigits if in_digits else spaces.MultiDiscrete
    return several(space.nvec, dtype=space.dtype, start=space.start)


def with_digits(space: Any) -> Any:
    """An observation space whose large choices are read in digits."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, with_digits(member)) for key, member in space.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(map(with_digits, space))
    is_choice = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    is_large = is_choice and max(sizes_of_choices(space)) > MOST_ONE_HOT
    return recast(space, in_digits=True) if is_large else space


def digits_of(values: int) -> tuple[int, int]:
    """The base and the number of digits for so many values. One digit is plain one-hot."""
    if values <= MOST_ONE_HOT:
        return values, 1
    count = math.ceil(math.log(values, _MOST_BASE))
    return next(base for base in range(2, 2 * _MOST_BASE) if base**count >= values), count


def orders_in(space: InDigits) -> NDArray[np.bool_]:
    """A flag for each number of a space's code, which is set where that is a value itself."""
    codes = map(digits_of, sizes_of_choices(space))
    return np.array([x for base, n in codes for x in [False] * (base * n) + [True] * (n > 1)])
