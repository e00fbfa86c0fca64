"""The few versions that a run keeps, to show how it learned."""

from typing import NamedTuple

import numpy as np

from ...policy.weights import Weights

MAX_MILESTONES = 12
_MAX_BYTES = 30_000_000
# Crossing the whole range of returns counts as much as this many whole runs of standing still.
_RETURN_WEIGHT = 4


class Milestone(NamedTuple):
    """A version, and where the run stood when it was made."""

    weights: Weights
    env_steps: int
    mean_return: float | None


def thinned(milestones: list[Milestone], most: int = MAX_MILESTONES) -> list[Milestone]:
    """At most `most` milestones: the first, the last, and others evenly along the learning curve.

    Spaced by steps, they would all come after the learning in a run that goes on for long.
    """
    kept = list(milestones)
    most = min(most, _MAX_BYTES // kept[0].weights.nbytes) if kept else 0
    while len(kept) > max(most, 2):
        # Versions from before any episode ended take the first known return, for good.
        first = next((stone.mean_return for stone in kept if stone.mean_return is not None), None)
        kept = [s._replace(mean_return=first) if s.mean_return is None else s for s in kept]
        returns = np.array([stone.mean_return or 0.0 for stone in kept])
        steps = np.array([stone.env_steps for stone in kept]) / kept[-1].env_steps
        returns *= _RETURN_WEIGHT / (np.ptp(returns) or 1)
        gaps = np.hypot(steps[2:] - steps[:-2], returns[2:] - returns[:-2])
        del kept[1 + int(gaps.argmin())]
    return kept if most >= 2 else []


def evenly_in_steps(milestones: list[Milestone]) -> list[Weights]:
    """The versions nearest to evenly spaced steps, some perhaps more than once."""
    steps = np.array([stone.env_steps for stone in milestones])
    marks = np.linspace(0, steps[-1], MAX_MILESTONES)
    return [milestones[int(np.abs(steps - mark).argmin())].weights for mark in marks]
