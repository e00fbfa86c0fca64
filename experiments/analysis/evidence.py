"""What runs say about their settings. Every comparison weighs its runs here."""

import math
import statistics
from collections.abc import Sequence

from ...trainer.diagnostics.forecast import disturbance
from ...trainer.progress.returns import MIN_EPISODES
from .estimates import filled, worst
from .results import Trial

_TIMES = ("seconds_to_target", "steps_per_second")


def values(trials: Sequence[Trial], label: str, figure: str) -> list[float | None]:
    """One for each seed of a setting, since runs with one seed are no independent evidence."""
    return _by_seed(trials, label, figure, unfair=())


def fair_values(trials: Sequence[Trial], label: str, figure: str) -> list[float | None]:
    """The same, with times unknown where the machine may have made the difference."""
    unfair = trials if _on_unlike_machines(trials) else list(filter(_was_disturbed, trials))
    return _by_seed(trials, label, figure, unfair if figure in _TIMES else ())


def times_are_fair(trials: Sequence[Trial]) -> bool:
    """Whether all runs had the same cores to themselves."""
    return not (_on_unlike_machines(trials) or any(map(_was_disturbed, trials)))


def cautions(trials: Sequence[Trial]) -> list[str]:
    """Say what was left out of the evidence."""
    finished, found = [trial for trial in trials if not trial.error], []
    if cut := [trial for trial in finished if trial.figures.get("cut_episodes")]:
        found.append(f"{_named(cut)} had an episode cut, and so no final score.")
    unknown = (t for t in finished if t not in cut and t.figures.get("final_score", 0) is None)
    if unscored := list(unknown):
        found.append(f"{_named(unscored)} had no return that can be compared.")
    if unconfirmed := [trial for trial in finished if trial.is_unconfirmed]:
        found.append(
            f"{_named(unconfirmed)} ended at the target, but too short to confirm it, which takes "
            f"{MIN_EPISODES} episodes. The time to it is unknown."
        )
    if len({(trial.label, trial.seed) for trial in trials}) < len(trials):
        found.append("Runs of a setting that share a seed count as one, by their median.")
    return found


def timing_cautions(trials: Sequence[Trial]) -> list[str]:
    """Say which times decide nothing."""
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


def _by_seed(
    trials: Sequence[Trial], label: str, figure: str, unfair: Sequence[Trial]
) -> list[float | None]:
    seeds: dict[int, list[float | None]] = {}
    left_out = set(map(id, unfair))
    for trial in trials:
        if trial.label == label and trial.counts:
            value = trial.figures.get(figure)
            lacking = value is None and (trial.is_unconfirmed or not figure.endswith("_to_target"))
            unknown = not trial.diverged and (lacking or id(trial) in left_out)
            seeds.setdefault(trial.seed, []).append(math.nan if unknown else value)
    return [_median(seeds[seed], figure) for seed in sorted(seeds)]


def _median(values: list[float | None], figure: str) -> float | None:
    known = [value for value in filled(values, worst(figure)).tolist() if not math.isnan(value)]
    median = statistics.median(known) if known else math.nan
    return None if math.isinf(median) else median


def _was_disturbed(trial: Trial) -> bool:
    taken, cores = trial.figures.get("cores_taken"), trial.figures.get("cores")
    return _shared_the_machine(trial) or bool(taken and cores and disturbance(taken, int(cores)))


def _shared_the_machine(trial: Trial) -> bool:
    return (trial.figures.get("jobs") or 1) > 1


def _on_unlike_machines(trials: Sequence[Trial]) -> bool:
    return len({trial.figures.get("cores") for trial in trials} - {None}) > 1


def _named(trials: Sequence[Trial]) -> str:
    labels = " and ".join(sorted({trial.label for trial in trials}))
    return f"{len(trials)} run{'s' if len(trials) > 1 else ''} of {labels}"
