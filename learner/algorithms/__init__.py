"""One file for each algorithm, named as `--algo` names it, with an `ALGORITHM` in it."""

import dataclasses
import importlib
from collections.abc import Callable, Sequence

from ...core.arrays import Floats
from ..settings import Settings
from ..stages import Stage


@dataclasses.dataclass(frozen=True)
class Algorithm:
    """All that the rest of the program knows of an algorithm."""

    stages: Sequence[Stage]  # of an update
    options: tuple[str, ...] = ()  # those that not every algorithm heeds
    critic: bool = True
    whole_episodes: bool = False  # a trajectory is an episode of each environment, not an unroll
    off_policy: bool = False  # it has twin critics, and learns from a buffer of transitions
    # Its own metrics, from the parameters.
    figures: Callable[[Settings, Floats], dict[str, float | None]] = lambda *_: {}
    # For one that learns from a dataset: the algorithm that goes on from its result.
    fine_tuned_by: str | None = None


def algorithm_named(name: str) -> Algorithm:
    """An algorithm by a name that the options allow."""
    algorithm: Algorithm = importlib.import_module(f".{name}", __name__).ALGORITHM
    return algorithm
