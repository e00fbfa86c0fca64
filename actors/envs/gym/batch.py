"""What the two kinds of batch of Gymnasium environments share: separate ones, and a vector."""

import abc
import contextlib
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec.structs import replace

from ....core.errors import InputError
from ....core.processes.heartbeat import STOP, TICKS, Heartbeat
from ....policy.spaces import Space, Spaces, check_alike
from ....policy.spaces.images import is_image
from ....policy.spaces.masks import can_mask
from ....policy.spaces.packing import reader
from ...acting.lanes import ENVIRONMENT_NS, INFERENCE_NS, ROWS, Lanes
from ..base import Envs
from ..faults import api_checked, close_all, mujoco_warnings
from ..pace import LEAST_WAIT, Growth, Overlap, Pace, PaceMeter
from ..reading.info import InfoLog
from ..reading.masks import MaskReader, unused_mask
from ..reading.taps import Ranges, copy_what_is_kept, stop_intercepting, watch_precision
from ..reading.task_returns import TaskReturns
from ..task import OLD_API, Task

if TYPE_CHECKING:
    from ...acting.agents import Agent

_LEAST_WAIT_NS = int(1e9 * LEAST_WAIT)


class GymEnvs(Envs):
    """Steps lanes in Python. Observations are copied at once, so environments may reuse them."""

    def __init__(
        self, task: Task, lanes: Lanes, rng: np.random.Generator, heartbeat: Heartbeat
    ) -> None:
        self.task, self.lanes, self._rng, self._heartbeat = task, lanes, rng, heartbeat
        mujoco_warnings.update(task.warned)
        self.info = InfoLog(task.info, lanes.info[:, : len(task.info)])
        self.task_returns = TaskReturns(lanes.info[:, len(task.info) :], task.time_limit)
        self._masks = MaskReader(task.spaces, lanes.masks) if task.masked else None
        self._unused_mask: str | None = None
        self._flatten = reader(task.observation_space, task.pieces)
        self._inputs, self._bytes = lanes.obs.shape[1], lanes.obs.dtype == np.uint8
        self._image = task.observation_space.shape if is_image(task.observation_space) else None
        self._envs: list[Any] = []
        self._home = Path.cwd()
        self._meter: PaceMeter | None = None
        self._ranges: Ranges | None = None

    def fill(self, count: int, measure: bool = False) -> None:
        """Make and reset environments until there are `count`. If one fails, all are closed.

        With `measure`, the pace of their steps is measured from here on.
        """
        meter = PaceMeter() if measure else None
        self._heartbeat[TICKS] += 1  # from here on, a silence is the environment's
        with contextlib.ExitStack() as on_failure, api_checked(self.task.factory.name):
            on_failure.callback(self.close)
            self._start(count)
            on_failure.pop_all()
        if meter:
            meter.lap()  # a slow first reset is a reason to look out for a second
            self._meter = meter

    def resize(self, count: int, overlap: Overlap | None, growth: Growth | None) -> None:
        self._meter = self._meter if growth else None
        self.fill(count)

    @property
    def copies(self) -> int:
        """The number of lanes that have an environment. They are the first lanes."""
        return len(self.lanes.live)

    def unroll(self, agent: "Agent") -> None:
        rollout, n, meter, wanted = agent.rollout, self.copies, self._meter, agent.buffer.wanted
        act, record, environment, inference = agent.act, agent.record, 0, 0
        counts, is_short = rollout.counts, wanted != rollout.target
        if meter:
            meter.resume()
        clock, heartbeat = time.perf_counter_ns, self._heartbeat
        stepped = clock()
        while n > 0 and not heartbeat[STOP]:
            act(n)
            inference += (acted := clock()) - stepped
            self.step(n)
            environment += (spent := (stepped := clock()) - acted)
            is_slow, n = spent > n * _LEAST_WAIT_NS, record(n)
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
        return replace(self._meter.pace(), copies=self.copies) if self._meter else None

    def may_wait(self) -> bool:
        return bool(self._meter and self._meter.may_wait)

    @abc.abstractmethod
    def step(self, n: int, reset: bool = True) -> None:
        """Step the first `n` live lanes. Without `reset`, call `next_episode` after an end."""

    @abc.abstractmethod
    def next_episode(self, lane: int, seed: int | None = None) -> bool:
        """Start a lane's next episode. False if a vector can do that only by a `restart`."""

    @abc.abstractmethod
    def _start(self, count: int) -> None:
        """Make environments until `count` lanes have one, and reset each with a seed of its own."""

    @abc.abstractmethod
    def observations(self) -> Sequence[Any]:
        """Each lane's latest observation, as its environment gave it."""

    def env_of(self, lane: int) -> Any:
        """A lane's own environment. A vector has none for a single lane."""
        return self._envs[lane]

    def watch_precision(self) -> None:
        """Watch the first environment, and refuse observations that rounding would flatten."""
        for env in self._envs[:1]:
            self._ranges = watch_precision(env, self.task.observation_space, self.task.wide)

    def notices(self) -> list[str]:
        return [*filter(None, [self._unused_mask]), *self.info.notices()]

    def close(self) -> None:
        close_all(self._envs, self._heartbeat)
        for env in self._envs:
            stop_intercepting(env)
        self._envs = []
        os.chdir(self._home)

    def _make(self, seed: int, index: int) -> Any:
        os.chdir(self._home)  # which the one before may have left, by a relative path
        self._envs.append(env := self.task.factory.make(seed, index, self.task_returns.attach))
        copy_what_is_kept(env)
        self._heartbeat[TICKS] += 1
        return env

    def _check_spaces(
        self, observations: Space, actions: Space, before: Spaces | None = None
    ) -> None:
        """Refuse spaces that the first reset has changed, as some environments' resets do."""
        name, before = self.task.factory.name, before or self.task.spaces
        try:
            check_alike(f"Once reset, {name}", (observations, actions), "before", before)
        except InputError as error:
            raise InputError(
                f"{error} Set the spaces when it is made, the same for every copy. A function that "
                "makes it, resets it once and returns it will do: name that as module:function."
            ) from None

    def _find_masks(self, info: Any, has_method: Callable[[], bool]) -> None:
        task = self.task
        if can_mask(task.action_space):
            reader = self._masks or MaskReader(task.spaces, self.lanes.masks)
            reader.find(info, has_method)
            if reader.place and not task.masked:
                self._unused_mask = unused_mask(task.factory.name, reader.place)

    def _checked_result(self, result: Any, length: int) -> Any:
        if not isinstance(result, (tuple, list)) or len(result) != length:
            raise InputError(f"{self.task.factory.name} {OLD_API}")
        return result

    def _as_row(self, obs: Any) -> Any:
        """An observation as a row of `Lanes.obs`. Refuses one that does not fit its space."""
        flat = self._flatten(obs)
        if len(flat) != self._inputs:
            raise InputError(
                f"{self.task.factory.name} returned an observation of {len(flat)} numbers, but "
                f"its space, {self.task.observation_space}, has {self._inputs}."
            )
        if self._image and np.ndim(obs) == len(self._image) and np.shape(obs) != self._image:
            raise InputError(
                f"{self.task.factory.name} returned an image of the shape {np.shape(obs)}, but "
                f"its space has {self._image}."
            )
        return self._checked_bytes(flat) if self._bytes else flat

    def _checked_bytes(self, obs: Any) -> Any:
        """Refuse an observation that would be spoiled by being stored as bytes."""
        risky = self._bytes and obs.dtype not in (np.uint8, np.bool_)
        if risky and not np.array_equal(obs, obs.clip(0, 255).round()):
            raise InputError(
                f"{self.task.factory.name} returned {obs.dtype} values that do not fit its "
                f"observation space, {self.task.observation_space}. Correct the space's dtype."
            )
        return obs
