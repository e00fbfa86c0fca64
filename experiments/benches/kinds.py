"""The four kinds of bench. Each makes the plans to compare, and says how to judge their runs."""

import functools
import itertools
import math
import typing
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...core.errors import InputError
from ...policy.rules import AnyPolicy
from ...replay.schedule import Mode
from ...trainer.options.config import Config
from ...trainer.options.files import read_options
from ...trainer.options.masking import without_credentials
from ...trainer.options.texts import arguments_text, value_text
from ...trainer.planning.plan import Plan
from ...trainer.planning.unused import inapplicable_options
from ...trainer.playing import evaluation
from ...trainer.playing.players import player_code, player_name, player_named
from ...trainer.playing.request import Playing
from ...trainer.playing.setup import PlaySetup, as_met_by
from ..analysis import findings, verdict
from ..analysis.results import Baseline
from ..running.jobs import count_jobs
from ..running.request import Request
from ..running.scoring import scored_by
from .bare_rate import against_bare_rate
from .experiment import Experiment

MODES: tuple[str, ...] = typing.get_args(Mode)[::-1]
MAX_SETTINGS = 24
_SHORT_RUN = {"seconds": 5.0}  # the default length of a run that measures speed
_TRIED_STEPS = 10


def _speed_plan(request: Request, changes: dict[str, Any]) -> Plan:
    """A short plan for measuring speed, with no warm-up, whose cheap steps would flatter it."""
    if (usual := request.plan(changes).config).adaptive:  # a brief run would replay more
        changes = changes | {"replay_share": usual.replay_share}
    plan = request.plan(changes, _SHORT_RUN)
    skips_warmup = "warmup" in plan.algorithm.options and "warmup" not in request.options
    return request.plan(changes | {"warmup": 0}, _SHORT_RUN) if skips_warmup else plan


def throughput(request: Request, seeds: int = 3) -> Experiment:
    """The bench that holds one setting's speed against that of the bare environment."""

    plan = _speed_plan(request, {})
    variants = {f"{plan.config.algo}, {plan.config.mode}": plan}
    return Experiment(
        "throughput", request, variants, seeds, findings.bottleneck, measure=against_bare_rate
    )


def scaling(
    request: Request, seeds: int = 3, actors: Sequence[int] = (), threads: Sequence[int] = ()
) -> Experiment:
    """The bench of more and more actors or threads, at one batch size and one size of actor."""
    actors = actors or (() if threads else (1, 2, 4, 8, 16))
    most = _speed_plan(request, {"actors": max(actors)} if actors else {}).config
    fixed = {"batch_size": most.batch_size, "envs_per_actor": most.envs_per_actor}
    variants = {}
    for count in sorted(set(actors or [most.actors or 1])):
        for thread_count in sorted(set(threads or [0])):
            label = "1 actor" if count == 1 else f"{count} actors"
            if thread_count:
                label += ", 1 thread" if thread_count == 1 else f", {thread_count} threads"
            changes = {"actors": count, **fixed} | (
                {"learner_threads": thread_count} if thread_count else {}
            )
            variants[label] = _speed_plan(request, changes)
    return Experiment("scaling", request, variants, seeds, findings.saturation)


def modes(
    request: Request, seeds: int = 10, tuned: Mapping[str, str | Path] | None = None
) -> Experiment:
    """The bench of the three modes, and of each mode that is `tuned` by a file of options."""
    if "mode" in request.options:
        raise InputError("This bench runs all three modes, so it takes no mode.")
    request.plan({"mode": "async"})  # planning async measures the environment, for all three
    variants = {mode: request.plan({"mode": mode}) for mode in MODES}
    common = variants["sync"].config
    budget = {"steps": common.steps, "seconds": common.seconds}
    for mode, file in (tuned or {}).items():
        if mode not in MODES or not file:
            raise InputError(f"--tuned takes MODE=FILE, with one of {', '.join(MODES)}: {mode!r}.")
        changes = read_options(Path(file)) | budget | {"mode": mode}
        variants[f"{mode} (tuned)"] = request.plan(changes)
    return Experiment("modes", request, variants, seeds, findings.against_sync, is_scored=True)


def compare(
    request: Request, seeds: int = 10, vary: Mapping[str, Any] | None = None, baseline: Any = None
) -> Experiment:
    """The bench of every combination of the values, on one budget unless that is varied."""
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
    experiment = contest(request, variants, seeds, values, _moved_defaults(plans, values))
    if baseline is None:
        return experiment
    return replace(experiment, baseline=_checked_baseline(plans, baseline, request.trust))


def _checked_baseline(plans: Sequence[Plan], who: Any, trust: bool) -> tuple[AnyPolicy, Baseline]:
    """Load a baseline and play a few steps of each task, so that its faults cost no training."""
    player = player_named(who, trust)
    code = player_code(player)
    for plan in {plan.evaluated.fingerprint: plan for plan in plans}.values():
        setup = PlaySetup(plan.config, as_met_by(player, plan.evaluated), player)
        evaluation.measure(setup, Playing(episodes=1, max_steps=_TRIED_STEPS))
    return player, Baseline(player_name(who), code)


def _moved_defaults(plans: Sequence[Plan], varied: Collection[str]) -> list[str]:
    """A sentence on the unset options whose defaults follow the `varied` ones, if there are any."""
    named = {name.partition(".")[0] for name in varied}
    unused = set.intersection(*(set(inapplicable_options(plan)) for plan in plans))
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
    """A comparison of any labelled plans, which differ in the `varied` options."""
    tasks = [plan.evaluated for plan in variants.values()]
    plans, is_timed = variants.values(), request.compares_time(varied)
    decide_up_to: verdict.Criterion = "seconds_to_target"
    if any(plan.objective.held_out for plan in plans):  # the curves are of the training data
        decide_up_to = "final_score"
    elif not is_timed and all(plan.schedule.barrier and not plan.config.seconds for plan in plans):
        decide_up_to = (
            "steps_to_target"  # so the verdict is the same on any machine, and for any jobs
        )
    jobs = count_jobs(plans, request.jobs, is_timed)
    caveat = verdict.caveat(
        scored_by(variants.values()),
        wrapped=any(task.has_wrappers for task in tasks),
        reward_wrappers=[name for task in tasks for name in task.reward_wrappers],
        same_task=len({task.identity["arguments"] for task in tasks}) == 1,
    )
    conclude = functools.partial(findings.compared, remarks=remarks)
    judge = functools.partial(verdict.compare, caveat=caveat, decide_up_to=decide_up_to)
    return Experiment(
        "compare", request, variants, seeds, conclude, is_scored=True, judge=judge, jobs=jobs
    )


BENCHES: dict[str, Callable[..., Experiment]] = {
    bench.__name__: bench for bench in (throughput, scaling, modes, compare)
}
