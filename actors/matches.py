"""Plays whole games with frozen policies, among themselves or against an opponent."""

import contextlib
import math
import statistics
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any

import numpy as np

from ..core.errors import RunError
from ..core.files import staying
from ..core.heartbeat import STOP, TICKS, Heartbeat
from ..kernels.global_generators import seeded
from ..kernels.randomness import generator
from ..policy.policy import Policy
from ..policy.rules import AnyPolicy, Player, player_of
from ..policy.stored import StoredPolicy
from ..replay.columns import GOES_ON
from .envs.faults import close_all
from .envs.games.game import Game, unknown_agent
from .envs.games.tables import Table, reward_of, table_of
from .envs.reading.info import InfoLog
from .envs.task import Task
from .episodes import GUARD_STEPS, Outcome
from .reseeding import Reseeder

# Is shown the environment at each state of a game, with the number of decisions so far.
Look = Callable[[Any, int], object]


class _PolicyPlayer:
    def __init__(self, policy: Policy, all_legal: Any, sampler: np.random.Generator | None) -> None:
        self._agent, self._sampler, self._all_legal = policy.episode(), sampler, all_legal

    def act(self, obs: Any, mask: Any, agent: Any) -> Any:
        if self._all_legal is None or mask is None:
            mask = self._all_legal
        return self._agent.act(obs, mask, sample=bool(self._sampler), rng=self._sampler)


def _seating(
    task: Task, who: AnyPolicy, sampler: np.random.Generator | None, rng: np.random.Generator
) -> Callable[[str], Player]:
    """A function that gives an agent's player for a new game."""
    assert task.game
    spaces = task.game.spaces
    if isinstance(who, StoredPolicy):
        # One that was loaded for an agent, or for none, is scored as it would act.
        policies = {agent: Policy(who, agent if who.seat is None else None) for agent in spaces}
        flags = {agent: own.network.head.flags for own in who.each for agent in own.agents}
        masks = {
            agent: np.ones(count, np.uint8) if count else None for agent, count in flags.items()
        }
        return lambda agent: _PolicyPlayer(policies[agent], masks[agent], sampler)
    new = {agent: player_of(who, own, rng) for agent, own in spaces.items()}
    return lambda agent: new[agent]()


def play_games(
    task: Task,
    policy: AnyPolicy,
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
    ours = _seating(task, policy, sampler, rng)
    theirs = ours if against is None else _seating(task, against, sampler, rng)
    figures = np.full((1, len(task.info)), np.nan)
    log, first_seed = InfoLog(task.info, figures), int(rng.integers(2**31))
    with contextlib.ExitStack() as stack:
        stack.enter_context(seeded(np.random.SeedSequence(seed, spawn_key=(3,))))
        stack.enter_context(staying())
        heartbeat[TICKS] += 1
        table = table_of(task.factory.make(first_seed, task.first_index), name)
        stack.callback(close_all, [table.env], heartbeat)
        reseeder = stack.enter_context(contextlib.closing(Reseeder(seed)))
        for number in range(episodes):
            own = game.agents if against is None else game.sides[number % len(game.sides)]
            players = {agent: (ours if agent in own else theirs)(agent) for agent in game.agents}
            if number:
                reseeder.before(number, table.env)
            how = None if number else first_seed, max_steps or GUARD_STEPS, log, look, heartbeat
            returns, length, cut = _play(table, name, players, *how)
            if heartbeat[STOP]:
                return
            row = zip(task.info, figures[0].tolist(), strict=True)
            info = {key.name: value for key, value in row if math.isfinite(value)}
            agents = {agent: returns[agent] for agent in own}
            total = statistics.fmean(agents.values())
            result = None if against is None else _result(game, own, returns)
            task_total = math.nan if task.has_wrappers else total
            yield Outcome(number, total, length, info, task_total, cut, agents, result)
            if cut and not max_steps:
                return


def _play(
    table: Table,
    name: str,
    players: Mapping[str, Player],
    seed: int | None,
    limit: int,
    log: InfoLog,
    look: Look,
    heartbeat: Heartbeat,
) -> tuple[dict[str, float], int, bool]:
    """Each agent's return, the decisions, and whether the game had to be cut."""
    returns, length, info = dict.fromkeys(players, 0.0), 0, dict[str, Any]()
    turns = table.reset(seed)
    while True:
        moves = {}
        for turn in turns:
            if (agent := str(turn.agent)) not in players:
                raise unknown_agent(name, turn.agent)
            returns[agent] += reward_of(turn, name)
            if not math.isfinite(returns[agent]):
                raise RunError(f"{name} gave {agent} a reward that is NaN or infinite.")
            if turn.info:
                log.step(0, info := turn.info)
            if turn.end == GOES_ON:
                moves[turn.agent] = players[agent].act(turn.obs, turn.mask, turn.agent)
        heartbeat[TICKS] += 1
        look(table.env, length)
        if not moves or length >= limit or heartbeat[STOP]:
            log.end(0, info)
            return returns, length, bool(moves)
        length += len(moves)
        turns = table.step(moves)


def _result(game: Game, own: Sequence[str], returns: Mapping[str, float]) -> int:
    """The side with the highest mean return wins."""
    means = {side: statistics.fmean(returns[agent] for agent in side) for side in game.sides}
    ours = means.pop(tuple(own))
    best = max(means.values())
    return 0 if math.isclose(ours, best, abs_tol=1e-9) else 1 if ours > best else -1
