"""Which figures of which runs count as evidence about their settings. All comparisons ask here."""

import math
import statistics
from collections.abc import Sequence

from ...trainer.diagnostics.forecast import is_disturbed
from ...trainer.progress.returns import MIN_EPISODES
from .estimates import as_array, worst_value
from .results import Trial

_TIMES = ("seconds_to_target", "steps_per_second")


def values(
    trials: Sequence[Trial], label: str, figure: str, only_fair: bool = False
) -> list[float | None]:
    """A setting's figure for each seed. Runs that share a seed count as one, by their median.

    With `only_fair`, a time is NaN where the machine may have made the difference.
    """
    checks_time, on_unlike_machines = only_fair and figure in _TIMES, _on_unlike_machines(trials)
    by_seed: dict[int, list[float | None]] = {}
    for trial in trials:
        if trial.label == label and trial.is_evidence:
            value = trial.figures.get(figure)
            lacking = value is None and (trial.is_unconfirmed or not figure.endswith("_to_target"))
            unfair = checks_time and (on_unlike_machines or _was_disturbed(trial))
            unknown = not trial.diverged and (lacking or unfair)
            by_seed.setdefault(trial.seed, []).append(math.nan if unknown else value)
    return [_median(by_seed[seed], figure) for seed in sorted(by_seed)]


def times_are_fair(trials: Sequence[Trial]) -> bool:
    """Whether all runs had the same cores to themselves."""
    return not (_on_unlike_machines(trials) or any(map(_was_disturbed, trials)))


def cautions(trials: Sequence[Trial]) -> list[str]:
    """Sentences about the runs whose figures are unknown, or count for less."""
    finished, sentences = [trial for trial in trials if not trial.error], []
    if cut := [trial for trial in finished if trial.figures.get("cut_episodes")]:
        sentences.append(f"{_runs_text(cut)} had an episode cut, and so no final score.")
    unknown = (t for t in finished if t not in cut and t.figures.get("final_score", 0) is None)
    if unscored := list(unknown):
        sentences.append(f"{_runs_text(unscored)} had no return that can be compared.")
    if unconfirmed := [trial for trial in finished if trial.is_unconfirmed]:
        sentences.append(
            f"{_runs_text(unconfirmed)} ended at the target, but too short to confirm it, which "
            f"takes {MIN_EPISODES} episodes. The time to it is unknown."
        )
    if len({(trial.label, trial.seed) for trial in trials}) < len(trials):
        sentences.append("Runs of a setting that share a seed count as one, by their median.")
    return sentences


def timing_cautions(trials: Sequence[Trial]) -> list[str]:
    """A sentence on why times decide nothing, if the runs did not have equal machines."""
    if any(map(_shared_the_machine, trials)):
        return [
            "Runs went several at a time, so times decide nothing. Each is quicker with --jobs 1."
        ]
    if _on_unlike_machines(trials):
        return ["The runs had different numbers of cores. Times may be unfair, and decide nothing."]
    if busy := sum(map(_was_disturbed, trials)):
        return [
            f"Other programs kept the machine busy during {busy} of {len(trials)} runs. "
            "Times may be unfair, and those decide nothing."
        ]
    return []


def _median(values: list[float | None], figure: str) -> float | None:
    known = [
        value for value in as_array(values, worst_value(figure)).tolist() if not math.isnan(value)
    ]
    median = statistics.median(known) if known else math.nan
    return None if math.isinf(median) else median


def _was_disturbed(trial: Trial) -> bool:
    taken, cores = trial.figures.get("cores_taken"), trial.figures.get("cores")
    return _shared_the_machine(trial) or bool(taken and cores and is_disturbed(taken, cores))


def _shared_the_machine(trial: Trial) -> bool:
    return (trial.figures.get("jobs") or 1) > 1


def _on_unlike_machines(trials: Sequence[Trial]) -> bool:
    return len({trial.figures.get("cores") for trial in trials} - {None}) > 1


def _runs_text(trials: Sequence[Trial]) -> str:
    labels = " and ".join(sorted({trial.label for trial in trials}))
    return f"{len(trials)} run{'s' if len(trials) > 1 else ''} of {labels}"
