"""The questions: how fast is it, what do more actors buy, is async worth it, which is better?"""

import functools
import itertools
import math
import typing
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...core.errors import InputError
from ...replay.schedule import Mode
from ...trainer.diagnostics.machine import cores
from ...trainer.options.config import Config
from ...trainer.options.files import read_options
from ...trainer.options.masking import without_credentials
from ...trainer.options.texts import arguments_text, value_text
from ...trainer.planning.plan import Plan
from ...trainer.planning.unused import unheeded
from ...trainer.progress.milestones import evenly_in_steps
from ...trainer.storage.folder import RunFolder
from ..analysis import findings, verdict
from ..analysis.results import Figures
from ..running.jobs import count_jobs
from ..running.request import Request
from ..running.scoring import scored_by
from .bare_rate import bare_rate
from .baselines import baseline_for
from .experiment import Experiment

MODES: tuple[str, ...] = typing.get_args(Mode)[::-1]
MAX_SETTINGS = 24
_BRIEFLY = {"seconds": 5.0}
_BARE_SECONDS = 3.0


def _timed(request: Request, changes: dict[str, Any]) -> Plan:
    """A plan for measuring speed, which a warm-up without gradient steps would flatter."""
    changes = {**request.plan({}).fit.changed, **changes}  # a brief run would get other defaults
    plan = request.plan(changes, _BRIEFLY)
    skips = "warmup" in plan.algorithm.options and "warmup" not in request.options
    return request.plan(changes | {"warmup": 0}, _BRIEFLY) if skips else plan


def throughput(request: Request, seeds: int = 3) -> Experiment:
    """One setting, against the bare environment."""

    def against_bare(plan: Plan, folder: RunFolder, figures: Figures) -> Figures:
        checkpoint = folder.checkpoint()
        kept = checkpoint.counters.progress.milestones
        versions = evenly_in_steps(kept) if kept else [checkpoint.policy.weights]
        versions = list(map(plan.narrowing(), versions))
        bare = bare_rate(plan.rollouts, versions, plan.config.seed, _BARE_SECONDS)
        limit = bare * min(plan.schedule.actors, cores())
        trained, collected = figures["steps_per_second"], figures["collected_per_second"]
        return {
            "bare_per_second": bare,
            "trained_share_of_bare": trained and trained / limit,
            "collected_share_of_bare": collected and collected / limit,
        }

    plan = _timed(request, {})
    variants = {f"{plan.config.algo}, {plan.config.mode}": plan}
    return Experiment(
        "throughput", request, variants, seeds, findings.bottleneck, measure=against_bare
    )


def scaling(
    request: Request, seeds: int = 3, actors: Sequence[int] = (), threads: Sequence[int] = ()
) -> Experiment:
    """More and more actors, each with the same environments, or threads; batches of one size."""
    actors = actors or (() if threads else (1, 2, 4, 8, 16))
    most = _timed(request, {"actors": max(actors)} if actors else {}).config
    fixed = {"batch_size": most.batch_size, "envs_per_actor": most.envs_per_actor}
    variants = {}
    for count in sorted(set(actors or [most.actors or 1])):
        for team in sorted(set(threads or [0])):
            label = "1 actor" if count == 1 else f"{count} actors"
            if team:
                label += ", 1 thread" if team == 1 else f", {team} threads"
            changes = {"actors": count, **fixed} | ({"learner_threads": team} if team else {})
            variants[label] = _timed(request, changes)
    return Experiment("scaling", request, variants, seeds, findings.saturation)


def modes(
    request: Request, seeds: int = 10, tuned: Mapping[str, str | Path] | None = None
) -> Experiment:
    """The three modes with the same settings, and a row for each mode with a file of its own."""
    if "mode" in request.options:
        raise InputError("This bench runs all three modes, so it takes no mode.")
    request.plan({"mode": "async"})  # which measures the environment, for all three
    variants = {mode: request.plan({"mode": mode}) for mode in MODES}
    common = variants["sync"].config
    budget = {"steps": common.steps, "seconds": common.seconds}
    for mode, file in (tuned or {}).items():
        if mode not in MODES or not file:
            raise InputError(f"--tuned takes MODE=FILE, with one of {', '.join(MODES)}: {mode!r}.")
        changes = read_options(Path(file)) | budget | {"mode": mode}
        variants[f"{mode} (tuned)"] = request.plan(changes)
    return Experiment("modes", request, variants, seeds, findings.against_sync, scored=True)


def compare(
    request: Request, seeds: int = 10, vary: Mapping[str, Any] | None = None, baseline: Any = None
) -> Experiment:
    """Every combination of the values, each with the same budget unless that is varied."""
    if not (values := request.varied(vary or {})) and baseline is None:
        raise InputError("Name an option to vary, as in --vary lr=0.001,0.003, or a --baseline.")
    if (count := math.prod(map(len, values.values()))) > MAX_SETTINGS:
        raise InputError(f"That makes {count:,} settings, and the limit is {MAX_SETTINGS}.")
    settings = [dict(zip(values, row, strict=True)) for row in itertools.product(*values.values())]
    if "mode" in values:  # async measures the environment, for the other modes too
        for changes in settings:
            request.plan(changes)
    plans = [request.plan(changes) for changes in settings]
    if len(budgets := {plan.config.budget for plan in plans}) > 1 and "budget" not in values:
        plans = [request.plan(changes, {"steps": max(budgets)}) for changes in settings]
    labels = (arguments_text(changes) or "the agent" for changes in without_credentials(settings))
    variants = dict(zip(labels, plans, strict=True))
    if len(variants) < count:
        raise InputError("Two of these settings would have the same name. Change a value's text.")
    for (first, one), (second, other) in itertools.combinations(variants.items(), 2):
        if one.config == other.config:
            raise InputError(f"{first} and {second} are the same setting.")
    if values and seeds < (needed := verdict.seeds_needed(count)):
        warning = f"Warning: with fewer than {needed} seeds, even a clear difference may not show."
        variants = {x: replace(p, warnings=(*p.warnings, warning)) for x, p in variants.items()}
    experiment = contest(request, variants, seeds, values, _side_effects(plans, values))
    if baseline is None:
        return experiment
    return replace(experiment, baseline=baseline_for(plans, baseline, request.trust))


def _side_effects(plans: Sequence[Plan], varied: Collection[str]) -> list[str]:
    """Name the unset options whose defaults follow those that are varied."""
    named = {name.partition(".")[0] for name in varied}
    unused = set.intersection(*(set(unheeded(plan)) for plan in plans))
    values = {
        name: dict.fromkeys(value_text(getattr(plan.config, name)) for plan in plans)
        for name in Config.model_fields
        if name not in named | unused
    }
    listed = ", ".join(f"{name} ({' or '.join(v)})" for name, v in values.items() if len(v) > 1)
    return [f"These defaults differ too, unless you set them: {listed}."] if listed else []


def contest(
    request: Request,
    variants: dict[str, Plan],
    seeds: int,
    varied: Collection[str],
    remarks: Sequence[str] = (),
) -> Experiment:
    """Any plans against each other."""
    tasks = [plan.evaluated for plan in variants.values()]
    plans, timed = variants.values(), request.compares_time(varied)
    upto: verdict.Ground = "seconds_to_target"
    if any(plan.objective.held_out for plan in plans):  # the curves are of the training data
        upto = "final_score"
    elif not timed and all(plan.schedule.barrier and not plan.config.seconds for plan in plans):
        upto = "steps_to_target"  # so the verdict is the same on any machine, and for any jobs
    jobs = count_jobs(plans, request.jobs, timed)
    caveat = verdict.caveat(
        scored_by(variants.values()),
        wrapped=any(task.has_wrappers for task in tasks),
        reward_wrappers=[name for task in tasks for name in task.reward_wrappers],
        same_task=len({task.identity["arguments"] for task in tasks}) == 1,
    )
    conclude = functools.partial(findings.compared, remarks=remarks)
    judge = functools.partial(verdict.compare, caveat=caveat, upto=upto)
    return Experiment(
        "compare", request, variants, seeds, conclude, scored=True, judge=judge, jobs=jobs
    )


BENCHES: dict[str, Callable[..., Experiment]] = {
    bench.__name__: bench for bench in (throughput, scaling, modes, compare)
}
