"""An actor's batch of games."""

import copy
import math
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ....core.arrays import Doubles
from ....core.errors import InputError, RunError, explained
from ....core.processes.heartbeat import STOP, TICKS, Heartbeat
from ....policy.spaces import observation_size
from ....policy.spaces.masks import KEY
from ....policy.spaces.reading import flattener
from ....replay.columns import GOES_ON, TERMINATED
from ....replay.trajectory import FIRST_INFO
from ...acting.lanes import ENVIRONMENT_NS, INFERENCE_NS, ROWS
from ..base import Envs
from ..faults import close_all
from ..game import Game, unknown_agent
from ..reading.info import InfoLog
from ..reading.masks import unused_mask
from ..task import Task
from .lanes import TeamLanes
from .tables import Table, Turn, reward_of, table_of, without_checks

if TYPE_CHECKING:
    from ...acting.agents import Agent

# In this share of the games, agents that share a policy are not told which one they are. So the
# policy also works where it is loaded without an agent's name.
_NAMELESS_SHARE = 0.1
# Under self-play, one side meets a frozen version in this share.
_FROZEN_SHARE = 0.2


class _Match:
    """One environment, and the game that is going on in it."""

    def __init__(self, table: Table, index: int) -> None:
        self.table, self.index = table, index
        self.moves: dict[Any, Any] = {}
        self.returns: dict[str, float] = {}
        self.frozen: frozenset[str] = frozenset()  # the agents that an old version plays
        self.nameless, self.decisions, self.info = False, 0, dict[str, Any]()


class Games(Envs):
    """`agents` has one for each policy and then, under self-play, one for each frozen policy."""

    def __init__(
        self,
        tasks: Sequence[Task],
        agents: Sequence["Agent"],
        count: int,
        rng: np.random.Generator,
        heartbeat: Heartbeat,
    ) -> None:
        task, self._rng, self._heartbeat, self._home = tasks[0], rng, heartbeat, Path.cwd()
        assert task.game
        self._game, self._name, teams = task.game, task.factory.name, task.game.teams
        self._learning = list(map(TeamLanes, tasks, teams, agents))
        self._frozen = list(map(TeamLanes, tasks, teams, agents[len(teams) :]))
        self._teams = self._learning + self._frozen
        self._seats = {
            agent: (policy, seat, len(team.agents))
            for policy, team in enumerate(teams)
            for seat, agent in enumerate(team.agents)
        }
        self._figures = np.full((count, len(task.info)), np.nan)
        self._info, self._state = InfoLog(task.info, self._figures), _StateReader(task.game)
        self._ended: list[list[float]] = []
        self._matches: list[_Match] = []
        self._unused_mask: str | None = None
        heartbeat[TICKS] += 1  # from here on, a silence is the environment's
        try:
            for index, seed in enumerate(rng.integers(2**31, size=count).tolist()):
                if not heartbeat[STOP]:
                    self._start(task, index, seed, all(own.has_masks for own in tasks))
        except BaseException:
            self.close()
            raise

    def unroll(self, agent: "Agent") -> None:
        teams, matches, began = self._teams, self._matches, time.perf_counter_ns()
        learning, inference = self._learning, 0
        self._ended = []
        for team in teams:
            team.late = []
        while not self._heartbeat[STOP]:
            acting = time.perf_counter_ns()
            for team in teams:
                for game, mover, action in team.act():
                    matches[game].moves[mover] = action
            inference += time.perf_counter_ns() - acting
            for match in matches:
                self._step(match)
            has_room = [team.record() for team in teams]
            rows = sum(team.agent.rollout.counts[ROWS] for team in learning)
            if rows >= agent.buffer.wanted or not all(has_room):
                break
        for team in teams:
            team.carry()
        self.late = [version for team in learning for version in team.late]
        counts = agent.rollout.counts
        counts[INFERENCE_NS] = inference
        counts[ENVIRONMENT_NS] = time.perf_counter_ns() - began - inference

    def episodes(self, agent: "Agent") -> Doubles:
        width = FIRST_INFO + self._figures.shape[1] + len(self._seats)
        return np.array(self._ended).reshape(-1, width)

    def restart(self) -> None:
        for team in self._teams:
            team.forget()
        for match in self._matches:
            self._begin(match)

    def call(self, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        for match in self._matches:
            env = match.table.env
            function = getattr(env, method, None) or getattr(env.unwrapped, method)
            function(*copy.deepcopy(args), **copy.deepcopy(kwargs))
            self._heartbeat[TICKS] += 1

    def notices(self) -> list[str]:
        return [*filter(None, [self._unused_mask]), *self._info.notices()]

    def close(self) -> None:
        close_all([match.table.env for match in self._matches], self._heartbeat)
        self._matches = []
        os.chdir(self._home)

    def _start(self, task: Task, index: int, seed: int, masked: bool) -> None:
        os.chdir(self._home)
        env = without_checks(task.factory.make(seed, task.first_index + index), masked)
        if index and env.unwrapped is self._matches[-1].table.env.unwrapped:
            raise InputError(f"{self._name} must make a new environment at each call.")
        self._matches.append(match := _Match(table_of(env, self._name), index))
        self._begin(match, seed)

    def _begin(self, match: _Match, seed: int | None = None) -> None:
        game, chance = self._game, self._rng.random()
        shares = len(self._seats) > len(game.teams)
        match.nameless, match.frozen = shares and chance < _NAMELESS_SHARE, frozenset()
        if self._frozen and chance > 1 - _FROZEN_SHARE:
            learning = game.sides[self._rng.integers(len(game.sides))]
            match.frozen = frozenset(self._seats).difference(learning)
        match.returns, match.decisions = dict.fromkeys(game.agents, 0.0), 0
        self._info.clear(match.index)
        self._see(match, match.table.reset(seed))

    def _step(self, match: _Match) -> None:
        moves, match.moves = match.moves, {}
        match.decisions += len(moves)
        self._see(match, match.table.step(moves))
        if not match.table.waiting:
            self._end(match)
            self._begin(match)

    def _see(self, match: _Match, turns: Iterable[Turn]) -> None:
        state = None
        for turn in turns:
            if (name := str(turn.agent)) not in self._seats:
                raise unknown_agent(self._name, turn.agent)
            (policy, seat, seats), reward = self._seats[name], reward_of(turn, self._name)
            match.returns[name] += reward
            if info := turn.step_info:
                match.info = info
                if self._info.asked:
                    self._info.step(match.index, info)
            if self._game.state and state is None and turn.end != TERMINATED:
                # To read the state is to observe again, perhaps into the same arrays.
                turn = turn._replace(
                    obs=copy.deepcopy(turn.obs), info={KEY: copy.deepcopy(turn.mask)}
                )
                state = self._state.read(match.table)
            team = (self._frozen if name in match.frozen else self._learning)[policy]
            try:
                team.see(match.index, seat, seats if match.nameless else seat, turn, reward, state)
            except InputError as error:
                raise InputError(f"{name} of {self._name}: {error}") from None
            if not team.masked and turn.end == GOES_ON and turn.mask is not None:
                self._unused_mask = unused_mask(self._name, f"what {name} is told")
        self._heartbeat[TICKS] += 1

    def _end(self, match: _Match) -> None:
        """Only a game of the present version, with its agents' names, tells how good that is."""
        returns = list(match.returns.values())
        if not math.isfinite(mean := sum(returns) / len(returns)):
            raise RunError(f"The environment returned a reward that is NaN or infinite: {mean}.")
        self._info.end(match.index, match.info)
        match.info, shown = {}, math.nan if match.frozen or match.nameless else mean
        self._ended.append([shown, match.decisions, *self._figures[match.index].tolist(), *returns])


class _StateReader:
    """What a central critic sees. An agent that is out of the game sees zeros."""

    def __init__(self, game: Game) -> None:
        self._has_state, self._size, self._parts = game.has_state, 0, {}
        for agent, (space, _) in game.spaces.items():
            start, self._size = self._size, self._size + observation_size(space)
            self._parts[agent] = flattener(space), slice(start, self._size)

    def read(self, table: Table) -> Any:
        if self._has_state:
            try:
                return np.array(table.env.state()).ravel()
            except Exception as error:
                cause = (
                    f"The game's state(), which --central-critic needs, failed: {explained(error)}"
                )
                raise RunError(cause) from error
        state = np.zeros(self._size)
        for agent, obs in table.observations():
            if obs is not None and str(agent) in self._parts:
                flatten, place = self._parts[str(agent)]
                state[place] = flatten(obs)
        return state
