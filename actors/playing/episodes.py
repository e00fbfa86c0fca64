"""Plays whole episodes of the stock environment with a frozen policy."""

import contextlib
import copy
import dataclasses
import functools
import math
from collections.abc import Generator, Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from numpy.typing import NDArray

from ...core.errors import RunError, warn
from ...core.files import staying
from ...core.identity import Identity
from ...core.processes.heartbeat import STOP, Heartbeat, new_heartbeat
from ...kernels.randomness import generator
from ...policy.rules import AnyPolicy
from ...policy.spaces import action_layout
from ...policy.spaces.reading import copier
from ...policy.stored import StoredPolicies
from ...replay.columns import CUT, GOES_ON
from ...replay.trajectory import Episode
from ..acting.lanes import SKIPPED
from ..envs.faults import api_checked
from ..envs.kinds import gym_envs
from ..envs.reading.masks import MaskReader, ask_mask
from ..envs.reading.task_returns import TASK_RETURN
from ..envs.task import Task
from .choosers import PolicyChooser, RuleChooser
from .players import Turns, players_of, round_of
from .streams import EpisodeStreams

# An environment may never end an episode. This is two years of minutes.
GUARD_STEPS = 1_000_000
# An episode of this length goes on alone, so that an endless task costs one guard and not many.
LONG_STEPS = 50_000
_MOST_COPIES = 16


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
    task_total: float  # its return beneath all wrappers; NaN if that is no number
    cut: bool  # it was stopped before its end
    start: str  # a hash of its first observation
    agents: Mapping[str, float] = {}  # of a game: the return of each that the policy played
    result: int | None = None  # against an opponent: 1 for a win, 0 for a draw, -1 for a loss


def play(
    task: Task,
    policy: AnyPolicy | Turns,
    episodes: int,
    seed: int,
    max_steps: int | None = None,
    sampler: np.random.Generator | None = None,
    copies: int = 1,
    heartbeat: Heartbeat | None = None,
    reseed: bool = True,
) -> Generator[Outcome, None, None]:
    """Episodes as they end, under the likeliest actions or ones drawn with `sampler`.

    Each copy of the environment plays a fixed share: the first to finish would favour the short.
    Without `max_steps`, an episode that reaches the guard is the last: the score is void anyway.
    """
    count, heartbeat = task.vector_size or min(episodes, copies), heartbeat or new_heartbeat()
    limit = max_steps or max(task.time_limit or 0, GUARD_STEPS)
    may_be_endless = not (max_steps or task.time_limit)
    chooser = (
        PolicyChooser(task, policy.policies[0], count, sampler)
        if isinstance(policy, StoredPolicies)
        else RuleChooser(
            task, players_of(policy, task.spaces, None, sampler, generator(seed, 5)), count
        )
    )
    task, lanes = dataclasses.replace(task, pieces=chooser.pieces, hindsight=False), chooser.lanes
    numbers, totals, lengths = list(range(count)), [0.0] * count, [0] * count
    starts, reseed = [""] * count, reseed and not task.vector_size
    with contextlib.ExitStack() as stack:
        streams = stack.enter_context(EpisodeStreams(seed, task))
        stack.enter_context(staying())
        stack.enter_context(api_checked(task.factory.name))
        envs = gym_envs(task, lanes, generator(seed, 2), heartbeat)
        stack.callback(envs.close)
        streams.follow(
            [envs.env_of(lane) for lane in range(count) if reseed and not heartbeat[STOP]]
        )
        live = numbers[:episodes]
        while live and not heartbeat[STOP]:
            moving = live[:1] if chooser.in_turn and not task.vector_size else live
            if may_be_endless and max(lengths) >= LONG_STEPS:
                _warn_of_length(task.factory.name)
                # A vector cannot pause its other lanes.
                moving = live if task.vector_size else [lengths.index(max(lengths))]
            _check_finite(
                "an observation", lanes.obs if len(moving) == count else lanes.obs[moving]
            )
            if starting := [lane for lane in moving if not lengths[lane]]:
                observations = envs.observations()
                for lane in starting:
                    starts[lane] = Identity().of(observations[lane])
            lanes.live[: len(moving)] = moving
            lanes.commands[: len(moving)] = chooser.commands(envs, moving, numbers, lengths)
            envs.step(len(moving), reset=False)
            rewards, ends = lanes.rewards.tolist(), lanes.ends.tolist()
            for lane in [lane for lane in moving if ends[lane] != SKIPPED]:
                totals[lane] += rewards[lane]
                lengths[lane] += 1
                if not math.isfinite(totals[lane]):
                    _check_finite("a reward", np.array(totals[lane]))
                if ends[lane] == CUT:
                    _check_finite("an observation", lanes.final_obs[lane])
                if ends[lane] != GOES_ON or lengths[lane] == limit:
                    if cut := ends[lane] == GOES_ON:
                        envs.info.end(lane, {})
                        envs.task_returns.end(lane)
                    info, task_total = _figures(task, lanes.info[lane].tolist(), totals[lane])
                    yield Outcome(
                        numbers[lane],
                        totals[lane],
                        lengths[lane],
                        info,
                        task_total,
                        cut,
                        starts[lane],
                    )
                    if cut and not max_steps:
                        return
                    numbers[lane], totals[lane], lengths[lane] = numbers[lane] + count, 0.0, 0
                    own_seed = None
                    if reseed and numbers[lane] < episodes:
                        own_seed = streams.begin(round_of(policy, numbers[lane]), lane)
                    if numbers[lane] >= episodes or not envs.next_episode(lane, own_seed):
                        live.remove(lane)
            if not live and (live := [lane for lane in range(count) if numbers[lane] < episodes]):
                envs.restart()


def _figures(task: Task, row: list[float], total: float) -> tuple[dict[str, float], float]:
    """An episode's entries of `info`, and the task's own return."""
    info = {key.name: x for key, x in zip(task.info, row, strict=False) if math.isfinite(x)}
    return info, row[len(task.info) + TASK_RETURN] if task.has_wrappers else total


@functools.cache
def _warn_of_length(name: str) -> None:
    warn(
        f"An episode of {name} has gone on for {LONG_STEPS:,} steps. "
        f"At {GUARD_STEPS:,} it counts as endless. If the likeliest actions are stuck in a loop, "
        "stop this and give --sample."
    )


def _check_finite(what: str, values: NDArray[Any]) -> None:
    # For a few numbers, Python's own sum is the quickest test there is.
    if values.size < 64 and math.isfinite(sum(values.ravel().tolist())):
        return
    if values.dtype != np.uint8 and not np.isfinite(values).all():
        raise RunError(f"The environment returned {what} that is NaN or infinite: {values!s:.200}")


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
