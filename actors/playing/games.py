"""Plays whole games with frozen policies, among themselves or against an opponent."""

import itertools
import math
import statistics
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ...core.errors import RunError
from ...core.identity import Identity
from ...core.processes.heartbeat import STOP, TICKS
from ...kernels.randomness import generator
from ...policy.rules import AnyPolicy, Player
from ...replay.columns import GOES_ON
from ..envs.faults import close_all
from ..envs.game import Game
from ..envs.games.match import Match
from ..envs.games.tables import Turn, table_of
from ..envs.reading.info import InfoLog, named_figures
from .players import Alternation, players_of, round_of
from .series import Look, Outcome, Outcomes, Playthrough
from .streams import ENV_STREAM


class _ScoredMatch(Match):
    """A match in which each agent has a player of its own, who moves at once."""

    players: Mapping[str, Player]
    start: str  # a hash of the game's first observation

    def on_turn(self, agent: str, turn: Turn, reward: float) -> None:
        if not math.isfinite(self.returns[agent]):
            raise RunError(f"{self.table.name} gave {agent} a reward that is NaN or infinite.")
        self.start = self.start or Identity().of(turn.obs)
        if turn.end == GOES_ON:
            self.moves[turn.agent] = self.players[agent].act(turn.obs, turn.mask, turn.agent)


def play_games(playthrough: Playthrough, look: Look | None) -> Outcomes:
    """The part of `play` for a game. Against an opponent, the player takes each side in turn."""
    task, player, series, limit, sampler, streams, heartbeat = playthrough
    game, against, rng = task.game, series.against, generator(series.seed, ENV_STREAM)
    assert game

    def seated(who: AnyPolicy | Alternation) -> dict[str, Callable[[int], Player]]:
        return {x: players_of(who, spaces, x, sampler, rng) for x, spaces in game.spaces.items()}

    ours = seated(player)
    theirs = ours if against is None else seated(against)
    figures, first_seed = np.full((1, len(task.info)), np.nan), int(rng.integers(2**31))
    heartbeat[TICKS] += 1
    table = table_of(task.factory.make(first_seed, task.first_index), task.factory.name)
    match = _ScoredMatch(table, game.agents, heartbeat, InfoLog(task.info, figures))
    try:
        for number in range(series.episodes):
            round_ = round_of(player, number)
            own = game.agents if against is None else game.sides[round_ % len(game.sides)]
            turns = table.reset(streams.begin(round_, 0) if number else first_seed)
            if not number:  # a table resets only once its first turn is asked for
                turns = itertools.chain([next(turns)], turns)
                streams.follow([table.env])
            match.players = {x: (ours if x in own else theirs)[x](number) for x in game.agents}
            match.start = ""
            match.begin(turns)
            while True:
                if look:
                    look(table.env, match.decisions)
                if heartbeat[STOP]:
                    return
                if not match.moves or match.decisions >= limit:
                    break
                match.step()
            match.end()
            agents = {agent: match.returns[agent] for agent in own}
            total = statistics.fmean(agents.values())
            yield Outcome(
                number=number,
                total=total,
                length=match.decisions,
                info=named_figures(task.info, figures[0].tolist()),
                task_total=math.nan if task.has_wrappers else total,
                cut=bool(match.moves),
                start=match.start,
                agents=agents,
                result=None if against is None else _result(game, own, match.returns),
            )
    finally:
        close_all([table.env], heartbeat)


def _result(game: Game, own: Sequence[str], returns: Mapping[str, float]) -> int:
    """1 if the agents `own` won, 0 for a draw and -1 for a loss, by each side's mean return."""
    means = {side: statistics.fmean(returns[agent] for agent in side) for side in game.sides}
    ours = means.pop(tuple(own))
    best = max(means.values())
    return 0 if math.isclose(ours, best, abs_tol=1e-9) else 1 if ours > best else -1
