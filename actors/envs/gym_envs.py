"""An actor's batch of Gymnasium environments: separate ones, or the user's own vector."""

import abc
import contextlib
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space, iterate

from ...core.errors import InputError
from ...core.heartbeat import STOP, TICKS, Heartbeat
from ...kernels.jit import bound
from ...policy.spaces import flattener, to_actions
from ...replay.columns import CUT, GOES_ON, TERMINATED
from ..agents import Agent
from ..rollout import ENVIRONMENT_NS, INFERENCE_NS, SKIPPED, Lanes, record
from .faults import api_checked, bad_reward, close_all, mujoco_warnings
from .task import OLD_API, Task


class GymEnvs(abc.ABC):
    """Steps lanes in Python. Observations are copied at once, so environments may reuse them."""

    memory: tuple[Any, ...] = ()  # a simulator's state cannot be saved

    def __init__(self, task: Task, lanes: Lanes, heartbeat: Heartbeat) -> None:
        self._task, self._lanes, self._heartbeat = task, lanes, heartbeat
        self._flatten = flattener(task.observation_space)
        self._inputs, self._bytes = lanes.obs.shape[1], lanes.obs.dtype == np.uint8
        self._envs: list[Any] = []
        self._record: Callable[[int], int] | None = None

    def unroll(self, agent: Agent) -> None:
        """Fill the agent's rollout. Every call must bring the same agent."""
        rollout, n = agent.rollout, len(self._lanes.live)
        self._record = self._record or bound(record, rollout, self._lanes)
        act, note, environment, inference = agent.act, self._record, 0, 0
        while n > 0 and not self._heartbeat[STOP]:
            began = time.perf_counter_ns()
            act(n)
            acted = time.perf_counter_ns()
            self.step(n)
            environment += time.perf_counter_ns() - acted
            inference += acted - began
            n = note(n)
        rollout.counts[ENVIRONMENT_NS], rollout.counts[INFERENCE_NS] = environment, inference

    @abc.abstractmethod
    def step(self, n: int, reset: bool = True) -> None:
        """Apply the commands of the first `n` live lanes. Without `reset`, see `next_episode`."""

    @abc.abstractmethod
    def next_episode(self, lane: int) -> bool:
        """Go on to a lane's next episode. False if that takes a vector's `restart`."""

    @abc.abstractmethod
    def start(self, rng: np.random.Generator) -> None:
        """Make the environments, and reset them with seeds from `rng`."""

    def close(self) -> None:
        """Close those that have been made."""
        close_all(self._envs, self._heartbeat)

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
        self._rows = list(lanes.obs)
        # An array of this shape needs neither flattening nor checking.
        plain = isinstance(task.observation_space, spaces.Box) and not self._bytes
        self._plain_shape = (self._inputs,) if plain else None

    def start(self, rng: np.random.Generator) -> None:
        factory, lanes = self._task.factory, self._lanes
        for lane, seed in enumerate(rng.integers(2**31, size=len(lanes.live)).tolist()):
            if self._heartbeat[STOP]:
                return
            env = factory.make(seed, self._task.first_index + lane)
            if any(env.unwrapped is other.unwrapped for other in self._envs[-1:]):
                raise InputError(f"{factory.name} must make a new environment at each call.")
            self._envs.append(env)
            self._heartbeat[TICKS] += 1
            lanes.obs[lane] = self._vector(self._checked(env.reset(seed=seed), 2)[0])
            self._heartbeat[TICKS] += 1

    def step(self, n: int, reset: bool = True) -> None:
        # A simulator's step empties the caches, so each call in this loop costs about 1% of it.
        lanes, heartbeat, rows, shape = self._lanes, self._heartbeat, self._rows, self._plain_shape
        actions, rewards = to_actions(self._task.action_space, lanes.commands[:n]), lanes.rewards
        lanes.ends.fill(GOES_ON)
        for lane, action in zip(lanes.live[:n].tolist(), actions, strict=True):
            env = self._envs[lane]
            obs, reward, terminated, truncated, _ = self._checked(env.step(action), 5)
            try:
                rewards[lane] = reward.item() if isinstance(reward, np.ndarray) else reward
            except (TypeError, ValueError):
                raise bad_reward(self._task.factory.name, reward) from None
            if terminated or truncated:
                lanes.ends[lane] = TERMINATED if terminated else CUT
                if not terminated:
                    lanes.final_obs[lane] = self._vector(obs)
                obs = env.reset()[0] if reset else obs
            plain = type(obs) is np.ndarray and obs.shape == shape
            rows[lane][...] = obs if plain else self._vector(obs)
            heartbeat[TICKS] += 1

    def next_episode(self, lane: int) -> bool:
        self._lanes.obs[lane] = self._vector(self._envs[lane].reset()[0])
        self._heartbeat[TICKS] += 1
        return True


class VectorEnvs(GymEnvs):
    """The user's `VectorEnv`, under any of the three ways of resetting."""

    def start(self, rng: np.random.Generator) -> None:
        task, lanes = self._task, self._lanes
        seed = int(rng.integers(2**31 - len(lanes.live)))
        self._env = task.factory.make(seed, task.first_index)
        self._envs.append(self._env)
        self._heartbeat[TICKS] += 1
        metadata = getattr(self._env, "metadata", {})
        self._mode = AutoresetMode(metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._batched_space = batch_space(task.observation_space, len(lanes.live))
        self._commands = lanes.commands.copy()
        self._resetting = np.zeros(len(lanes.live), bool)
        self._strayed = False
        self.restart(seed=seed)

    def unroll(self, agent: Agent) -> None:
        # A vector cannot pause a lane whose episode is over, so that lane has run on unseen.
        if self._strayed:
            self.restart()
            agent.rollout.running.fill(0)
        super().unroll(agent)

    def step(self, n: int, reset: bool = True) -> None:
        lanes = self._lanes
        self._strayed |= n < len(lanes.live)
        self._commands[lanes.live[:n]] = lanes.commands[:n]
        actions = np.asarray(to_actions(self._task.action_space, self._commands))
        obs, rewards, terminated, truncated, info = self._checked(self._env.step(actions), 5)
        self._heartbeat[TICKS] += 1
        ended = np.logical_or(terminated, truncated)
        # A lane that has left the rollout keeps its last observation, to be cut at.
        live = lanes.live[:n]
        lanes.obs[live] = lanes.final_obs[live] = self._matrix(obs)[live]
        if np.size(rewards) != len(lanes.rewards):
            raise bad_reward(self._task.factory.name, rewards[0])
        lanes.rewards[:] = np.ravel(rewards)
        lanes.ends[:] = np.where(terminated, TERMINATED, np.where(truncated, CUT, GOES_ON))
        if self._mode is AutoresetMode.NEXT_STEP:
            lanes.ends[self._resetting] = SKIPPED
            self._resetting = ended & ~self._resetting
        elif self._mode is AutoresetMode.SAME_STEP:
            for lane in np.flatnonzero(lanes.ends == CUT):
                lanes.final_obs[lane] = self._vector(info["final_obs"][lane])
        elif ended.any():
            obs, _ = self._env.reset(options={"reset_mask": ended})
            lanes.obs[live] = self._matrix(obs)[live]

    def next_episode(self, lane: int) -> bool:
        return bool(self._lanes.ends[lane] != GOES_ON)  # a vector resets what ends by itself

    def restart(self, **seed: int) -> None:
        self._lanes.obs[:] = self._matrix(self._checked(self._env.reset(**seed), 2)[0])
        self._resetting.fill(False)
        self._strayed = False

    def _matrix(self, obs: Any) -> Any:
        if isinstance(self._task.observation_space, spaces.Box):
            return self._exact(np.reshape(obs, self._lanes.obs.shape))
        return np.array([self._vector(one) for one in iterate(self._batched_space, obs)])


def gym_envs(task: Task, lanes: Lanes, rng: np.random.Generator, heartbeat: Heartbeat) -> GymEnvs:
    """The stock environments of a task, reset with seeds from `rng`."""
    mujoco_warnings.update(task.warned)
    envs = (VectorEnvs if task.vector_size else SeparateEnvs)(task, lanes, heartbeat)
    heartbeat[TICKS] += 1  # from here on, a silence is the environment's
    with contextlib.ExitStack() as on_failure, api_checked(task.factory.name):
        on_failure.callback(envs.close)
        envs.start(rng)
        on_failure.pop_all()
    return envs
