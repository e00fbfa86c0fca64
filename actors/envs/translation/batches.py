"""The batches of an actor whose environments are translated.

Their steps are those of the plain batches, whose own code is translated with the environment's.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ....core.processes.heartbeat import STOP, Heartbeat
from ...acting.agents import Agent
from ...acting.lanes import EPISODES
from ..base import Envs
from ..games.batch import Games
from ..gym.separate import SeparateEnvs
from ..task import Task
from .plumbing import MaskFlattener, PlainPiece, action_maker
from .program import Program
from .switch import Switch
from .verdict import world_of


class _Translating(Envs):
    """What both kinds of batch do about their translation. It comes first among their bases."""

    _switch: Switch | None = None
    _heartbeat: Heartbeat

    def _translate(
        self,
        function: Callable[[Any, int], object],
        task: Task,
        envs: Sequence[Any],
        shared: Sequence[Any],
        stand_ins: Sequence[tuple[Any, Any]],
    ) -> None:
        """Start translating a method of the plain batch. The last two are as for `World`."""
        assert task.translation
        if not self._heartbeat[STOP]:
            heartbeat = np.frombuffer(self._heartbeat, np.int64)
            stand_ins = [*stand_ins, (self._heartbeat, heartbeat)]
            world = world_of(envs, task.translation.sources, [*shared, heartbeat], stand_ins)
            program = Program(function, self, world)
            self._switch = Switch(program, task.factory.name, task.translation.is_awaited)

    def _leave(self) -> None:
        if self._switch:
            self._switch.leave()

    @property
    def is_translated(self) -> bool:
        return bool(self._switch and self._switch.is_working)

    def restart(self) -> None:
        self._leave()
        super().restart()  # type: ignore[safe-super]

    def call(self, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self._leave()
        super().call(method, args, kwargs)  # type: ignore[safe-super]

    def notices(self) -> list[str]:
        return [*super().notices(), *filter(None, [self._switch and self._switch.notice])]  # type: ignore[safe-super]

    def close(self) -> None:
        self._leave()  # an environment's `close` may read its state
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

    def unroll(self, agent: Agent) -> None:
        def play() -> bool:
            SeparateEnvs.unroll(self, agent)
            return bool(agent.rollout.counts[EPISODES])

        if self._switch and (not self._ranges or self._ranges.is_done):  # which Python watches
            self._switch.unroll(play, [agent])
        else:
            play()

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
        def play() -> bool:
            Games.fill_rollouts(self, agent)
            return bool(self._ended)

        if self._switch:
            self._switch.unroll(play, self._agents, self._outputs)
        else:
            play()

    def play(self, stage: int) -> None:
        if self._switch and self._switch.is_on:
            self._switch.run(stage)
        else:
            super().play(stage)
