"""Players that are not trained policies: random moves, and the user's own function."""

import contextlib
import copy
import inspect
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, Protocol, cast

import numpy as np

from ..core.arrays import Doubles
from ..core.errors import InputError, explained
from .spaces import UNBOUNDED, Spaces, action_layout
from .spaces.actions import action_leaves, commands_of, to_actions
from .spaces.masks import MaskFormat, can_mask
from .stored import StoredPolicies

Rule = Callable[..., Any] | Literal["random"]
AnyPolicy = StoredPolicies | Rule


class Player(Protocol):
    """Acts for one agent, in one episode."""

    def act(self, obs: Any, mask: Any, agent: Any) -> Any:
        """Choose a move. `mask` is None where there is none, and so is `agent` outside a game."""


class RandomPlayer:
    """Plays each legal move equally often, and samples an unbounded Box as Gymnasium does."""

    def __init__(self, spaces: Spaces, rng: np.random.Generator) -> None:
        self._actions, self._layout, self._rng = spaces[1], action_layout(spaces[1]), rng
        self._format = MaskFormat(*spaces) if can_mask(spaces[1]) else None
        is_whole = np.zeros(len(self._layout.order), bool)
        for leaf in action_leaves(self._actions):
            is_whole[leaf.columns] = leaf.is_box and np.dtype(leaf.space.dtype).kind != "f"
        # Whole numbers are rounded, so the first and the last need their half on the outside too.
        self._margin = is_whole / 2

    def act(self, obs: Any, mask: Any, agent: Any) -> Any:
        layout, rng = self._layout, self._rng
        chances = 1 + rng.random(layout.flags)
        if self._format and mask is not None:
            self._format.check((flags := self._format.flat(mask))[None])
            chances *= flags
        choices = [each.argmax() for each in np.split(chances, layout.groups.cumsum())[:-1]]
        command = self._draw_quantities() if layout.stds else np.empty(len(layout.order))
        places = layout.order[: len(choices)]
        command[places] = layout.low[places] + choices
        return to_actions(self._actions, command.clip(layout.low, layout.high)[None])[0]

    def _draw_quantities(self) -> Doubles:
        """Draw uniformly between two bounds, exponentially beyond one, or else normally."""
        low, high = self._layout.low - self._margin, self._layout.high + self._margin
        has_low, has_high, size = low > -UNBOUNDED, high < UNBOUNDED, len(low)
        low, high = np.where(has_low, low, 0), np.where(has_high, high, 0)
        tail = self._rng.exponential(size=size)
        return np.select(
            [has_low & has_high, has_low, has_high],
            [low + (high - low) * self._rng.random(size), low + tail, high - tail],
            self._rng.normal(size=size),
        )


def name_of(rule: Rule) -> str:
    """The name of a rule, for messages and reports."""
    if isinstance(rule, str):
        return rule
    name = getattr(getattr(rule, "func", rule), "__name__", type(rule).__name__)
    return "the rule" if name == "<lambda>" else name


def needs_mask(rule: AnyPolicy) -> bool:
    """Whether a policy or a rule cannot act without an action mask."""
    if isinstance(rule, StoredPolicies):
        return any(network.head.masked for network in rule.networks)
    mask = _extra_parameters(rule).get("mask") if callable(rule) else None
    return mask is not None and mask.default is mask.empty


def _extra_parameters(rule: Any) -> dict[str, inspect.Parameter]:
    """The parameters that a rule takes after the observation."""
    function, skipped = (rule.__call__, 2) if inspect.isclass(rule) else (rule, 1)
    try:
        return dict(list(inspect.signature(function).parameters.items())[skipped:])
    except (TypeError, ValueError):  # it is written in C
        return {}


def player_of(rule: Rule, spaces: Spaces, rng: np.random.Generator) -> Callable[[], Player]:
    """A function that gives the player of a new episode."""
    if not callable(rule):
        chance = RandomPlayer(spaces, rng)
        return lambda: chance
    return RulePlayer(rule, spaces).for_episode


class RulePlayer:
    """Plays by the user's function of the observation, which may also take `mask` and `agent`."""

    def __init__(self, rule: Callable[..., Any], spaces: Spaces) -> None:
        self._rule, self._actions, self._layout = rule, spaces[1], action_layout(spaces[1])
        self._format = MaskFormat(*spaces) if can_mask(spaces[1]) else None
        self._name, self._extras = name_of(rule), {"mask", "agent"} & _extra_parameters(rule).keys()

    def for_episode(self) -> "RulePlayer":
        """The player of a new episode. A rule that is a class gets a new instance for each."""
        if not inspect.isclass(self._rule):
            return self
        player = copy.copy(self)
        with self._reporting_errors(""):
            player._rule = cast(Any, self._rule)()
        return player

    def act(self, obs: Any, mask: Any, agent: Any) -> Any:
        extras, seat = {"mask": mask, "agent": agent}, "" if agent is None else f" as {agent}"
        with self._reporting_errors(seat):
            action = self._rule(obs, **{name: extras[name] for name in self._extras})
        if not self._is_legal(action, mask):  # a game might count that as our win
            is_in_space = self._is_legal(action, None)
            why = "its mask forbids" if is_in_space else f"is not in {self._actions}"
            raise InputError(
                f"{self._name} chose {action!r:.80}{seat}, which {why}, and so is not legal."
            )
        return action

    @contextlib.contextmanager
    def _reporting_errors(self, seat: str) -> Iterator[None]:
        """Turn an exception in the user's rule into an `InputError` that names its line."""
        try:
            yield
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            own = next((frame for frame in frames if frame.filename != __file__), None)
            line = f", in line {own.lineno} of {Path(own.filename).name}" if own else ""
            raise InputError(f"{self._name} failed{seat}{line}: {explained(error)}") from error

    def _is_legal(self, action: Any, mask: Any) -> bool:
        """Whether an action is finite, and its choices exist and are allowed by any mask."""
        layout = self._layout
        try:
            command = commands_of(self._actions, action)
            if command.shape[1] != len(layout.order):
                return False
            sampled = layout.actions_of(command)[0]
        except (InputError, LookupError, TypeError, ValueError):
            return False
        choices = sampled[: len(layout.groups)]
        if not ((choices >= 0) & (choices < layout.groups) & (choices % 1 == 0)).all():
            return False
        if not np.isfinite(command).all():
            return False
        places = layout.first_flags + choices.astype(int)
        return not self._format or mask is None or bool(self._format.flat(mask)[places].all())
