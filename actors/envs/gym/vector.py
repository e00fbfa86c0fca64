"""The user's own vector of environments as an actor's batch."""

import copy
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import batch_space, iterate

from ....core.processes.heartbeat import TICKS
from ....policy.spaces import action_layout
from ....policy.spaces.actions import to_batch
from ....policy.spaces.masks import KEY, row_of
from ....replay.columns import CUT, GOES_ON, TERMINATED
from ...acting.lanes import SKIPPED
from ..factory import layers
from ..faults import bad_reward
from ..reading.info import SUCCESS, final_of_lane, of_lane
from ..reading.masks import INFO, METHOD, OBSERVATION
from .autoresets import Autoresets
from .batch import GymEnvs

if TYPE_CHECKING:
    from ...acting.agents import Agent


class VectorEnvs(GymEnvs):
    """The user's `VectorEnv`, under any of the three ways of resetting."""

    def _start(self, count: int) -> None:
        task, lanes = self.task, self.lanes
        seed = int(self._rng.integers(2**31 - len(lanes.live)))
        self._env = self._make(seed, task.first_index)
        self._resets = Autoresets(self._env, task.factory.name, len(lanes.live))
        self._batched_space = batch_space(task.observation_space, len(lanes.live))
        self._commands = lanes.commands + action_layout(task.action_space).centre
        self._ran_unrecorded = False
        self.restart(seed=seed)

    def unroll(self, agent: "Agent") -> None:
        # A vector cannot pause a lane whose episode is over, so that lane has run on unseen.
        if self._ran_unrecorded:
            self.restart()
            agent.rollout.running.fill(0)
        super().unroll(agent)

    def step(self, n: int, reset: bool = True) -> None:
        lanes = self.lanes
        self._ran_unrecorded |= n < len(lanes.live)
        if self._masks and self._ran_unrecorded:  # even what runs on unseen must act legally
            layout = action_layout(self.task.action_space)
            choices, legal = layout.order[: len(layout.groups)], self._masks.format.first_legal
            self._commands[:, choices] = layout.low[choices] + list(map(legal, lanes.masks))
        self._commands[lanes.live[:n]] = lanes.commands[:n]
        actions = to_batch(self.task.action_space, self._commands)
        obs, rewards, terminated, truncated, info = self._checked_result(self._env.step(actions), 5)
        info = info or {}
        self._heartbeat[TICKS] += 1
        ended = np.logical_or(terminated, truncated)
        # A lane that has left the rollout keeps its last observation, to be cut at.
        live = lanes.live[:n]
        lanes.obs[live] = lanes.final_obs[live] = self._as_rows(obs)[live]
        if np.size(rewards) != len(lanes.rewards):
            raise bad_reward(self.task.factory.name, rewards[0], self.task.action_space)
        lanes.rewards[:] = np.ravel(rewards)
        lanes.ends[:] = np.where(terminated, TERMINATED, np.where(truncated, CUT, GOES_ON))
        lanes.ends[self._resets.skipped(lanes.rewards, ended, info)] = SKIPPED
        self._log(info, ended)
        if self.task.has_wrappers:
            for lane in np.flatnonzero(ended):
                self.task_returns.end(int(lane))
        if self._resets.mode is AutoresetMode.SAME_STEP:
            for lane in np.flatnonzero(lanes.ends == CUT):
                lanes.final_obs[lane] = self._as_row(self._resets.final_obs(info, int(lane)))
                if (lanes.final_obs[lane] == lanes.obs[lane]).all():
                    self._resets.check_not_overwritten()
        if lanes.final_masks.size:
            self._read_final_masks(obs, info)
        we_reset = self._resets.mode is AutoresetMode.DISABLED and ended.any()
        self._read_masks(obs, info, ~(ended if we_reset else self._resets.pending))
        if we_reset:
            obs, info = self._env.reset(options={"reset_mask": ended})
            lanes.obs[live] = self._as_rows(obs)[live]
            self._read_masks(obs, info, ended)

    def next_episode(self, lane: int, seed: int | None = None) -> bool:
        return bool(self.lanes.ends[lane] != GOES_ON)  # a vector resets what ends by itself

    def observations(self) -> Sequence[Any]:
        return list(iterate(self._batched_space, self._raw_obs))

    def restart(self, **seed: int) -> None:
        obs, info = self._checked_result(self._env.reset(**seed), 2)
        info = info or {}
        if seed:
            self._check_spaces(self._env.single_observation_space, self._env.single_action_space)
            self._check_own_spaces()
        self.lanes.obs[:] = self._as_rows(obs)
        self._resets.restarted()
        self._ran_unrecorded = False
        for lane in range(len(self.lanes.live)):
            self.info.clear(lane)
            self.task_returns.clear(lane)
        if seed:
            self._find_masks(_with_mask(info, 0), self._has_mask_method)
        self._read_masks(obs, info, np.ones(len(self.lanes.live), bool))

    def call(self, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        if (envs := getattr(self._core, "envs", None)) and not self._owner(method):
            for env in envs:  # Gymnasium's `call` would give them all the same objects
                env.get_wrapper_attr(method)(*copy.deepcopy(args), **copy.deepcopy(kwargs))
        else:
            self._method(method)(*args, **kwargs)
        self._heartbeat[TICKS] += 1
        if self._masks and self._masks.place is METHOD:  # the call may have changed them
            self._read_masks(None, None, ~self._resets.pending)

    @property
    def _core(self) -> Any:
        return getattr(self._env, "unwrapped", self._env)

    def _check_own_spaces(self) -> None:
        """Check each environment's spaces, since a vector keeps those from before the reset."""
        if isinstance(core := self._core, SyncVectorEnv | AsyncVectorEnv):
            before = core.single_observation_space, core.single_action_space
            for own in zip(core.call("observation_space"), core.call("action_space"), strict=True):
                self._check_spaces(*own, before)

    def _owner(self, name: str) -> list[Any]:
        return [part for part in (*layers(self._env), self._core) if hasattr(part, name)][:1]

    def _method(self, name: str) -> Any:
        """The vector's own method of this name, or else one that calls each environment's."""
        if (owner := self._owner(name)) or not hasattr(self._core, "call"):
            return getattr(owner[0] if owner else self._core, name)
        return functools.partial(self._core.call, name)

    def _has_mask_method(self) -> bool:
        if self._owner("action_masks"):
            return True
        # A missing method would end the process of an environment that has its own.
        made_of_envs = isinstance(self._core, SyncVectorEnv | AsyncVectorEnv)
        return made_of_envs and all(self._core.call("has_wrapper_attr", "action_masks"))

    def _log(self, info: Any, ended: Any) -> None:
        """Pass each lane's entries of a step's `info` to the log of figures."""
        final = info.get("final_info", info) if isinstance(info, Mapping) else info
        if self.info.asked:
            chosen: Iterable[int] = np.flatnonzero(self.lanes.ends != SKIPPED).tolist()
        elif not isinstance(final, Mapping) or SUCCESS in final:
            chosen = np.flatnonzero(ended).tolist()
        else:
            return self.lanes.info.fill(np.nan)
        for lane in chosen:
            self.info.step(lane, entries := (final_of_lane if ended[lane] else of_lane)(info, lane))
            if ended[lane]:
                self.info.end(lane, entries)

    def _read_masks(self, obs: Any, info: Any, chosen: Any) -> None:
        if not (masks := self._masks):
            return
        asked = self._method("action_masks")() if masks.place is METHOD else ()
        asked = list(asked) if isinstance(asked, tuple) else asked  # `call` gives one for each
        parts = list(iterate(self._batched_space, obs)) if masks.place is OBSERVATION else None
        for lane in np.flatnonzero(chosen).tolist():
            entries = _with_mask(info, lane) if masks.place is INFO else {}
            masks.read(lane, parts and parts[lane], entries, functools.partial(row_of, asked))
        masks.commit()

    def _read_final_masks(self, obs: Any, info: Any) -> None:
        assert self._masks
        is_reset = self._resets.mode is AutoresetMode.SAME_STEP

        def ask(lane: int) -> Any:
            asked = None if is_reset else self._method("action_masks")()
            return row_of(list(asked) if isinstance(asked, tuple) else asked, lane)

        for lane in np.flatnonzero(self.lanes.ends == CUT).tolist():
            if is_reset:
                last = self._resets.final_obs(info, lane)
                final = info.get("final_info", {}) if isinstance(info, Mapping) else None
                entries = final_of_lane(info, lane) if final is None else _with_mask(final, lane)
            else:
                last = list(iterate(self._batched_space, obs))[lane]
                entries = _with_mask(info, lane)
            self.lanes.final_masks[lane] = self._masks.final(lane, last, entries, ask)

    def _as_rows(self, obs: Any) -> Any:
        self._raw_obs = obs
        if isinstance(self.task.observation_space, spaces.Box):
            return self._checked_bytes(np.reshape(obs, self.lanes.obs.shape))
        return np.array([self._as_row(one) for one in iterate(self._batched_space, obs)])


def _with_mask(info: Any, lane: int) -> dict[str, Any]:
    """One lane's entries of a vector's `info`, even where its mask is a dict."""
    mask = info.get(KEY) if isinstance(info, Mapping) else None
    return {KEY: row_of(mask, lane)} if isinstance(mask, Mapping) else of_lane(info, lane)
