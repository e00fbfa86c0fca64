"""The batches of an actor whose environments are translated.

Their steps are those of the plain batch, whose own code is translated with the environment's.
"""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ....core.processes.heartbeat import STOP, Heartbeat
from ...acting.agents import Agent
from ...acting.lanes import EPISODES, Lanes
from ..gym.separate import SeparateEnvs
from ..task import Task
from .plumbing import MaskFlattener, action_maker
from .program import Program
from .switch import Switch
from .verdict import world_of


class TranslatedEnvs(SeparateEnvs):
    """A batch with one `gymnasium.Env` in each lane, which machine code steps once it can."""

    def __init__(
        self, task: Task, lanes: Lanes, rng: np.random.Generator, heartbeat: Heartbeat
    ) -> None:
        super().__init__(task, lanes, rng, heartbeat)
        self._switch: Switch | None = None

    def fill(self, count: int, measure: bool = False) -> None:
        """Make the environments, and start translating them. Their steps never wait."""
        self._leave()
        super().fill(count)
        if self.task.translation and not self._heartbeat[STOP]:
            sources, is_awaited = self.task.translation
            twin = self._translatable_twin()
            world = world_of(self._envs, [*self.lanes, twin._heartbeat], sources)
            program = Program(SeparateEnvs.step, twin, world)
            self._switch = Switch(program, self.task.factory.name, is_awaited)

    def _translatable_twin(self) -> Any:
        """This batch, with plain members in place of those that are made for Python's speed."""
        twin: Any = copy.copy(self)
        twin._heartbeat, twin._live = np.frombuffer(self._heartbeat, np.int64), self.lanes.live
        twin._actions = action_maker(self.task.action_space, self.lanes.commands)
        if self._masks:
            twin._masks = copy.copy(self._masks)
            twin._masks.format = MaskFlattener(self._masks.format, self.task.action_space)
        return twin

    def unroll(self, agent: Agent) -> None:
        def play() -> bool:
            SeparateEnvs.unroll(self, agent)
            return bool(agent.rollout.counts[EPISODES])

        if self._switch and (not self._ranges or self._ranges.is_done):  # which Python watches
            self._switch.unroll(play, [agent], ())
        else:
            play()

    def step(self, n: int, reset: bool = True) -> None:
        if self._switch and self._switch.is_on:
            self._switch.run(n)
        else:
            super().step(n, reset)

    @property
    def is_translated(self) -> bool:
        return bool(self._switch and self._switch.is_working)

    def _leave(self) -> None:
        if self._switch:
            self._switch.leave()

    def restart(self) -> None:
        self._leave()
        super().restart()

    def call(self, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self._leave()
        super().call(method, args, kwargs)

    def notices(self) -> list[str]:
        return [*super().notices(), *filter(None, [self._switch and self._switch.notice])]

    def close(self) -> None:
        self._leave()  # an environment's `close` may read its state
        super().close()
