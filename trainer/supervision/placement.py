"""On a cluster: which actors a run goes on without, because they have found no node."""

import time
from collections.abc import Mapping

from ...core.errors import RunError
from ..engines.base import JOIN_SECONDS
from ..options.config import Config
from .actor_handle import ActorHandle


class Placement:
    """Tracks which actors have found no node. Each actor reserves `megabytes`."""

    def __init__(self, config: Config, megabytes: int) -> None:
        self._config, self._megabytes = config, megabytes
        self.absent: frozenset[int] = frozenset()
        self.refusal = ""  # the cluster's last reason for not placing an actor
        self._placed: set[int] = set()
        self._changed = time.monotonic()  # when an actor last came or went
        self._limit: float = JOIN_SECONDS  # of the time without any

    def update(self, actors: Mapping[int, ActorHandle]) -> bool:
        """Update `absent`, and return whether it has changed. Raises if no actor finds a node."""
        config, now = self._config, time.monotonic()
        placed = {index for index, actor in actors.items() if actor.placed}
        if placed != self._placed:
            self._placed, self._changed = placed, now
            self._limit = max(self._limit, config.hang_seconds)
        if not placed and now - self._changed > self._limit:
            raise RunError(
                f"No node has started an actor for {self._limit:g} s. If none has the "
                f"{config.actor_cpus:g} cores and {self._megabytes} MB that one reserves, "
                f"add a node, or lower --actor-cpus or --actor-memory.{self.refusal}"
            )
        absent = {index for index in self.absent if not actors[index].status.ready}
        if absent & placed:  # a node's actors join together, since each change costs a batch
            absent = set(self.absent)
        if placed and now - self._changed > config.node_seconds:
            absent |= actors.keys() - placed
        if absent == self.absent or len(absent) == len(actors):
            return False
        self.absent = frozenset(absent)
        return True
