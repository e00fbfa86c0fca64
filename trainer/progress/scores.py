"""A score, with all that it takes to know what it can be compared with."""

import msgspec

from .paired import Paired


class Conditions(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """On which data, on which episodes and how a score was played."""

    task: str  # the fingerprint of the environment
    episodes: int
    seed: int | None  # None if the release did not store it; `sampled` likewise
    sampled: bool | None  # False: the likeliest actions
    against: str | None = None  # the opponent in a game
    max_steps: int | None = None
    copies: int | None = None  # of the environment, which shared the episodes
    # A hash of how the first episodes began, if they differed from each other.
    starts: str | None = None

    def words(self) -> str:
        """The episodes, the actions and the opponent, as part of a sentence."""
        words = f"{self.episodes:,} episode{'s' if self.episodes > 1 else ''}"
        if self.sampled is not None:
            words += " with sampled actions" if self.sampled else " with the likeliest actions"
        words += f" against {self.against}" if self.against else ""
        return words + (f", cut at {self.max_steps:,} steps" if self.max_steps else "")


class Score(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The means of one player's episodes."""

    env_steps: int  # that the policy had been trained for; 0 for a rule
    mean_return: float
    mean_length: float | None = None
    info: dict[str, float] = {}
    task_return: float | None = None
    cut_episodes: int = 0
    agents: dict[str, float] = {}
    win_rate: float | None = None  # against an opponent, as is the next
    loss_rate: float | None = None
    rating: float | None = None  # under self-play
    # The hash of a policy's weights, or the name of a rule. Releases up to 0.3.0 stored neither.
    player: str | None = None
    conditions: Conditions | None = None


class Verdict(msgspec.Struct, frozen=True, kw_only=True):
    """Two players under the same conditions, and by how much the first is better."""

    ours: Score
    theirs: Score
    measure: str  # the figure that the difference is of
    paired: Paired
    same_episodes: bool | None = None  # False: they took turns. None: it is not known.

    @property
    def is_better(self) -> bool:
        """Whether there is evidence that `ours` is better. Identical pairs have no noise."""
        paired = self.paired
        return ((paired.difference if paired.low is None else paired.low) or 0) > 0
