"""An actor's batch of games."""

import copy
import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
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
from ..game import Game
from ..reading.info import InfoLog
from ..reading.masks import unused_mask
from ..task import Task
from .lanes import TeamLanes
from .match import Match
from .tables import Table, Turn, table_of, without_checks

if TYPE_CHECKING:
    from ...acting.agents import Agent

# In this share of the games, agents that share a policy are not told which one they are. So the
# policy also works where it is loaded without an agent's name.
_NAMELESS_SHARE = 0.1
# Under self-play, one side meets a frozen version in this share.
_FROZEN_SHARE = 0.2
_LIST, _MOVE = range(2)  # the stages of a round


class _TrainingMatch(Match):
    """A match whose turns are passed to `Games`, which chooses the moves of all matches at once."""

    pass_turn: Callable[["_TrainingMatch", str, Turn, float], None]
    frozen: frozenset[str] = frozenset()  # the agents that an old version plays
    nameless = False  # agents that share a policy are not told which one they are
    state: Any = None  # for a central critic, once it has been read in this step

    def on_turn(self, agent: str, turn: Turn, reward: float) -> None:
        self.pass_turn(self, agent, turn, reward)


class Games(Envs):
    """A batch of games, with a lane for each of their agents.

    `agents` has an `Agent` for each policy and then, under self-play, one for each frozen policy.
    """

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
        # The rows of that table which the present round has added, and their number.
        self._just_ended = np.zeros((count, FIRST_INFO + len(task.info) + len(self._seats)))
        self._ends = np.zeros(1, np.int64)
        self._matches: list[_TrainingMatch] = []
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
        self.fill_rollouts(agent)
        late = [team.carry() for team in self._teams]
        self.late = [version for own in late[: len(self._learning)] for version in own]

    def fill_rollouts(self, agent: "Agent") -> None:
        """Play rounds, in each of which every game makes a step, until the rollouts are full."""
        teams, began, inference = self._teams, time.perf_counter_ns(), 0
        self._ended = []
        while not self._heartbeat[STOP]:
            self.play(_LIST)
            acting = time.perf_counter_ns()
            for team in teams:
                team.act()
            inference += time.perf_counter_ns() - acting
            self.play(_MOVE)
            self._ended += self._just_ended[: self._ends[0]].tolist()
            has_room = [team.record() for team in teams]
            rows = sum(team.agent.rollout.counts[ROWS] for team in self._learning)
            if rows >= agent.buffer.wanted or not all(has_room):
                break
        counts = agent.rollout.counts
        counts[INFERENCE_NS] = inference
        counts[ENVIRONMENT_NS] = time.perf_counter_ns() - began - inference

    def play(self, stage: int) -> None:
        """Do the part of a round that comes before the agents act, or the part that comes after.

        All that it gives the rest of the round is in arrays, so that it can be translated.
        """
        if stage == _LIST:
            for team in self._teams:
                team.list_waiting()
            return
        for team in self._teams:
            for game, mover, action in team.moves():
                self._matches[game].moves[mover] = action
        self._ends[0] = 0
        for match in self._matches:
            match.state = None
            match.step()
            if not match.table.waiting:
                self._end(match)
                self._begin(match)
        for team in self._teams:
            team.list_closed()

    def episodes(self, agent: "Agent") -> Doubles:
        return np.array(self._ended).reshape(-1, self._just_ended.shape[1])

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
        table, agents = table_of(env, self._name), self._game.agents
        match = _TrainingMatch(table, agents, self._heartbeat, self._info, lane=index)
        match.pass_turn = self._record_turn
        self._matches.append(match)
        self._begin(match, seed)

    def _begin(self, match: _TrainingMatch, seed: int | None = None) -> None:
        """Start a game, and draw whether its agents are nameless or meet a frozen version."""
        game, chance = self._game, self._rng.random()
        shares = len(self._seats) > len(game.teams)
        match.nameless, match.frozen = shares and chance < _NAMELESS_SHARE, frozenset()
        if self._frozen and chance > 1 - _FROZEN_SHARE:
            learning = game.sides[self._rng.integers(len(game.sides))]
            match.frozen = frozenset(self._seats).difference(learning)
        match.state = None
        match.begin(match.table.reset(seed))

    def _record_turn(self, match: _TrainingMatch, agent: str, turn: Turn, reward: float) -> None:
        """Pass a turn to the lanes of the policy that plays this agent."""
        if self._game.state and match.state is None and turn.end != TERMINATED:
            # To read the state is to observe again, perhaps into the same arrays.
            turn = turn._replace(obs=copy.deepcopy(turn.obs), info={KEY: copy.deepcopy(turn.mask)})
            match.state = self._state.read(match.table)
        policy, seat, seats = self._seats[agent]
        team = (self._frozen if agent in match.frozen else self._learning)[policy]
        shown = seats if match.nameless else seat
        try:
            team.record_turn(match.lane, seat, shown, turn, reward, match.state)
        except InputError as error:
            raise InputError(f"{agent} of {self._name}: {error}") from None
        if not team.masked and turn.end == GOES_ON and turn.mask is not None:
            self._unused_mask = unused_mask(self._name, f"what {agent} is told")

    def _end(self, match: _TrainingMatch) -> None:
        """Add a finished game to the table of episodes.

        Its mean return is NaN with frozen or nameless agents, since such a game does not show how
        good the present version is.
        """
        for team in self._teams:
            team.end_game(match.lane)
        returns = list(match.returns.values())
        if not math.isfinite(mean := sum(returns) / len(returns)):
            raise RunError(f"The environment returned a reward that is NaN or infinite: {mean}.")
        match.end()
        shown = math.nan if match.frozen or match.nameless else mean
        row = [shown, match.decisions, *self._figures[match.lane].tolist(), *returns]
        self._just_ended[self._ends[0]] = row
        self._ends[0] += 1


class _StateReader:
    """Reads a game's state for a central critic: its `state()`, or else all observations.

    An agent that is out of the game has zeros for its observation.
    """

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
