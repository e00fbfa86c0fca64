"""The lanes of the agents that one policy acts for, in all of an actor's games."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from ....core.errors import InputError
from ....policy.spaces import Leaf, observation_size
from ....policy.spaces.actions import action_reader
from ....policy.spaces.masks import MaskFormat
from ....policy.spaces.packing import reader
from ....policy.spaces.reading import flattener
from ....policy.spaces.seats import joined_input
from ....replay.columns import CUT, GOES_ON
from ..game import Team
from ..task import Task
from .tables import Turn

if TYPE_CHECKING:
    from ...acting.agents import Agent


class TeamLanes:
    """One team's lanes. A row opens when an agent acts, and closes at that agent's next turn."""

    def __init__(self, task: Task, team: Team, agent: "Agent") -> None:
        self.agent, self._team, self._lanes = agent, team, agent.lanes
        self.masked, self._seats = task.has_masks, len(team.agents)
        self.actions = action_reader(team.action_space, self._lanes.commands)
        self.format = MaskFormat(team.observation_space, team.action_space) if self.masked else None
        self._masks = np.ones(self._lanes.masks.shape, np.float32)  # as given, to check together
        self._write = self._packing_writer(task) if task.pieces else self._flat_writer()
        self._waiting: dict[int, Any] = {}  # by lane, the ids of the agents that must act
        self._closed: list[int] = []
        rollout = agent.rollout
        self._rows, self._lengths, self._stride = rollout.rows, rollout.lengths, rollout.stride
        self.is_open = np.zeros(len(self._lanes.live), bool)  # a lane has acted in its next row
        self.listed = np.zeros(1, np.int64)  # how many lanes the agent is to act or record for
        self._carried: dict[int, int] = {}  # by lane, the version that acted in such a row
        # Once the game has paid an agent that had left, last rows are held open until its end.
        self._pays_leavers, self._is_held = False, [False] * len(self._lanes.live)

    def record_turn(
        self, game: int, seat: int, shown: int, turn: Turn, reward: float, state: Any
    ) -> None:
        """Record a turn of the agent in this `seat`. Its network is told the seat `shown`."""
        lanes, lane, end = self._lanes, game * self._seats + seat, turn.end
        if self._is_held[lane] and end != GOES_ON:
            lanes.rewards[lane] += reward
        elif self._is_held[lane]:  # it has come back
            self._close(lane)
        elif self.is_open[lane]:
            lanes.rewards[lane], lanes.ends[lane] = reward, end
            if end != GOES_ON and self._pays_leavers:
                self._is_held[lane] = True
            else:
                self._close(lane)
            if end == CUT:
                self._write(lanes.final_obs[lane], turn.obs, shown, state)
        elif end != GOES_ON and reward:
            self._pays_leavers = True
        if end == GOES_ON:
            self._write(lanes.obs[lane], turn.obs, shown, state)
            self._waiting[lane] = turn.agent
            if self.format:
                mask = turn.mask
                self._masks[lane] = 1 if mask is None else self.format.flat(mask)

    def end_game(self, game: int) -> None:
        """Close the rows that were held open for a game's later rewards."""
        for lane in range(game * self._seats, (game + 1) * self._seats):
            if self._is_held[lane]:
                self._close(lane)

    def list_waiting(self) -> None:
        """List the lanes whose agents must act."""
        self.listed[0] = len(self._waiting)
        self._lanes.live[: len(self._waiting)] = list(self._waiting)
        if self.format and self._waiting:
            self.format.check(self._masks)
            self._lanes.masks[:] = self._masks

    def act(self) -> None:
        """Choose the actions of the lanes that are listed."""
        if n := int(self.listed[0]):
            self.agent.act(n)

    def moves(self) -> Iterator[tuple[int, Any, Any]]:
        """Open the rows that `act` has written. Yields each one's game number, agent and action."""
        waiting, self._waiting = list(self._waiting.items()), {}
        for place, action in enumerate(self.actions(len(waiting))):
            lane, mover = waiting[place]
            self.is_open[lane] = True
            yield lane // self._seats, mover, action

    def list_closed(self) -> None:
        """List the lanes whose rows have closed."""
        closed, self._closed = self._closed, []
        self.listed[0] = len(closed)
        for place, lane in enumerate(closed):
            self._lanes.live[place] = lane
            self._rows[place] = lane * self._stride + self._lengths[lane]

    def record(self) -> bool:
        """Record the rows that are listed. Returns whether each lane has room for another."""
        n = int(self.listed[0])
        return not n or self.agent.record(n) == n

    def carry(self) -> list[int]:
        """Keep the open rows for the next trajectory.

        Returns the version of each row in this one that an earlier version has chosen.
        """
        version, lengths, before = self.agent.version, self._lengths, self._carried
        self._carried = {
            lane: version if lengths[lane] else before.get(lane, version)
            for lane in np.flatnonzero(self.is_open).tolist()
        }
        self.agent.buffer.carry(list(self._carried))
        return [own for lane, own in before.items() if lengths[lane] and own != version]

    def forget(self) -> None:
        """Forget the waiting agents, because the games restart before any move is made."""
        self._waiting.clear()

    def _close(self, lane: int) -> None:
        """Close a lane's open row, whose reward and end have been written."""
        self._is_held[lane] = self.is_open[lane] = False
        self._closed.append(lane)

    def _packing_writer(self, task: Task) -> Callable[..., None]:
        """A function that writes a network's input to a row, packed into the task's pieces."""
        pack = reader(task.observation_space, task.pieces)

        def write(row: Any, obs: Any, shown: int, state: Any) -> None:
            row[:] = pack(joined_input(obs, shown if self._seats > 1 else None, state))

        return write

    def _flat_writer(self) -> Callable[..., None]:
        """A function that flattens a network's input straight into a row, which is quicker."""
        space, exact = self._team.observation_space, self._lanes.obs.dtype == np.uint8
        flatten, size = flattener(space), observation_size(space)
        codes = np.eye(self._seats + 1, dtype=self._lanes.obs.dtype) if self._seats > 1 else None
        after = size if codes is None else size + len(codes)

        def write(row: Any, obs: Any, shown: int, state: Any) -> None:
            if len(flat := flatten(obs)) != size or flat.dtype.kind not in "biuf":
                raise Leaf((), space).misfit(obs)
            row[:size] = flat
            if exact and not np.array_equal(row[:size], flat):
                raise Leaf((), space).misfit(obs)
            if codes is not None:
                row[size:after] = codes[shown]
            if state is not None:
                if len(state) != len(row) - after:
                    raise InputError("The game's state() must always have the same size.")
                row[after:] = state

        return write
