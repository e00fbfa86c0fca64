"""A bench's folder: where each run lies, what an earlier call left there, and the result files."""

import collections
import contextlib
import csv
import io
import json
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ...core.errors import InputError
from ...core.files import write_whole
from ...core.identity import digest
from ...trainer.options.masking import Mask, without_credentials
from ...trainer.planning.plan import Plan
from ...trainer.storage.folder import RunFolder, write_json
from ..analysis.results import Results, Trial, read_results
from ..running import resuming

_OF_BASELINE = ("baseline_score", "score_in_turns")


def folder_names(labels: Iterable[str]) -> dict[str, str]:
    """A folder name for each label. Names that would read alike, as of 1 and -1, get a hash."""
    mask = Mask(labels := list(labels))  # a page names the best run's folder
    names = {x: "-".join(re.findall(r"[a-z0-9_.]+", mask(x).lower()))[:100] for x in labels}
    uses = collections.Counter(names.values())
    return {x: name if uses[name] == 1 else f"{name}-{digest(x)[:8]}" for x, name in names.items()}


def run_folder(out: Path, results: Results, label: str, seed: int) -> RunFolder:
    """The folder of one setting's run with one seed."""
    return RunFolder(out / "runs" / f"{results.folders[label]}-seed{seed}")


def adopt_stored_runs(out: Path, results: Results, plans: Mapping[str, Plan]) -> Results | None:
    """Add to `results` the runs in `out` that need no repeat, and return the stored results.

    Returns None if there is nothing to go on from. Refuses a folder that holds another experiment.
    """
    file = out / "bench.json"
    old = read_results(file) if file.exists() else None
    if not old or not (old.trials or any(out.glob("runs/*/config.toml"))):
        return None
    if not old.folders:
        raise InputError(f"{out} holds an earlier release's bench. Choose another --out.")
    old = _relabelled(old, results)
    resuming.check_same(out, _options(old), _options(results))
    try:
        for label, plan in plans.items():
            resuming.check_same_task(out, old.tasks.get(label), plan, results.tasks[label])
    except InputError:
        if not old.trials or any(trial.is_evidence for trial in old.trials):
            raise
        shutil.rmtree(out / "runs", ignore_errors=True)  # all failed, and the code was mended
        return None
    resuming.check_same(out, {"target": old.target_return}, {"target": results.target_return})
    results.folders = old.folders
    # A run that failed from outside is tried again. So is one that diverged, if its folder is gone.
    results.trials = [
        trial
        for trial in old.trials
        if not trial.error
        or (trial.diverged and run_folder(out, results, trial.label, trial.seed).is_run)
    ]
    return old


def forget_scores(out: Path, results: Results) -> None:
    """Drop the finished trials from `results`, so that they are scored against a new baseline.

    A run that is gone, has failed or was trained on cannot be. It only loses its baseline's
    figures.
    """
    kept = []
    for trial in results.trials:
        with contextlib.suppress(InputError):
            summary = run_folder(out, results, trial.label, trial.seed).summary()
            if not (trial.error or summary.changes):
                continue
        figures = {name: x for name, x in trial.figures.items() if name not in _OF_BASELINE}
        kept.append(replace(trial, figures=figures))
    results.trials = kept


def _options(results: Results) -> dict[str, Any]:
    """All that two calls must share to be the same bench, by the names that a refusal uses."""
    about = {"kind": results.kind, "env": results.env, "the settings": sorted(results.variants)}
    configs = results.variants.items()
    return about | {f"{n} of {label}": x for label, config in configs for n, x in config.items()}


def _relabelled(old: Results, new: Results) -> Results:
    """The old results under the new labels, if the same settings were typed in another way."""

    def identity(results: Results, label: str) -> str:
        arguments = results.tasks.get(label, {}).get("arguments")
        return json.dumps([results.variants[label] | {"note": ""}, arguments], sort_keys=True)

    theirs, ours = ({identity(one, label): label for label in one.variants} for one in (old, new))
    if theirs.keys() != ours.keys() or not len(ours) == len(old.variants) == len(new.variants):
        return old
    names = {theirs[key]: ours[key] for key in ours}
    return replace(
        old,
        variants={names[x]: config for x, config in old.variants.items()},
        tasks={names[x]: task for x, task in old.tasks.items()},
        folders={names[x]: folder for x, folder in old.folders.items()},
        trials=[replace(trial, label=names[trial.label]) for trial in old.trials],
    )


def save(out: Path, results: Results) -> None:
    """Write `bench.json` and `bench.csv`."""
    write_json(out / "bench.json", results)
    if results.trials:
        write_whole(out / "bench.csv", _csv(without_credentials(results)))


def figure_names(trials: Iterable[Trial]) -> list[str]:
    """The names of the figures that any of the trials has."""
    return list(dict.fromkeys(name for trial in trials for name in trial.figures))


def _csv(results: Results) -> bytes:
    """The bytes of `bench.csv`: a line per run, with the command and machine to cite it by."""
    machine, text = results.machine, io.StringIO()
    about = {
        "env": results.env,
        "simulated": results.simulated or "",
        "hardware": f"{machine['cpu']}, {machine['cores']} cores",
        "versions": ", ".join(map(" ".join, machine["versions"].items())),
        "command": results.command,
    }
    writer = csv.DictWriter(
        text, ["variant", "seed", *figure_names(results.trials), *about, "error"]
    )
    writer.writeheader()
    for trial in results.trials:
        words = {"variant": trial.label, "error": trial.error or "", **about}
        # A spreadsheet would run text that starts like a formula.
        words = {name: re.sub(r"^(?=[=+\-@\t\r])", "'", value) for name, value in words.items()}
        writer.writerow({"seed": trial.seed, **trial.figures, **words})
    return text.getvalue().encode(errors="replace")
