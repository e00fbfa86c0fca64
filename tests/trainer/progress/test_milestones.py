"""Which versions are kept for the report's videos."""

import numpy as np

from yimpala.policy.weights import PolicyWeights, Weights
from yimpala.trainer.progress.milestones import MAX_MILESTONES, Milestone, thinned

WEIGHTS = Weights((PolicyWeights(0, np.zeros(1, "f"), np.zeros((3, 1)), 1.0),))


def test_milestones_stay_on_the_rise_of_a_long_run():
    kept = []
    for steps in [0, *np.geomspace(1, 1e6, 700)]:
        kept = thinned([*kept, Milestone(WEIGHTS, steps, min(steps, 500) if steps else None)])
    assert (kept[0].env_steps, kept[-1].env_steps, len(kept)) == (0, 1e6, MAX_MILESTONES)
    assert sum(stone.env_steps < 500 for stone in kept) >= 6


def test_milestones_cover_an_early_rise():
    kept = []
    for steps in range(1000):
        kept = thinned([*kept, Milestone(WEIGHTS, steps, steps**0.5 if steps else None)])
    assert kept[1].mean_return < 7
