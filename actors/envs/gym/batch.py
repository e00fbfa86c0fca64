"""An actor's batch of Gymnasium environments, and its usual kind: separate ones."""

import abc
import copy
import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces
from msgspec.structs import replace

from ....core.errors import InputError
from ....core.processes.heartbeat import STOP, TICKS, Heartbeat
from ....policy.spaces import Space, Spaces, check_alike
from ....policy.spaces.actions import to_actions
from ....policy.spaces.images import is_image
from ....policy.spaces.masks import can_mask
from ....policy.spaces.packing import reader
from ....replay.columns import CUT, GOES_ON, TERMINATED, Steps
from ...acting.lanes import ENVIRONMENT_NS, INFERENCE_NS, ROWS, Lanes
from ..base import Envs
from ..faults import bad_reward, close_all
from ..pace import LEAST_WAIT, Pace, PaceMeter
from ..reading.info import InfoLog
from ..reading.masks import METHOD, MaskReader, ask_mask, unused_mask
from ..reading.taps import copy_what_is_kept, watch_precision
from ..reading.task_returns import TaskReturns
from ..task import OLD_API, Task
from .hindsight import Relabeller

if TYPE_CHECKING:
    from ...acting.agents import Agent

_LEAST_WAIT_NS = int(1e9 * LEAST_WAIT)


class GymEnvs(Envs):
    """Steps lanes in Python. Observations are copied at once, so environments may reuse them."""

    def __init__(self, task: Task, lanes: Lanes, heartbeat: Heartbeat) -> None:
        self._task, self._lanes, self._heartbeat = task, lanes, heartbeat
        self.info = InfoLog(task.info, lanes.info[:, : len(task.info)])
        self.task_returns = TaskReturns(lanes.info[:, len(task.info) :], task.time_limit)
        self._masks = MaskReader(task.spaces, lanes.masks) if task.masked else None
        self._unused_mask: str | None = None
        self._flatten = reader(task.observation_space, task.pieces)
        self._inputs, self._bytes = lanes.obs.shape[1], lanes.obs.dtype == np.uint8
        self._image = task.observation_space.shape if is_image(task.observation_space) else None
        self._envs: list[Any] = []
        self._home = Path.cwd()
        self.meter: PaceMeter | None = None  # if one is set, it measures the steps

    @property
    def copies(self) -> int:
        """The lanes that have an environment. They are the first ones."""
        return len(self._lanes.live)

    def unroll(self, agent: "Agent") -> None:
        rollout, n, meter, wanted = agent.rollout, self.copies, self.meter, agent.buffer.wanted
        act, note, environment, inference = agent.act, agent.record, 0, 0
        counts, is_short = rollout.counts, wanted != rollout.target
        if meter:
            meter.resume()
        while n > 0 and not self._heartbeat[STOP]:
            began = time.perf_counter_ns()
            act(n)
            acted = time.perf_counter_ns()
            self.step(n)
            environment += (spent := time.perf_counter_ns() - acted)
            inference += acted - began
            is_slow, n = spent > n * _LEAST_WAIT_NS, note(n)
            if is_short and counts[ROWS] >= wanted:
                break
            if meter and is_slow:
                meter.lap()
                if rollout.target and meter.pace(counts[ROWS]).waits:  # the rest may be overlapped
                    break
        counts[ENVIRONMENT_NS], counts[INFERENCE_NS] = environment, inference
        if meter:
            meter.lap()
            meter.count(int(counts[ROWS]), inference / 1e9)

    def pace(self) -> Pace | None:
        return replace(self.meter.pace(), copies=self.copies) if self.meter else None

    @abc.abstractmethod
    def step(self, n: int, reset: bool = True) -> None:
        """Apply the commands of the first `n` live lanes. Without `reset`, see `next_episode`."""

    @abc.abstractmethod
    def next_episode(self, lane: int, seed: int | None = None) -> bool:
        """Go on to a lane's next episode. False if that takes a vector's `restart`."""

    @abc.abstractmethod
    def start(self, rng: np.random.Generator, count: int) -> None:
        """Make environments until `count` lanes have one, and reset them with seeds from `rng`."""

    @abc.abstractmethod
    def observations(self) -> Sequence[Any]:
        """Each lane's latest, as its environment gave it."""

    def env_of(self, lane: int) -> Any:
        """A lane's own environment, unless they are a vector."""
        return self._envs[lane]

    def watch_precision(self) -> None:
        """Refuse observations from which training would learn nothing."""
        for env in self._envs[:1]:
            watch_precision(env, self._task.observation_space, self._task.wide)

    def notices(self) -> list[str]:
        return [*filter(None, [self._unused_mask]), *self.info.notices()]

    def close(self) -> None:
        close_all(self._envs, self._heartbeat)
        self._envs = []
        os.chdir(self._home)

    def _make(self, seed: int, index: int) -> Any:
        os.chdir(self._home)  # which the one before may have left, by a relative path
        self._envs.append(env := self._task.factory.make(seed, index, self.task_returns.attach))
        copy_what_is_kept(env)
        self._heartbeat[TICKS] += 1
        return env

    def _check_spaces(
        self, observations: Space, actions: Space, before: Spaces | None = None
    ) -> None:
        """After a first reset, which is where some environments apply their configuration."""
        name, before = self._task.factory.name, before or self._task.spaces
        try:
            check_alike(f"Once reset, {name}", (observations, actions), "before", before)
        except InputError as error:
            raise InputError(
                f"{error} Set the spaces when it is made, the same for every copy. A function that "
                "makes it, resets it once and returns it will do: name that as module:function."
            ) from None

    def _find_masks(self, info: Any, has_method: Callable[[], bool]) -> None:
        task = self._task
        if can_mask(task.action_space):
            reader = self._masks or MaskReader(task.spaces, self._lanes.masks)
            reader.find(info, has_method)
            if reader.place and not task.masked:
                self._unused_mask = unused_mask(task.factory.name, reader.place)

    def _checked(self, result: Any, length: int) -> Any:
        if not isinstance(result, (tuple, list)) or len(result) != length:
            raise InputError(f"{self._task.factory.name} {OLD_API}")
        return result

    def _vector(self, obs: Any) -> Any:
        flat = self._flatten(obs)
        if len(flat) != self._inputs:
            raise InputError(
                f"{self._task.factory.name} returned an observation of {len(flat)} numbers, but "
                f"its space, {self._task.observation_space}, has {self._inputs}."
            )
        if self._image and np.ndim(obs) == len(self._image) and np.shape(obs) != self._image:
            raise InputError(
                f"{self._task.factory.name} returned an image of the shape {np.shape(obs)}, but "
                f"its space has {self._image}."
            )
        return self._exact(flat) if self._bytes else flat

    def _exact(self, obs: Any) -> Any:
        """Stored as bytes, other numbers would be spoiled without a word."""
        risky = self._bytes and obs.dtype not in (np.uint8, np.bool_)
        if risky and not np.array_equal(obs, obs.clip(0, 255).round()):
            raise InputError(
                f"{self._task.factory.name} returned {obs.dtype} values that do not fit its "
                f"observation space, {self._task.observation_space}. Correct the space's dtype."
            )
        return obs


class SeparateEnvs(GymEnvs):
    """One `Env` per lane."""

    def __init__(self, task: Task, lanes: Lanes, heartbeat: Heartbeat) -> None:
        super().__init__(task, lanes, heartbeat)
        self._goals = list[Relabeller]()
        # An array of this shape and, for bytes, of this type needs neither flattening nor checking.
        space = task.observation_space
        self._plain_shape = space.shape if isinstance(space, spaces.Box) else None
        self._plain_type = np.dtype(space.dtype).char if self._bytes else None
        self._rows = [row.reshape(self._plain_shape or -1) for row in lanes.obs]
        self._given: list[Any] = [None] * len(lanes.obs)

    @property
    def copies(self) -> int:
        return len(self._envs)

    def keep_first(self) -> None:
        """Close all the other environments."""
        close_all(self._envs[1:], self._heartbeat)
        del self._envs[1:], self._goals[1:]

    def start(self, rng: np.random.Generator, count: int) -> None:
        factory, lanes, made = self._task.factory, self._lanes, len(self._envs)
        for lane, seed in enumerate(rng.integers(2**31, size=count - made).tolist(), made):
            if self._heartbeat[STOP]:
                return
            env = self._make(seed, self._task.first_index + lane)
            if lane and env.unwrapped is self._envs[-2].unwrapped:
                raise InputError(f"{factory.name} must make a new environment at each call.")
            obs, info = self._checked(env.reset(seed=seed), 2)
            self._check_spaces(env.observation_space, env.action_space)
            if lane == 0:
                self._find_masks(info, lambda: self._envs[0].has_wrapper_attr("action_masks"))
            if self._task.hindsight:
                self._goals.append(Relabeller(self._task, env, lanes, lane, rng))
            self._begin(lane, obs, info)

    def step(self, n: int, reset: bool = True) -> None:
        # A simulator's step empties the caches, so each call in this loop costs about 1% of it.
        lanes, heartbeat, rows, shape = self._lanes, self._heartbeat, self._rows, self._plain_shape
        actions, rewards = to_actions(self._task.action_space, lanes.commands[:n]), lanes.rewards
        masks, logs, goals, kind = self._masks, bool(self.info.asked), self._goals, self._plain_type
        lanes.ends.fill(GOES_ON)
        for place, lane in enumerate(lanes.live[:n].tolist()):
            env, action = self._envs[lane], actions[place]
            obs, reward, terminated, truncated, info = self._checked(env.step(action), 5)
            try:
                rewards[lane] = reward.item() if isinstance(reward, np.ndarray) else reward
            except (TypeError, ValueError):
                raise bad_reward(self._task.factory.name, reward, self._task.action_space) from None
            if logs:
                self.info.step(lane, info)
            if truncated and masks and lanes.final_masks.size:
                lanes.final_masks[lane] = masks.final(lane, obs, info, self._ask_mask)
            if goals:
                row, command = self._vector(obs), lanes.commands[place]
                goals[lane].step(row, obs, command, terminated, truncated, info)
            if terminated or truncated:
                lanes.ends[lane] = TERMINATED if terminated else CUT
                self.info.end(lane, info)
                self.task_returns.end(lane)
                if not terminated:
                    lanes.final_obs[lane] = self._vector(obs)
                if not reset:
                    continue
                obs, info = env.reset()
            self._given[lane] = obs
            if type(obs) is np.ndarray and obs.shape == shape and kind in (None, obs.dtype.char):
                rows[lane][...] = obs
            else:
                lanes.obs[lane] = self._vector(obs)
            if masks:
                masks.read(lane, obs, info, self._ask_mask)
            heartbeat[TICKS] += 1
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
        return self._given

    def relabelled(self) -> Sequence[Steps]:
        return [steps for goals in self._goals for steps in goals.take()]

    def _begin(self, lane: int, obs: Any, info: Any) -> None:
        self._lanes.obs[lane], self._given[lane] = self._vector(obs), obs
        self.info.clear(lane)
        if self._goals:
            self._goals[lane].forget()
        if self._masks:
            self._masks.read(lane, obs, info, self._ask_mask)
            self._masks.commit()
        self._heartbeat[TICKS] += 1

    def _ask_mask(self, lane: int) -> Any:
        return ask_mask(self._envs[lane])
