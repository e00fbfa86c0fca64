"""Keeps what an environment was given and what it returned, for a dataset or a replay."""

import copy
from typing import Any

import gymnasium
import numpy as np

from ...policy.spaces import action_layout
from ...policy.spaces.reading import copier
from ...replay.trajectory import Episode
from ..envs.reading.masks import MaskReader, ask_mask


class Transcript(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Adds each episode to a list, as the environment gave it."""

    def __init__(self, env: Any, episodes: list[Episode], masked: bool = False) -> None:
        super().__init__(env)
        self._episodes, self._copy = episodes, copier(env.observation_space)
        self._mask = np.ones((1, action_layout(env.action_space).flags), np.uint8)
        spaces = env.observation_space, env.action_space
        self._masks = MaskReader(spaces, self._mask) if masked else None

    def reset(self, **arguments: Any) -> Any:
        obs, info = self.env.reset(**arguments)
        self._episodes.append(Episode(arguments.get("seed"), [], [], []))
        if self._masks:
            self._masks.find(info, lambda: self.has_wrapper_attr("action_masks"))
        self._note(obs, info, over=False)
        return obs, info

    def step(self, action: Any) -> Any:
        episode = self._episodes[-1]
        episode.actions.append(copy.deepcopy(action))  # the environment may change it in place
        obs, reward, episode.terminated, truncated, info = result = self.env.step(action)
        episode.rewards.append(copy.copy(reward))
        self._note(obs, info, over=episode.terminated or truncated)
        return result

    def _note(self, obs: Any, info: Any, over: bool) -> None:
        episode = self._episodes[-1]
        episode.observations.append(self._copy(obs))
        if self._masks and over:  # which needs no mask
            episode.masks.append(np.ones_like(self._mask[0]))
        elif self._masks:
            self._masks.read(0, obs, info, lambda _: ask_mask(self.env))
            self._masks.commit()
            episode.masks.append(self._mask[0].copy())
