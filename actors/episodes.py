"""Plays whole episodes of the stock environment with a frozen policy."""

import contextlib
import copy
import math
import statistics
from collections.abc import Generator, Iterator, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from numpy.typing import NDArray

from ..core.errors import RunError
from ..core.heartbeat import STOP, Heartbeat, new_heartbeat
from ..kernels.global_generators import seeded
from ..kernels.randomness import generator
from ..policy.inference import Inference
from ..policy.stored import StoredPolicy
from ..replay.columns import CUT, GOES_ON, sizes_of
from ..replay.trajectory import Episode
from .envs.faults import api_checked
from .envs.starting import gym_envs
from .envs.task import Task
from .rollout import SKIPPED, Lanes

# An environment may never end an episode.
DEFAULT_MAX_STEPS = 10_000
_MOST_COPIES = 16


def step_limit(task: Task) -> int:
    """Where an episode is cut, unless the user says otherwise."""
    return max(task.time_limit or 0, DEFAULT_MAX_STEPS)


def default_copies(task: Task, held: int | None) -> int:
    """How many copies share the episodes, given how many an actor `held`.

    An unknown environment may go through scenarios in turn, and each copy would start at the first.
    """
    return min(held or _MOST_COPIES, _MOST_COPIES) if task.random_resets else 1


class Outcome(NamedTuple):
    """An episode that has ended."""

    number: int  # its place among those asked for
    total: float  # its return
    length: int
    info: dict[str, float]  # the logged keys that it had


def mean_info(outcomes: Sequence[Outcome]) -> dict[str, float]:
    """Each key's mean over the episodes that had it."""
    names = dict.fromkeys(name for outcome in outcomes for name in outcome.info)
    return {n: statistics.fmean(o.info[n] for o in outcomes if n in o.info) for n in names}


def play(
    task: Task,
    policy: StoredPolicy,
    episodes: int,
    seed: int,
    max_steps: int | None = None,
    sampler: np.random.Generator | None = None,
    copies: int = 1,
    heartbeat: Heartbeat | None = None,
) -> Generator[Outcome, None, None]:
    """Episodes as they end, under the likeliest actions or ones drawn with `sampler`.

    Each copy of the environment plays a fixed share: the first to finish would favour the short.
    """
    count, heartbeat = task.vector_size or min(episodes, copies), heartbeat or new_heartbeat()
    inference, max_steps = Inference(policy), max_steps or step_limit(task)
    sizes = sizes_of(policy.network, task.action_space)
    lanes = Lanes.empty(
        count, sizes._replace(flags=policy.network.heads * task.masked), len(task.info)
    )
    # It may compile, which is no part of the environment's time.
    states = np.zeros((count, policy.network.recurrent), np.float32)
    inference.commands(inference.advance(lanes.obs, states.copy()), lanes.masks, None)
    numbers, totals, lengths = list(range(count)), [0.0] * count, [0] * count
    with contextlib.ExitStack() as stack:
        stack.enter_context(seeded(np.random.SeedSequence(seed, spawn_key=(3,))))
        stack.enter_context(api_checked(task.factory.name))
        envs = gym_envs(task, lanes, generator(seed, 2), heartbeat)
        stack.callback(envs.close)
        live = numbers[:episodes]
        while live and not heartbeat[STOP]:
            chosen = slice(None) if len(live) == count else live
            obs, masks, own = lanes.obs[chosen], lanes.masks[chosen], states[chosen]
            _check_finite("an observation", obs)
            lanes.live[: len(live)] = live
            lanes.commands[: len(live)] = inference.commands(
                inference.advance(obs, own), masks, sampler
            )
            states[chosen] = own
            envs.step(len(live), reset=False)
            rewards, ends = lanes.rewards.tolist(), lanes.ends.tolist()
            for lane in [lane for lane in live if ends[lane] != SKIPPED]:
                totals[lane] += rewards[lane]
                lengths[lane] += 1
                if not math.isfinite(totals[lane]):
                    _check_finite("a reward", np.array(totals[lane]))
                if ends[lane] == CUT:
                    _check_finite("an observation", lanes.final_obs[lane])
                if ends[lane] != GOES_ON or lengths[lane] == max_steps:
                    if ends[lane] == GOES_ON:
                        envs.info.end(lane, {})
                    figures = zip(task.info, lanes.info[lane].tolist(), strict=True)
                    info = {key.name: value for key, value in figures if math.isfinite(value)}
                    yield Outcome(numbers[lane], totals[lane], lengths[lane], info)
                    numbers[lane], totals[lane], lengths[lane] = numbers[lane] + count, 0.0, 0
                    if numbers[lane] >= episodes or not envs.next_episode(lane):
                        live.remove(lane)
            if states.size:  # a step that a vector spends on a reset is no part of an episode
                states[np.equal(lengths, 0)] = 0
            if not live and (live := [lane for lane in range(count) if numbers[lane] < episodes]):
                envs.restart()


def _check_finite(what: str, values: NDArray[Any]) -> None:
    # For a few numbers, Python's own sum is the quickest test there is.
    if values.size < 64 and math.isfinite(sum(values.ravel().tolist())):
        return
    if values.dtype != np.uint8 and not np.isfinite(values).all():
        raise RunError(f"The environment returned {what} that is NaN or infinite: {values!s:.200}")


class Transcript(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Adds each episode to a list, as the environment gave it. `seeds` start the episodes."""

    def __init__(self, env: Any, episodes: list[Episode], seeds: Iterator[int | None]) -> None:
        super().__init__(env)
        self._episodes, self._seeds = episodes, seeds

    def reset(self, **_: Any) -> Any:
        obs, info = self.env.reset(seed=(seed := next(self._seeds)))
        # Environments may reuse their buffers, and change an action in place.
        self._episodes.append(Episode(seed, [copy.deepcopy(obs)], [], []))
        return obs, info

    def step(self, action: Any) -> Any:
        episode = self._episodes[-1]
        episode.actions.append(copy.copy(action))
        obs, reward, episode.terminated, *_ = result = self.env.step(action)
        episode.observations.append(copy.deepcopy(obs))
        episode.rewards.append(copy.copy(reward))
        return result


class Evaluator:
    """Scores policies on one task, in a child process."""

    def __init__(self, heartbeat: Heartbeat, task: Task) -> None:
        self._heartbeat, self._task = heartbeat, task

    def play(self, policy: StoredPolicy, episodes: int, seed: int, copies: int) -> list[Outcome]:
        """Episodes under the likeliest actions."""
        return list(play(self._task, policy, episodes, seed, None, None, copies, self._heartbeat))
