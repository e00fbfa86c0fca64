"""Plays whole games with frozen policies, among themselves or against an opponent."""

import contextlib
import itertools
import math
import statistics
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...core.errors import RunError
from ...core.files import staying
from ...core.identity import Identity
from ...core.processes.heartbeat import STOP, TICKS, Heartbeat
from ...kernels.randomness import generator
from ...policy.rules import AnyPolicy, Player
from ...replay.columns import GOES_ON
from ..envs.faults import close_all
from ..envs.game import Game, unknown_agent
from ..envs.games.tables import Table, Turn, reward_of, table_of
from ..envs.reading.info import InfoLog
from ..envs.task import Task
from .episodes import GUARD_STEPS, Outcome
from .players import Turns, players_of, round_of
from .streams import EpisodeStreams

# Is shown the environment at each state of a game, with the number of decisions so far.
Look = Callable[[Any, int], object]


class _Played(NamedTuple):
    returns: dict[str, float]  # of each agent
    length: int  # in decisions
    cut: bool
    start: str  # a hash of the first observation


def play_games(
    task: Task,
    policy: AnyPolicy | Turns,
    episodes: int,
    seed: int,
    heartbeat: Heartbeat,
    max_steps: int | None = None,
    sampler: np.random.Generator | None = None,
    against: AnyPolicy | None = None,
    look: Look = lambda *_: None,
) -> Generator[Outcome, None, None]:
    """Games as they end, under the likeliest actions or ones drawn with `sampler`.

    `against` an opponent, the policy takes each side in turn.
    """
    game, name, rng = task.game, task.factory.name, generator(seed, 2)
    assert game

    def seated(who: AnyPolicy | Turns) -> dict[str, Callable[[int], Player]]:
        return {x: players_of(who, spaces, x, sampler, rng) for x, spaces in game.spaces.items()}

    ours = seated(policy)
    theirs = ours if against is None else seated(against)
    figures = np.full((1, len(task.info)), np.nan)
    log, first_seed = InfoLog(task.info, figures), int(rng.integers(2**31))
    with contextlib.ExitStack() as stack:
        streams = stack.enter_context(EpisodeStreams(seed, task))
        stack.enter_context(staying())
        heartbeat[TICKS] += 1
        table = table_of(task.factory.make(first_seed, task.first_index), name)
        stack.callback(close_all, [table.env], heartbeat)
        for number in range(episodes):
            turn = round_of(policy, number)
            own = game.agents if against is None else game.sides[turn % len(game.sides)]
            if number:
                turns = table.reset(streams.begin(turn, 0))
            else:
                turns = _first_reset(table, first_seed, streams)
            players = {x: (ours if x in own else theirs)[x](number) for x in game.agents}
            returns, length, cut, start = _play(
                table, name, players, turns, max_steps or GUARD_STEPS, log, look, heartbeat
            )
            if heartbeat[STOP]:
                return
            row = zip(task.info, figures[0].tolist(), strict=True)
            info = {key.name: value for key, value in row if math.isfinite(value)}
            agents = {agent: returns[agent] for agent in own}
            total = statistics.fmean(agents.values())
            result = None if against is None else _result(game, own, returns)
            task_total = math.nan if task.has_wrappers else total
            yield Outcome(number, total, length, info, task_total, cut, start, agents, result)
            if cut and not max_steps:
                return


def _first_reset(table: Table, seed: int, streams: EpisodeStreams) -> Iterator[Turn]:
    """A table resets only once its first turn is asked for, and the streams follow from there."""
    turns = table.reset(seed)
    first = next(turns)
    streams.follow([table.env])
    return itertools.chain([first], turns)


def _play(
    table: Table,
    name: str,
    players: Mapping[str, Player],
    turns: Iterator[Turn],
    limit: int,
    log: InfoLog,
    look: Look,
    heartbeat: Heartbeat,
) -> _Played:
    """One game, from the `turns` of its reset."""
    returns, length, info = dict.fromkeys(players, 0.0), 0, dict[str, Any]()
    start = ""
    while True:
        moves = {}
        for turn in turns:
            if (agent := str(turn.agent)) not in players:
                raise unknown_agent(name, turn.agent)
            returns[agent] += reward_of(turn, name)
            if not math.isfinite(returns[agent]):
                raise RunError(f"{name} gave {agent} a reward that is NaN or infinite.")
            start = start or Identity().of(turn.obs)
            if turn.step_info:
                log.step(0, info := turn.step_info)
            if turn.end == GOES_ON:
                moves[turn.agent] = players[agent].act(turn.obs, turn.mask, turn.agent)
        heartbeat[TICKS] += 1
        look(table.env, length)
        if not moves or length >= limit or heartbeat[STOP]:
            log.end(0, info)
            return _Played(returns, length, bool(moves), start)
        length += len(moves)
        turns = table.step(moves)


def _result(game: Game, own: Sequence[str], returns: Mapping[str, float]) -> int:
    """The side with the highest mean return wins."""
    means = {side: statistics.fmean(returns[agent] for agent in side) for side in game.sides}
    ours = means.pop(tuple(own))
    best = max(means.values())
    return 0 if math.isclose(ours, best, abs_tol=1e-9) else 1 if ours > best else -1
