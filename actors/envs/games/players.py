"""Players that are no policy of ours: chance, and the user's own function."""

import inspect
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from ....core.errors import InputError, explained
from ....policy.spaces import Spaces, action_layout
from ....policy.spaces.actions import commands_of, to_actions
from ....policy.spaces.masks import MaskFormat, can_mask
from .tables import Turn


class Player(Protocol):
    """Acts for one agent, in one game."""

    def act(self, turn: Turn) -> Any:
        """Its move."""


class RandomPlayer:
    """Each legal move is as likely as any other."""

    def __init__(self, spaces: Spaces, rng: np.random.Generator) -> None:
        self._actions, self._layout, self._rng = spaces[1], action_layout(spaces[1]), rng
        self._format = MaskFormat(*spaces) if can_mask(spaces[1]) else None

    def act(self, turn: Turn) -> Any:
        layout, rng = self._layout, self._rng
        chances = 1 + rng.random(layout.flags)
        if self._format and turn.mask is not None:
            self._format.check((mask := self._format.flat(turn.mask))[None])
            chances *= mask
        choices = [part.argmax() for part in np.split(chances, layout.groups.cumsum())[:-1]]
        command = np.empty(len(layout.order))
        command[layout.order] = *choices, *rng.uniform(-1, 1, layout.stds)
        command = np.clip(layout.centre + layout.reach * command, layout.low, layout.high)
        return to_actions(self._actions, command[None])[0]


class RulePlayer:
    """A function of the observation. It also gets `mask` and `agent`, if it names them."""

    def __init__(self, rule: Callable[..., Any], spaces: Spaces) -> None:
        self._rule, self._actions, self._layout = rule, spaces[1], action_layout(spaces[1])
        self._format = MaskFormat(*spaces) if can_mask(spaces[1]) else None
        self._extras = {"mask", "agent"} & set(list(inspect.signature(rule).parameters)[1:])

    def act(self, turn: Turn) -> Any:
        name = getattr(self._rule, "__name__", "The opponent")
        try:
            action = self._rule(turn.obs, **{key: getattr(turn, key) for key in self._extras})
        except Exception as error:
            raise InputError(f"{name} failed as {turn.agent}: {explained(error)}") from error
        if not self._is_legal(action, turn.mask):  # the game might count that as our win
            raise InputError(f"{name} chose {action!r:.80} for {turn.agent}, which is not legal.")
        return action

    def _is_legal(self, action: Any, mask: Any) -> bool:
        layout = self._layout
        try:
            sampled = layout.actions_of(commands_of(self._actions, action))[0]
        except (InputError, LookupError, TypeError, ValueError):
            return False
        choices = sampled[: len(layout.groups)]
        if not ((choices >= 0) & (choices < layout.groups) & (choices % 1 == 0)).all():
            return False
        if not self._format or mask is None:
            return bool(np.isfinite(sampled).all())
        places = layout.groups.cumsum() - layout.groups + choices.astype(int)
        return bool(self._format.flat(mask)[places].all())
