"""The one loop over a game's turns. Training, probing and scoring differ only in who moves."""

import abc
from collections.abc import Iterable
from typing import Any

import numpy as np

from ....core.errors import InputError
from ....core.processes.heartbeat import TICKS, Heartbeat
from ..reading.info import InfoLog
from .tables import Table, Turn


class Match(abc.ABC):
    """Plays one game after another on a table, and keeps each agent's return.

    A subclass is shown each turn. Before the next `step`, it must put a move into `moves` for
    each agent that has to act. The figures of the game's `info` go to this `lane` of the `log`.
    """

    def __init__(
        self, table: Table, agents: Iterable[str], heartbeat: Heartbeat, log: InfoLog, lane: int = 0
    ) -> None:
        self.table, self.lane, self._heartbeat, self._log = table, lane, heartbeat, log
        self.returns = dict.fromkeys(agents, 0.0)
        self._names = {
            own: str(own) for own in table.env.possible_agents if str(own) in self.returns
        }
        self.moves: dict[Any, Any] = {}  # by the game's own ids of its agents
        self.decisions = 0  # the moves made so far in this game
        self._last_info: dict[str, Any] = {}

    @abc.abstractmethod
    def on_turn(self, agent: str, turn: Turn, reward: float) -> None:
        """Take in what an agent sees, and what it has earned since its last turn."""

    def begin(self, turns: Iterable[Turn]) -> None:
        """Begin a game, with the `turns` that the table's `reset` gives."""
        self.returns, self.moves = dict.fromkeys(self.returns, 0.0), {}
        self.decisions, self._last_info = 0, {}
        self._log.clear(self.lane)
        self._take(turns)

    def step(self) -> None:
        """Make the `moves`, and take the turns that follow."""
        moves, self.moves = self.moves, {}
        self.decisions += len(moves)
        self._take(self.table.step(moves))

    def end(self) -> None:
        """Write the game's figures to the log."""
        self._log.end(self.lane, self._last_info)

    def _take(self, turns: Iterable[Turn]) -> None:
        for turn in turns:
            if (agent := self._names.get(turn.agent)) is None:
                raise InputError(
                    f"{self.table.name} has the agent {turn.agent!r}, which is not in its "
                    "`possible_agents`."
                )
            self.returns[agent] += (reward := self._reward_of(turn))
            if turn.info and not turn.from_reset:
                self._last_info = turn.info
                if self._log.asked:
                    self._log.step(self.lane, turn.info)
            self.on_turn(agent, turn, reward)
        self._heartbeat[TICKS] += 1

    def _reward_of(self, turn: Turn) -> float:
        try:
            return float(turn.reward.item() if isinstance(turn.reward, np.ndarray) else turn.reward)
        except (TypeError, ValueError):
            raise InputError(
                f"{self.table.name} gave {turn.agent} the reward {turn.reward!r:.80}, but a reward "
                "is one number."
            ) from None
