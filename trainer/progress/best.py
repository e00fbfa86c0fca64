"""Which version is a run's best: the last one, unless there is evidence for an earlier one."""

from typing import NamedTuple

from ...policy.weights import Weights
from .counters import Counters
from .scores import Verdict


class TrainedWeights(NamedTuple):
    """Weights, and the steps that they had been trained for."""

    weights: Weights
    env_steps: int


def challenger(counters: Counters) -> TrainedWeights | None:
    """The earlier version that may be better than the last, if there is one.

    That is the version with the highest evaluation, if it may be ahead of the last one. With no
    evaluations of the present task, it is the one at the peak of a training return that has fallen.
    Under rare rewards there is none: a reckless policy would win on nearly all sets of episodes.
    """
    if counters.progress.has_rare_rewards:
        return None
    scores, peak = counters.evaluations, counters.progress.peak
    if scores.leader and scores.leader_weights and not scores.outdated:
        leader = TrainedWeights(scores.leader_weights, scores.leader.env_steps)
        return None if scores.lead == "none" else leader
    return TrainedWeights(peak.weights, peak.env_steps) if peak and peak.has_fallen else None


def verdict_on(counters: Counters, env_steps: int) -> Verdict | None:
    """How the challenger did on the same episodes as the version of this step, if both played."""
    verdict = counters.check.verdict
    return verdict if verdict and verdict.theirs.env_steps == env_steps else None


def best_version(counters: Counters, last: TrainedWeights) -> TrainedWeights:
    """The challenger if a check or evaluations have shown it to be better, or else the last.

    A peak of the training return is no evidence: training samples its actions, but the saved policy
    takes the likeliest.
    """
    verdict = verdict_on(counters, last.env_steps)
    is_proven = verdict.is_better if verdict else counters.evaluations.lead == "clear"
    earlier = challenger(counters)
    return earlier if earlier and is_proven else last
