"""Gymnasium spaces as the network sees them: flat observations and actions."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from ...core.arrays import Doubles, Flags, Ints
from ...core.errors import InputError
from .digits import InDigits, orders_in, recast

Space = spaces.Space[Any]
Spaces = tuple[Space, Space]  # of observations, and of actions
# float32 holds every whole number up to this, and no dense layer should be wider.
MAX_WIDTH = 2**24
# From here on, float32 is coarser than a hundredth.
LARGE = 2**16
# A bound beyond this, such as float32's largest number, means "none".
UNBOUNDED = 1e15


class Leaf(NamedTuple):
    """An innermost member of nested Dict and Tuple spaces. Any other space is its own only leaf."""

    path: tuple[Any, ...]  # the keys and indices that lead to it
    space: Space

    @property
    def name(self) -> str:
        """The leaf's name in messages, such as observation['goal']."""
        return "observation" + "".join(f"[{key!r}]" for key in self.path)

    @property
    def key(self) -> str:
        """The leaf's name in metrics, in ONNX and for a user's model, such as arm/angle."""
        return "/".join(map(str, self.path))

    def of(self, obs: Any) -> Any:
        """The leaf's value in an observation."""
        try:
            for key in self.path:
                obs = obs[key]
        except (LookupError, TypeError):
            raise InputError(
                f"An observation lacks the key {key!r}, where its space has {self.space}: "
                f"{_describe(obs)}"
            ) from None
        return obs

    def misfit(self, value: Any, remedy: str = "Correct the one or the other.") -> InputError:
        """The error for a value that is not in the leaf's space."""
        return InputError(
            f"The {self.name} is {_describe(value)}, but its space is {self.space}. {remedy}"
        )


def _describe(value: Any) -> str:
    """A value for a message. A large array is summarised, since its first pixels say nothing."""
    if isinstance(value, np.ndarray) and value.size > 20 and value.dtype.kind in "biuf":
        return f"{value.dtype} of shape {value.shape}, from {value.min()} to {value.max()}"
    if isinstance(value, dict):
        return f"a dict with the keys {list(value)!s:.200}"
    return f"{value!r:.200}"


def leaves_of(space: Space, path: tuple[Any, ...] = ()) -> Iterator[Leaf]:
    """The leaves of a space, in the order in which they are flattened."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, member in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from leaves_of(member, (*path, key))
    else:
        yield Leaf(path, space)


def nest(space: Space, values: Iterator[Any]) -> Any:
    """Take one of the `values` for each leaf, and arrange them in the space's dicts and tuples."""
    if isinstance(space, spaces.Dict):
        return {key: nest(member, values) for key, member in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(nest(member, values) for member in space)
    return next(values)


def width_of(leaf: Space) -> int:
    """The number of inputs that a leaf of an observation takes."""
    return len(orders_in(leaf)) if isinstance(leaf, InDigits) else int(spaces.flatdim(leaf))


def observation_size(space: Space) -> int:
    """The length of a flattened observation. Refuses a space that has none."""
    known = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary, spaces.Text)
    for _, leaf in leaves_of(space):
        if isinstance(leaf, spaces.OneOf):
            for option in leaf.spaces:
                observation_size(option)
        elif type(leaf).__name__ == "MissionSpace":
            raise InputError(
                "MiniGrid's observations hold a mission in words. Keep the grid alone with "
                "--wrapper minigrid.wrappers:ImgObsWrapper, or encode it all with "
                "FlatObsWrapper, or drop the mission with "
                "--wrapper \"FilterObservation(['image', 'direction'])\"."
            )
        elif not isinstance(leaf, known):
            raise InputError(
                f"The observation space {type(leaf).__name__} is not supported: it does not "
                "flatten to a vector of fixed length. Pad it into a Box with "
                "gymnasium.wrappers.TransformObservation."
            )
    size = sum(width_of(leaf.space) for leaf in leaves_of(space))
    if not 0 < size <= MAX_WIDTH:
        raise InputError(
            f"The observation space {space} flattens to {size:,} numbers; "
            f"it must have 1 to {MAX_WIDTH:,}. A Discrete takes one for each of its values, so "
            "declare a quantity as a Box."
        )
    return size


def quantity_flags(space: Space) -> Flags:
    """Flag the flattened entries that are worth normalising: all but one-hot and binary ones."""
    one_hot = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
    flags = [
        orders_in(x)
        if isinstance(x, InDigits)
        else np.full(width_of(x), not isinstance(x, one_hot))
        for _, x in leaves_of(space)
    ]
    return np.concatenate(flags)


def may_be_large(space: Space) -> bool:
    """Whether some Box in the space allows values with more digits than float32 holds."""
    boxes = (leaf for _, leaf in leaves_of(space) if isinstance(leaf, spaces.Box))
    return any(
        not np.can_cast(box.dtype, np.float32)
        and (box.high.max() > LARGE or box.low.min() < -LARGE)
        for box in boxes
        if box.low.size
    )


class ActionLayout(NamedTuple):
    """How a sampled action becomes the environment's: `clip(centre + reach * a, low, high)`.

    A sampled action has its choices first, and then its quantities. A command has its numbers in
    the order of the space, as do `centre`, `reach`, `low` and `high`.
    """

    groups: Ints  # options in each categorical choice
    order: Ints  # for each number of a sampled action, its place in the command
    centre: Doubles
    reach: Doubles
    low: Doubles
    high: Doubles

    @property
    def flags(self) -> int:
        """The number of logits of all choices, which is also the length of a mask."""
        return int(self.groups.sum())

    @property
    def first_flags(self) -> Ints:
        """Where each choice starts among the logits, and in a mask."""
        return np.cumsum(self.groups) - self.groups

    @property
    def stds(self) -> int:
        """The number of quantities, for each of which the policy learns a standard deviation."""
        return len(self.centre) - len(self.groups)

    @property
    def heads(self) -> int:
        """The number of network outputs that the policy needs."""
        return self.flags + self.stds

    def actions_of(self, commands: Doubles) -> Doubles:
        """The sampled actions that give these commands, a row each."""
        actions: Doubles = (commands - self.centre) / np.where(self.reach, self.reach, 1)
        return actions[:, self.order]


def action_layout(space: Space) -> ActionLayout:
    """Lay out an action space. Refuses one that has no distribution here."""
    tables = (_action_columns(leaf.space) for leaf in leaves_of(space))
    options, centre, reach, low, high = np.hstack([np.zeros((5, 0)), *tables])
    groups, order = options[options > 0].astype(np.int64), np.argsort(options == 0, kind="stable")
    layout = ActionLayout(groups, order, centre, reach, low, high)
    if not 0 < layout.heads <= MAX_WIDTH:
        raise InputError(
            f"The action space {space} needs {layout.heads:,} network outputs; "
            f"it must need 1 to {MAX_WIDTH:,}."
        )
    return layout


def _action_columns(leaf: Space) -> Doubles:
    """A column for each number of a leaf: its options (0 in a Box), centre, reach, low, high."""
    if isinstance(leaf, spaces.Box):
        low, high = (np.ravel(bound).astype(np.float64) for bound in (leaf.low, leaf.high))
        # The policy's [-1, 1] spans the bounds.
        bounded = (low > -UNBOUNDED) & (high < UNBOUNDED)
        with np.errstate(invalid="ignore", over="ignore"):
            centre = np.where(bounded, (low + high) / 2, np.clip(0, low, high))
            reach = np.where(bounded, (high - low) / 2, 1.0)
        return np.array([np.zeros_like(low), centre, reach, low, high])
    if isinstance(leaf, spaces.Discrete):
        options, start = np.ravel(leaf.n), np.ravel(leaf.start)
    elif isinstance(leaf, spaces.MultiDiscrete):
        options, start = np.ravel(leaf.nvec), np.ravel(leaf.start)
    elif isinstance(leaf, spaces.MultiBinary):
        options, start = np.full(spaces.flatdim(leaf), 2), np.zeros(spaces.flatdim(leaf))
    else:
        raise InputError(
            f"The action space {type(leaf).__name__} is not supported. Use Discrete, "
            "MultiDiscrete, MultiBinary, Box, or a Dict or Tuple of those, converting with "
            "gymnasium.wrappers.TransformAction if need be."
        )
    low = start.astype(np.float64)
    return np.array([options, low, np.ones_like(low), low, low + options - 1])


def is_nested(space: Space) -> bool:
    """Whether the space is a Dict or a Tuple."""
    return isinstance(space, spaces.Dict | spaces.Tuple)


def _outline(space: Space) -> Any:
    """The structure of a space without its bounds and dtypes, for comparing two spaces."""
    if isinstance(space, spaces.Dict):
        return [(key, _outline(member)) for key, member in space.items()]
    if isinstance(space, spaces.Tuple):
        return tuple(map(_outline, space))
    if isinstance(space, spaces.Box):
        return [side for side in space.shape if side != 1]
    if isinstance(space, spaces.Text):
        return space.max_length, space.character_list
    return spaces.flatdim(space)


def in_order_of(known: Space, given: Space) -> Space:
    """Have `given` read as `known` is: its Dicts' keys, its Texts' characters, any digits."""
    match known, given:
        case spaces.Dict(), spaces.Dict() if set(known.keys()) == set(given.keys()):
            return spaces.Dict([(key, in_order_of(known[key], given[key])) for key in known])
        case spaces.Tuple(), spaces.Tuple() if len(known) == len(given):
            return spaces.Tuple(map(in_order_of, known, given))
        case _, spaces.Discrete() | spaces.MultiDiscrete():
            wanted = isinstance(known, InDigits)
            return given if wanted == isinstance(given, InDigits) else recast(given, wanted)
        case spaces.Text(), spaces.Text() if known.character_set == given.character_set:
            charset = "".join(known.character_list)
            return spaces.Text(given.max_length, min_length=given.min_length, charset=charset)
    return given


def check_alike(name: str, given: Spaces, source: str, known: Spaces) -> None:
    """Refuse the spaces `given` by `name` if they differ from those `known` from `source`."""
    if _outline(in_order_of(known[0], given[0])) != _outline(known[0]):
        which, why = 0, "observes"
    elif not _act_alike(in_order_of(known[1], given[1]), known[1]):
        which, why = 1, "acts in"
    else:
        return
    raise InputError(
        f"{name} has other spaces than {source}: it {why} {given[which]}, not {known[which]}."
    )


def _act_alike(one: Space, other: Space) -> bool:
    """Whether the same sampled action means the same in two action spaces."""
    if (is_nested(one) or is_nested(other)) and _outline(one) != _outline(other):
        return False
    return all(map(np.array_equal, action_layout(one), action_layout(other)))
