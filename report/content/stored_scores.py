"""The scores that `eval` has stored for a run, as rows of a table and as sentences."""

import math
from collections.abc import Sequence

from ...trainer.display import brief, score_text
from ...trainer.options.texts import arguments_text, flattened
from ...trainer.progress.scores import Score
from ...trainer.storage.stored_scores import StoredScore
from .run_record import RunRecord

MOST_ROWS = 40
HEADINGS = ["policy", "data", "episodes", "mean return", "baseline", "difference"]

Cell = tuple[str, str]  # a value, and a remark on it


def table_rows(runs: Sequence[RunRecord]) -> list[list[Cell]]:
    """A row for each stored score, the most telling first."""
    pairs = [(run, found) for run in runs for found in _most_telling_first(run)]
    return [_row(run, found, named=len(runs) > 1) for run, found in pairs]


def sentences(run: RunRecord) -> list[str]:
    """A sentence for each baseline and kind of data, on its most telling verdict."""
    words: dict[object, str] = {}
    for found in _most_telling_first(run):
        if (verdict := found.verdict) and (how := verdict.ours.conditions):
            subject = f"On {_data_text(run, found)}, over {how.words()}, {_policy_text(run, found)}"
            sentence = verdict.paired.sentence(subject, str(verdict.theirs.player))
            words.setdefault((verdict.theirs.player, how.task, how.against), sentence)
    return list(words.values())


def _most_telling_first(run: RunRecord) -> list[StoredScore]:
    """A run's scores: present policies, whole episodes, likeliest actions, most episodes first."""

    def sort_key(found: StoredScore) -> tuple[object, ...]:
        score, how = found.score, found.score.conditions
        assert how
        is_past = score.env_steps not in (run.summary.env_steps, run.summary.best.env_steps)
        return is_past, bool(how.max_steps), bool(how.sampled), -how.episodes, -score.env_steps

    return sorted((found for found in run.scores if found.score.conditions), key=sort_key)


def _row(run: RunRecord, found: StoredScore, named: bool) -> list[Cell]:
    verdict, how = found.verdict, found.score.conditions
    assert how
    ours, baseline, difference = found.score, ("", ""), ("", "")
    if verdict:
        paired, ours = verdict.paired, verdict.ours
        baseline = _return_text(verdict.theirs, verdict.measure), str(verdict.theirs.player)
        interval = "" if paired.low is None else f"{paired.low:+.4g} to {paired.high:+.4g}"
        gap = "unknown" if paired.difference is None else f"{paired.difference:+.4g}"
        difference = gap, interval
    remarks = ["" if how.seed is None else f"seed {how.seed}"]
    remarks += ["taking turns"] if verdict and verdict.same_episodes is False else []
    measure = verdict.measure if verdict else run.objective.returns
    return [
        (f"{run.name}: " * named + _policy_text(run, found), ""),
        (_data_text(run, found), ""),
        (how.words(), ", ".join(filter(None, remarks))),
        (_return_text(ours, measure), _remark(ours, measure)),
        baseline,
        difference,
    ]


def _return_text(score: Score, measure: str) -> str:
    mean = score.task_return if measure == "task_return" else score.mean_return
    return "not stored" if mean is None or math.isnan(mean) else score_text(mean)


def _remark(score: Score, measure: str) -> str:
    remarks = ["without wrappers"] if measure == "task_return" else []
    remarks += [f"{score.cut_episodes:,} cut"] if score.cut_episodes else []
    remarks += [] if score.win_rate is None else [f"wins {score.win_rate:.0%}"]
    return ", ".join(remarks)


def _policy_text(run: RunRecord, found: StoredScore) -> str:
    steps, summary = found.score.env_steps, run.summary
    if found.best and not found.score.player:  # the steps are then the run's, not the policy's
        return f"the best policy as of step {steps:,}"
    if steps == summary.env_steps:
        return "the last policy"
    return f"the {'best ' * (steps == summary.best.env_steps)}policy after {brief(steps)} steps"


def _data_text(run: RunRecord, found: StoredScore) -> str:
    """The data that a score was played on. Other data is named by how it differs from the run's."""
    task, own = found.score.conditions and found.score.conditions.task, run.summary.task
    if task == own.held_out:
        return run.objective.data
    if task == own.fingerprint:
        return "training data"
    played = flattened(found.environment)
    options = {name: run.settings[name] for name in found.environment}
    trained = flattened(options | {"env": run.summary.env})
    changes = {
        name.removeprefix("env_args."): played.get(name, "unset")
        for name in (played | trained if played else ())
        if arguments_text({name: played.get(name)}) != arguments_text({name: trained.get(name)})
    }
    if changes:
        return f"other data ({arguments_text(changes)})"
    # If the run has recorded no fingerprint, only its options can tell.
    return "another version of the environment" if own.fingerprint else "training data"
