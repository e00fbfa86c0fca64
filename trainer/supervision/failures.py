"""Counts an actor's failures, to tell bad luck from an actor that will never get anywhere."""

import time
from typing import NamedTuple

from .actor_handle import ActorHandle

# Actors that each fail within `_BRIEF_SECONDS` spend their lives on being replaced. That may go on
# for `_TOLERATED_SECONDS`, unless they fail at the same step, which is no bad luck.
_BRIEF_SECONDS, _TOLERATED_SECONDS = 8.0, 25.0


class Failures(NamedTuple):
    """The failures so far of one actor's predecessors, or of earlier servers and queues."""

    in_a_row: int = 0  # since one last made progress
    cause: str | None = None  # what the last of them failed of
    trained: int = 0  # the run's steps at that time
    steps: int = -1  # that the last of them had collected
    brief_since: float | None = None  # when the present series of brief lives began

    def after(
        self, actor: ActorHandle, cause: str, trained: int, delivered: bool, episode_steps: int
    ) -> "Failures":
        """The record after one more failure of an actor.

        `trained` is the run's steps by now, and `delivered` says that the queue got a trajectory
        from this actor. Within `episode_steps`, each of its environments would have ended an
        episode.
        """
        status, now = actor.status, time.monotonic()
        # An environment that breaks before any episode's end would otherwise be restarted for
        # ever, and teach only how episodes begin.
        early = status.usage.steps < episode_steps and not (status.episodes or status.killed)
        same_bug = early and cause == self.cause
        soon = now - (actor.ready_since or now) < _BRIEF_SECONDS
        since = (self.brief_since or now) if soon and not (actor.lost or status.killed) else None
        same_step = status.usage.steps == self.steps
        short_lived = since is not None and (same_step or now - since > _TOLERATED_SECONDS)
        # Killed from outside while the others carried the run on, it is not to blame.
        excused = status.killed and trained > self.trained
        useful = delivered and not (same_bug or short_lived)
        in_a_row = 1 if excused or useful else self.in_a_row + 1
        return Failures(in_a_row, cause, trained, status.usage.steps, since)
