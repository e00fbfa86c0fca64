"""Holds the settings of a comparison against a baseline."""

import statistics
from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from ...policy.rules import AnyPolicy
from ...trainer.planning.plan import Plan
from ...trainer.playing import evaluation
from ...trainer.playing.players import player_code, player_name, player_named
from ...trainer.playing.request import Playing
from ...trainer.playing.setup import PlaySetup, as_met_by
from ...trainer.progress.paired import Paired
from ..analysis.results import Baseline, Results, Trial

_TRIED_STEPS = 10


def baseline_for(plans: Iterable[Plan], who: Any, trust: bool) -> tuple[AnyPolicy, Baseline]:
    """It plays a few steps of each task now, so that a fault in it costs no training."""
    player = player_named(who, trust)
    code = player_code(player)
    for plan in {plan.evaluated.fingerprint: plan for plan in plans}.values():
        setup = PlaySetup(plan.config, as_met_by(player, plan.evaluated), player)
        evaluation.measure(setup, Playing(episodes=1, max_steps=_TRIED_STEPS))
    return player, Baseline(player_name(who), code)


def measured(baseline: Baseline, results: Results) -> Baseline:
    """With the figures of the runs so far. Each seed has its own episodes, and gives one pair."""
    differences, scores = {}, dict[str, float]()
    for row in results.rows:
        trials = [trial for trial in results.trials if trial.label == row.label]
        pairs = list(filter(None, map(pair_of, trials)))
        ours, theirs = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        scores |= {row.label: statistics.fmean(theirs)} if theirs else {}
        # To leave out a run that diverged or never ended an episode would flatter its setting.
        whole = pairs and all(t.figures.get("final_score") is not None for t in trials if t.counts)
        differences[row.label] = (
            Paired.of(ours, theirs, len(results.variants)) if whole else Paired()
        )
    tasks = {(task.get("arguments"), task.get("wrappers")) for task in results.tasks.values()}
    score = statistics.fmean(scores.values()) if scores and len(tasks) == 1 else None
    return replace(baseline, score=score, scores=scores, differences=differences)


def pair_of(trial: Trial) -> tuple[float, float] | None:
    """A run's score and the baseline's, on the same episodes or else taking turns."""
    figures = trial.figures
    ours, theirs = (
        figures.get("score_in_turns", figures.get("final_score")),
        figures.get("baseline_score"),
    )
    return None if ours is None or theirs is None else (ours, theirs)
