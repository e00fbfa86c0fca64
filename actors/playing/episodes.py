"""Plays whole episodes of the stock environment with a frozen policy."""

import contextlib
import dataclasses
import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.errors import RunError, warn
from ...core.files import restoring_cwd
from ...core.identity import Identity
from ...core.processes.heartbeat import STOP, Heartbeat, new_heartbeat
from ...kernels.randomness import generator
from ...policy.rules import AnyPolicy
from ...policy.stored import StoredPolicies
from ...replay.columns import CUT, GOES_ON
from ..acting.lanes import SKIPPED
from ..envs.faults import api_checked
from ..envs.kinds import gym_envs
from ..envs.reading.info import named_figures
from ..envs.reading.task_returns import TASK_RETURN
from ..envs.task import Task
from .choosers import Chooser, PolicyChooser, RuleChooser
from .games import play_games
from .players import Alternation, players_of, round_of
from .series import Look, Outcome, Outcomes, Playthrough, Series
from .streams import ENV_STREAM, RULE_STREAM, EpisodeStreams

# An environment may never end an episode. This is two years of minutes.
GUARD_STEPS = 1_000_000
# An episode of this length goes on alone, so that an endless task costs one guard and not many.
LONG_STEPS = 50_000


def play(
    task: Task,
    player: AnyPolicy | Alternation,
    series: Series,
    *,
    heartbeat: Heartbeat | None = None,
    look: Look | None = None,
) -> Outcomes:
    """Play a series of episodes, of one agent or of a game, and yield each as it ends.

    Without `max_steps`, an episode that reaches the guard is the last: the score is void anyway.
    `look` is shown each state of the first copy of the environment.
    """
    limit = series.max_steps or max(task.time_limit or 0, GUARD_STEPS)
    sampler = generator(series.seed) if series.sample else None
    streams = EpisodeStreams(series.seed, task)
    playthrough = Playthrough(
        task, player, series, limit, sampler, streams, heartbeat or new_heartbeat()
    )
    outcomes = play_games(playthrough, look) if task.game else _play_alone(playthrough, look)
    with streams, restoring_cwd(), contextlib.closing(outcomes):
        for outcome in outcomes:
            yield outcome
            if outcome.cut and not series.max_steps:
                return


def _play_alone(playthrough: Playthrough, look: Look | None) -> Outcomes:
    """Play a single agent's episodes, on one copy of the environment or several.

    Each copy plays a fixed share of them, since the first to finish would favour the short.
    """
    task, player, series, limit, sampler, streams, heartbeat = playthrough
    episodes, count = series.episodes, task.vector_size or min(series.episodes, series.copies)
    may_be_endless = not (series.max_steps or task.time_limit)
    chooser: Chooser
    if isinstance(player, StoredPolicies):
        chooser = PolicyChooser(task, player.policies[0], count, sampler)
    else:
        new_player = players_of(
            player, task.spaces, None, sampler, generator(series.seed, RULE_STREAM)
        )
        chooser = RuleChooser(task, new_player, count)
    task, lanes = dataclasses.replace(task, pieces=chooser.pieces, hindsight=False), chooser.lanes
    numbers, totals, lengths = list(range(count)), [0.0] * count, [0] * count
    starts, reseed = [""] * count, series.reseed and not task.vector_size
    envs = gym_envs(task, lanes, generator(series.seed, ENV_STREAM), heartbeat)
    with api_checked(task.factory.name), contextlib.closing(envs):
        envs.fill(count)
        if heartbeat[STOP]:
            return
        streams.follow([envs.env_of(lane) for lane in range(count) if reseed])
        live = numbers[:episodes]
        while live and not heartbeat[STOP]:
            moving = live[:1] if chooser.in_turn and not task.vector_size else live
            if may_be_endless and max(lengths) >= LONG_STEPS:
                _warn_of_length(task.factory.name)
                # A vector cannot pause its other lanes.
                moving = live if task.vector_size else [lengths.index(max(lengths))]
            seen = lanes.obs if len(moving) == count else lanes.obs[moving]
            _check_finite("an observation", seen)
            if starting := [lane for lane in moving if not lengths[lane]]:
                observations = envs.observations()
                for lane in starting:
                    starts[lane] = Identity().of(observations[lane])
            if look and not lengths[0]:
                look(envs.env_of(0), 0)
            lanes.live[: len(moving)] = moving
            lanes.commands[: len(moving)] = chooser.commands(envs, moving, numbers, lengths)
            envs.step(len(moving), reset=False)
            if look:
                look(envs.env_of(0), lengths[0] + 1)
            rewards, ends = lanes.rewards.tolist(), lanes.ends.tolist()
            for lane in [lane for lane in moving if ends[lane] != SKIPPED]:
                totals[lane] += rewards[lane]
                lengths[lane] += 1
                if not math.isfinite(totals[lane]):
                    _check_finite("a reward", np.array(totals[lane]))
                if ends[lane] == CUT:
                    _check_finite("an observation", lanes.final_obs[lane])
                if ends[lane] == GOES_ON and lengths[lane] != limit:
                    continue
                if cut := ends[lane] == GOES_ON:
                    envs.info.end(lane, {})
                    envs.task_returns.end(lane)
                figures = lanes.info[lane].tolist()
                own_return = figures[len(task.info) + TASK_RETURN] if task.has_wrappers else None
                yield Outcome(
                    number=numbers[lane],
                    total=totals[lane],
                    length=lengths[lane],
                    info=named_figures(task.info, figures),
                    task_total=totals[lane] if own_return is None else own_return,
                    cut=cut,
                    start=starts[lane],
                )
                numbers[lane], totals[lane], lengths[lane] = numbers[lane] + count, 0.0, 0
                own_seed = None
                if reseed and numbers[lane] < episodes:
                    own_seed = streams.begin(round_of(player, numbers[lane]), lane)
                if numbers[lane] >= episodes or not envs.next_episode(lane, own_seed):
                    live.remove(lane)
            if not live and (live := [lane for lane in range(count) if numbers[lane] < episodes]):
                envs.restart()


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
