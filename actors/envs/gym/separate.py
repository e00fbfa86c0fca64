"""An actor's usual batch: a Gymnasium environment for each lane, stepped one after another."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from ....core.errors import InputError
from ....core.processes.heartbeat import STOP, TICKS, Heartbeat
from ....policy.spaces.actions import action_reader
from ....replay.columns import CUT, GOES_ON, TERMINATED, Steps
from ...acting.lanes import Lanes
from ..faults import bad_reward, close_all
from ..reading.masks import METHOD, ask_mask
from ..task import Task
from .batch import GymEnvs
from .hindsight import Relabeller


class SeparateEnvs(GymEnvs):
    """A batch with one `gymnasium.Env` in each lane."""

    def __init__(
        self, task: Task, lanes: Lanes, rng: np.random.Generator, heartbeat: Heartbeat
    ) -> None:
        super().__init__(task, lanes, rng, heartbeat)
        self._relabellers = list[Relabeller]()
        # An array of this shape and, for bytes, of this type needs neither flattening nor checking.
        space = task.observation_space
        self._plain_shape = space.shape if isinstance(space, spaces.Box) else None
        self._plain_type = np.dtype(space.dtype).char if self._bytes else None
        self._rows = [row.reshape(self._plain_shape or -1) for row in lanes.obs]
        self._raw_obs: list[Any] = [None] * len(lanes.obs)
        self._live, self._actions = (
            lanes.live.data,
            action_reader(task.action_space, lanes.commands),
        )

    @property
    def copies(self) -> int:
        return len(self._envs)

    def keep_first(self) -> None:
        """Close all environments but the first."""
        close_all(self._envs[1:], self._heartbeat)
        del self._envs[1:], self._relabellers[1:]

    def _start(self, count: int) -> None:
        factory, lanes, rng, made = self.task.factory, self.lanes, self._rng, len(self._envs)
        for lane, seed in enumerate(rng.integers(2**31, size=count - made).tolist(), made):
            if self._heartbeat[STOP]:
                return
            env = self._make(seed, self.task.first_index + lane)
            if lane and env.unwrapped is self._envs[-2].unwrapped:
                raise InputError(f"{factory.name} must make a new environment at each call.")
            obs, info = self._checked_result(env.reset(seed=seed), 2)
            self._check_spaces(env.observation_space, env.action_space)
            if lane == 0:
                self._find_masks(info, lambda: self._envs[0].has_wrapper_attr("action_masks"))
            if self.task.hindsight:
                self._relabellers.append(Relabeller(self.task, env, lanes, lane, rng))
            self._begin(lane, obs, info)

    def step(self, n: int, reset: bool = True) -> None:
        # A simulator's step empties the caches, so each call in this loop costs about 1% of it.
        lanes, rows, shape, kind = self.lanes, self._rows, self._plain_shape, self._plain_type
        rewards, masks, relabellers = lanes.rewards, self._masks, self._relabellers
        lanes.ends.fill(GOES_ON)
        for place, action in enumerate(self._actions(n)):
            env = self._envs[lane := self._live[place]]
            if type(result := env.step(action)) is not tuple or len(result) != 5:
                self._checked_result(result, 5)
            obs, reward, terminated, truncated, info = result
            try:
                rewards[lane] = reward.item() if isinstance(reward, np.ndarray) else reward
            except (TypeError, ValueError):
                raise bad_reward(self.task.factory.name, reward, self.task.action_space) from None
            if self.info.asked:
                self.info.step(lane, info)
            if truncated and masks and lanes.final_masks.size:
                lanes.final_masks[lane] = masks.final(lane, obs, info, self._ask_mask)
            if relabellers:
                row, command = self._as_row(obs), lanes.commands[place]
                relabellers[lane].step(row, obs, command, terminated, truncated, info)
            if terminated or truncated:
                lanes.ends[lane] = TERMINATED if terminated else CUT
                self.info.end(lane, info)
                self.task_returns.end(lane)
                if not terminated:
                    lanes.final_obs[lane] = self._as_row(obs)
                if not reset:
                    continue
                obs, info = env.reset()
            self._raw_obs[lane] = obs
            if (
                type(obs) is np.ndarray
                and obs.shape == shape
                and not (kind and kind != obs.dtype.char)
            ):
                rows[lane][...] = obs
            else:
                lanes.obs[lane] = self._as_row(obs)
            if masks:
                masks.read(lane, obs, info, self._ask_mask)
            self._heartbeat[TICKS] += 1
        if masks:
            masks.commit()

    def next_episode(self, lane: int, seed: int | None = None) -> bool:
        self.task_returns.clear(lane)
        env = self._envs[lane]
        self._begin(lane, *(env.reset() if seed is None else env.reset(seed=seed)))
        return True

    def restart(self) -> None:
        for lane in range(len(self._envs)):
            self.next_episode(lane)

    def call(self, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        for lane, env in enumerate(self._envs):
            env.get_wrapper_attr(method)(*copy.deepcopy(args), **copy.deepcopy(kwargs))
            self._heartbeat[TICKS] += 1
            if self._masks and self._masks.place is METHOD:  # the call may have changed it
                self._masks.read(lane, None, None, self._ask_mask)
        if self._masks:
            self._masks.commit()

    def observations(self) -> Sequence[Any]:
        return self._raw_obs

    def relabelled(self) -> Sequence[Steps]:
        return [steps for relabellers in self._relabellers for steps in relabellers.take()]

    def _begin(self, lane: int, obs: Any, info: Any) -> None:
        self.lanes.obs[lane], self._raw_obs[lane] = self._as_row(obs), obs
        self.info.clear(lane)
        if self._relabellers:
            self._relabellers[lane].forget()
        if self._masks:
            self._masks.read(lane, obs, info, self._ask_mask)
            self._masks.commit()
        self._heartbeat[TICKS] += 1

    def _ask_mask(self, lane: int) -> Any:
        return ask_mask(self._envs[lane])
