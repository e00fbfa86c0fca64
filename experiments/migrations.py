"""The formats of bench.json and tune.json. To change one, append a migration to its `Format`."""

import re

from ..core.formats import Fields, Format
from ..trainer.options.files import with_later_options
from ..trainer.options.masking import shareable


def _diverged(trial: Fields) -> bool:
    return str(trial.get("error")).startswith("The gradient of update")


def _bench_2(bench: Fields) -> Fields:
    """Format 1 did not tell a run that diverged from one that failed for an outside reason.

    It also had the path of the best run in a finding, which is wrong once the folder has moved.
    """
    findings = [x for x in bench.get("findings", []) if not x.startswith("The leader's best run")]
    trials = [t | {"diverged": _diverged(t)} for t in bench.get("trials", [])]
    variants = {x: with_later_options(c, 2) for x, c in bench.get("variants", {}).items()}
    return bench | {"trials": trials, "variants": variants, "findings": findings}


def _bench_3(bench: Fields) -> Fields:
    """Format 2 had 0 for what was not measured, and "never" for a target that lacked episodes."""
    target, on_curves = bench.get("target_return"), bench.get("scored_by") == bench.get("target_of")
    for trial in bench.get("trials", []):
        figures, curve = trial["figures"], trial["curve"]
        if figures.get("steps_per_second") == 0:
            figures["steps_per_second"] = None
        is_at_target = target is not None and on_curves and curve and curve[-1][2] >= target
        if is_at_target and figures.get("steps_to_target") is None:
            figures["unconfirmed"] = 1
    environments = {task.get("arguments") for task in bench.get("tasks", {}).values()}
    if bench.get("baseline") and len(environments) > 1:
        bench["baseline"]["score"] = None  # it was a mean over unlike environments
    folders = bench.get("folders") or _unrecorded_folders(list(bench.get("variants", {})))
    return bench | {"folders": folders, "scores_repeat": False}


def _unrecorded_folders(labels: list[str]) -> dict[str, str]:
    """The names that 0.2.0 gave to the settings' folders, or none if the bench cannot go on.

    It numbered the names that read alike, and left paths and credentials in them.
    """
    names = {x: "-".join(re.findall(r"[a-z0-9_.]+", x.lower()))[:100] for x in labels}
    return names if len(set(names.values())) == len(labels) and shareable(labels) == labels else {}


def _tuning_2(tuning: Fields) -> Fields:
    """Format 1 called a trial that diverged "failed"."""
    trials = tuning.get("trials", [])
    tuning = tuning | {"config": with_later_options(tuning["config"], 2)}
    return tuning | {"trials": [t | {"state": "diverged"} if _diverged(t) else t for t in trials]}


def _tuning_3(tuning: Fields) -> Fields:
    """Format 2 counted its runs' seeds up from the search's own."""
    return tuning | {"first_seed": tuning["config"]["seed"], "scores_repeat": False}


BENCH_FORMAT = Format(_bench_2, _bench_3)
TUNING_FORMAT = Format(_tuning_2, _tuning_3)
