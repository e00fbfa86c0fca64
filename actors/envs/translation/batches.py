"""The batches of an actor whose environments are translated.

Their steps are those of the plain batches, whose own code is translated with the environment's.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ....core.processes.heartbeat import STOP, TICKS, Heartbeat
from ...acting.agents import Agent
from ...acting.lanes import ROWS
from ..base import Envs
from ..games.batch import Games
from ..gym.separate import SeparateEnvs
from ..task import Task
from .checking import Played, Trial
from .plumbing import MaskFlattener, PlainPiece, action_maker
from .program import Program
from .switch import Switch
from .verdict import parts_of, world_of

_LEAST_TRIAL_STEPS, _MOST_TRIAL_STEPS = 256, 1024
_STRIDE = 7919  # a prime, so that trials come to all lanes


class _Translating(Envs):
    """What both kinds of batch do about their translation. It comes first among their bases."""

    _switch: Switch | None = None
    _heartbeat: Heartbeat
    _rollouts = 0

    def _translate(
        self,
        function: Callable[[Any, int], object],
        task: Task,
        envs: Sequence[Any],
        shared: Sequence[Any],
        stand_ins: Sequence[tuple[Any, Any]],
    ) -> None:
        """Start translating a method of the plain batch.

        shared:    the arrays through which that method meets the agents
        stand_ins: pairs of a member that cannot be translated, and one to take for it
        """
        assert task.translation
        if not self._heartbeat[STOP]:
            heartbeat = np.frombuffer(self._heartbeat, np.int64)
            stand_ins = [*stand_ins, (self._heartbeat, heartbeat)]
            world = world_of(envs, task.translation.sources, [*shared, heartbeat], stand_ins)
            world.tick, self._parts = self._tick, [set(map(id, parts_of(env))) for env in envs]
            program = Program(function, self, world)
            self._switch = Switch(program, task.factory.name, task.translation.is_awaited)

    def _tick(self) -> None:
        self._heartbeat[TICKS] += 1

    def _ids_except(self, lane: int | None) -> set[int]:
        """The ids of all environments and their wrappers, except for those of one lane."""
        return set().union(*(own for at, own in enumerate(self._parts) if at != lane))

    def _leave(self) -> None:
        if self._switch:
            self._switch.leave()

    @property
    def is_translated(self) -> bool:
        return bool(self._switch and self._switch.is_on)

    @property
    def is_compiling(self) -> bool:
        return bool(self._switch and self._switch.is_compiling)

    def restart(self) -> None:
        self._leave()
        super().restart()  # type: ignore[safe-super]

    def call(self, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self._leave()
        super().call(method, args, kwargs)  # type: ignore[safe-super]

    def notices(self) -> list[str]:
        self._rollouts += 1
        if self._switch and self._rollouts.bit_count() == 1:  # ever more seldom
            self._switch.show(self._ids_except(None))  # what the plain batch has noticed
        notice = self._switch.notice if self._switch else None
        return [*super().notices(), *filter(None, [notice])]  # type: ignore[safe-super]

    def close(self) -> None:
        self._leave()  # an environment's `close` may read its state
        if self._switch:
            self._switch.close()
        super().close()  # type: ignore[safe-super]


class TranslatedEnvs(_Translating, SeparateEnvs):
    """A batch with one `gymnasium.Env` in each lane, which machine code steps once it can."""

    def fill(self, count: int, measure: bool = False) -> None:
        """Make the environments, and start translating them. Their steps never wait."""
        self._leave()
        super().fill(count)
        lanes, actions = self.lanes, self.task.action_space
        stand_ins: list[tuple[Any, Any]] = [
            (self._live, lanes.live),
            (self._actions, action_maker(actions, lanes.commands)),
        ]
        if pieces := self.task.pieces:
            stand_ins.append((pieces, PlainPiece.all_of(pieces)))
        if self._masks:
            stand_ins.append((self._masks.format, MaskFlattener(self._masks.format, actions)))
        self._translate(SeparateEnvs.step, self.task, self._envs, lanes, stand_ins)

    def watch_precision(self) -> None:
        """Begin with the first observation, which mostly shows that there is nothing to watch."""
        super().watch_precision()
        if self._ranges and self.task.stack == 1:
            self._ranges.see(self._raw_obs[0])

    def unroll(self, agent: Agent) -> None:
        play = functools.partial(super().unroll, agent)
        if self._switch and (not self._ranges or self._ranges.is_done):  # which Python watches
            self._switch.unroll(play, lambda: self._trial(agent), [agent])
        else:
            play()

    def _trial(self, agent: Agent) -> Trial:
        lane = self._rollouts * _STRIDE % self.copies
        return Trial(lambda: self._play_on(agent, lane), self._ids_except(lane))

    def _play_on(self, agent: Agent, lane: int) -> Played:
        """Let the agent play on in one lane, to an episode's end."""
        lanes, has_ended = self.lanes, False
        columns = [column[lane, ...] for column in lanes if column is not lanes.commands]
        results: list[Any] = []
        for steps in range(1, _MOST_TRIAL_STEPS + 1):
            lanes.live[0], agent.rollout.lengths[lane], agent.rollout.counts[:] = lane, 0, 0
            agent.act(1)
            self.step(1)
            results.append([column.copy() for column in columns])
            agent.record(1)
            has_ended |= bool(lanes.ends[lane])
            if has_ended and steps >= _LEAST_TRIAL_STEPS:
                break
        return Played(steps, list(map(np.array, zip(*results, strict=True))))

    def step(self, n: int, reset: bool = True) -> None:
        if self._switch and self._switch.is_on:
            self._switch.run(n)
        else:
            super().step(n, reset)


class TranslatedGames(_Translating, Games):
    """A batch of games, whose rounds machine code plays once it can."""

    def __init__(
        self,
        tasks: Sequence[Task],
        agents: Sequence[Agent],
        count: int,
        rng: np.random.Generator,
        heartbeat: Heartbeat,
    ) -> None:
        super().__init__(tasks, agents, count, rng, heartbeat)
        self._agents, stand_ins = agents, list[tuple[Any, Any]]()
        self._outputs = [self._figures, self._just_ended, self._ends]
        shared = [x for own in agents for x in (*own.lanes, own.rollout.rows, own.rollout.lengths)]
        for team, own in zip(self._teams, [*tasks, *tasks], strict=False):
            self._outputs += team.is_open, team.listed
            stand_ins += [(team.actions, action_maker(own.action_space, team.agent.lanes.commands))]
            stand_ins += [(own.pieces, PlainPiece.all_of(own.pieces))] if own.pieces else []
            if team.format:
                stand_ins += [(team.format, MaskFlattener(team.format, own.action_space))]
        envs = [match.table.env for match in self._matches]
        self._translate(Games.play, tasks[0], envs, [*shared, *self._outputs], stand_ins)

    def fill_rollouts(self, agent: Agent) -> None:
        play = functools.partial(super().fill_rollouts, agent)

        def play_once() -> Played:
            play()
            results = [self.episodes(agent), *self._outputs]
            for own in self._agents:
                columns = (array for _, _, array in own.buffer.steps.columns())
                results += *columns, *own.lanes, own.rollout.lengths
            return Played(int(agent.rollout.counts[ROWS]), list(map(np.copy, results)))

        if self._switch:
            self._switch.unroll(play, lambda: Trial(play_once), self._agents, self._outputs)
        else:
            play()

    def play(self, stage: int) -> None:
        if self._switch and self._switch.is_on:
            self._switch.run(stage)
        else:
            super().play(stage)
