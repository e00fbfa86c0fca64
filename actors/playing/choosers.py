"""What chooses the actions of played episodes: a policy for all lanes at once, or a rule."""

import abc
from collections.abc import Callable, Sequence

import numpy as np

from ...core.arrays import Doubles
from ...policy.inference import Inference
from ...policy.rules import Player
from ...policy.spaces import action_layout, observation_size
from ...policy.spaces.actions import commands_of
from ...policy.spaces.packing import Piece
from ...policy.stored import StoredPolicy
from ...replay.columns import Sizes, sizes_of
from ..acting.lanes import Lanes
from ..envs.gym.batch import GymEnvs
from ..envs.task import Task


class Chooser(abc.ABC):
    """Chooses commands from the observations in `lanes`, which it makes for the environments."""

    pieces: tuple[Piece, ...] = ()
    in_turn = False  # it wants one episode after another

    def __init__(self, task: Task, sizes: Sizes, count: int) -> None:
        flags = action_layout(task.action_space).flags if task.masked else 0
        self.lanes = Lanes.empty(count, sizes._replace(flags=flags), task.figures)

    @abc.abstractmethod
    def commands(
        self, envs: GymEnvs, moving: list[int], numbers: Sequence[int], lengths: Sequence[int]
    ) -> Doubles:
        """A command for each `moving` lane, given the number and length of each lane's episode."""


class PolicyChooser(Chooser):
    """Chooses a policy's likeliest actions, or draws them with `sampler`."""

    def __init__(
        self, task: Task, policy: StoredPolicy, count: int, sampler: np.random.Generator | None
    ) -> None:
        super().__init__(task, sizes_of(policy.network, task.action_space, task.wide), count)
        self._inference, self._sampler = Inference(policy), sampler
        self.pieces = policy.network.pieces
        self._states = np.zeros((count, policy.network.state_size), np.float32)
        # It may compile, which is no part of the environment's time.
        outputs = self._inference.outputs(self.lanes.obs, self._states.copy())
        self._inference.commands(outputs, self.lanes.masks, None)

    def commands(
        self, envs: GymEnvs, moving: list[int], numbers: Sequence[int], lengths: Sequence[int]
    ) -> Doubles:
        if self._states.size:  # a step that a vector spends on a reset is no part of an episode
            self._states[np.equal(lengths, 0)] = 0
        chosen = slice(None) if len(moving) == len(lengths) else moving
        outputs = self._inference.outputs(self.lanes.obs[chosen], own := self._states[chosen])
        self._states[chosen] = own
        return self._inference.commands(outputs, self.lanes.masks[chosen], self._sampler)


class RuleChooser(Chooser):
    """Asks each episode's player, and shows it the observations as the environment gave them."""

    in_turn = True  # the rule may remember the step before

    def __init__(self, task: Task, new_player: Callable[[int], Player], count: int) -> None:
        parts = len(action_layout(task.action_space).centre)
        super().__init__(task, Sizes(observation_size(task.observation_space), parts, float), count)
        self._task, self._new_player = task, new_player
        self._players: dict[int, Player] = {}

    def commands(
        self, envs: GymEnvs, moving: list[int], numbers: Sequence[int], lengths: Sequence[int]
    ) -> Doubles:
        observations, commands = envs.observations(), []
        for lane in moving:
            if not lengths[lane]:
                self._players[lane] = self._new_player(numbers[lane])
            mask = self.lanes.masks[lane].astype(np.int8) if self._task.masked else None
            action = self._players[lane].act(observations[lane], mask, None)
            commands.append(commands_of(self._task.action_space, action))
        return np.concatenate(commands)
