"""The three questions: how fast is it, what do more actors buy, and is async worth it?"""

import dataclasses
import typing
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ...core.errors import InputError
from ...replay.schedule import Mode
from .. import evaluation
from ..config.options import Playing, read_options
from ..config.plan import Plan
from ..config.resolving import filed_options, resolve
from ..machine import cores
from ..storage.folder import RunFolder
from ..storage.milestones import evenly_in_steps
from . import findings
from .bare import bare_rate
from .runner import Experiment, Figures

MODES: tuple[str, ...] = typing.get_args(Mode)[::-1]
SPEED_SECONDS = 5.0
_BARE_SECONDS = 3.0
_EVAL_EPISODES = 32


@dataclasses.dataclass(frozen=True)
class Request:
    """The training options that a bench was given."""

    env: str
    options: Mapping[str, Any]
    preset: str | None = None
    file: str | Path | None = None

    def plan(self, changes: dict[str, Any], seconds: float | None = None) -> Plan:
        """A plan that runs for the user's steps or seconds, else `seconds`, else its budget.

        A target is measured and does not stop it: all variants must get the same budget.
        """
        options = {**self.options, **changes}
        plan = resolve(self.env, options, self.preset, self.file)
        given = filed_options(self.file)[0] | options
        if all(given.get(stop) in (None, "none") for stop in ("steps", "seconds")):
            options |= {"seconds": seconds} if seconds else {"steps": plan.config.budget}
        endless = resolve(self.env, options | {"target_return": None}, self.preset, self.file)
        task = dataclasses.replace(endless.task, threshold=plan.target)
        return dataclasses.replace(Plan.of(endless.config, task), warnings=plan.warnings)


def final_score(plan: Plan, folder: RunFolder, _: Figures) -> Figures:
    """The last policy's mean return on the stock environment."""
    asked = Playing(episodes=_EVAL_EPISODES, seed=plan.config.seed)
    return {"final_score": evaluation.evaluate(folder.path, None, asked)["mean_return"]}


def throughput(request: Request, seeds: int) -> Experiment:
    """One setting, against the bare environment."""

    def against_bare(plan: Plan, folder: RunFolder, figures: Figures) -> Figures:
        checkpoint = folder.checkpoint()
        kept = checkpoint.counters.progress.milestones
        versions = evenly_in_steps(kept) if kept else [checkpoint.policy.weights]
        bare = bare_rate(plan.rollouts, versions, plan.config.seed, _BARE_SECONDS)
        limit = bare * min(plan.schedule.actors, cores())
        trained, collected = figures["steps_per_second"], figures["collected_per_second"]
        return {
            "bare_per_second": bare,
            "trained_share_of_bare": (trained or 0) / limit,
            "collected_share_of_bare": (collected or 0) / limit,
        }

    plan = request.plan({}, SPEED_SECONDS)
    variants = {f"{plan.config.algo}, {plan.config.mode}": plan}
    return Experiment("throughput", variants, seeds, against_bare, findings.bottleneck)


def scaling(
    request: Request, seeds: int, actors: Sequence[int] | None, threads: Sequence[int] | None
) -> Experiment:
    """More and more actors, each with the same environments, or threads; batches of one size."""
    most = request.plan({"actors": max(actors)} if actors else {}, SPEED_SECONDS).config
    fixed = {"batch_size": most.batch_size, "envs_per_actor": most.envs_per_actor}
    variants = {}
    for count in sorted(set(actors or [most.actors or 1])):
        for team in sorted(set(threads or [0])):
            label = (
                f"{count} actor{'s' * (count > 1)}"
                + f", {team} thread{'s' * (team > 1)}" * bool(team)
            )
            changes = {"actors": count, **fixed} | ({"learner_threads": team} if team else {})
            variants[label] = request.plan(changes, SPEED_SECONDS)
    return Experiment("scaling", variants, seeds, conclude=findings.saturation)


def modes(request: Request, seeds: int, tuned: Mapping[str, str]) -> Experiment:
    """The three modes with the same settings, and a row for each mode with a file of its own."""
    variants = {mode: request.plan({"mode": mode}) for mode in MODES}
    common = variants["sync"].config
    budget = {"steps": common.steps, "seconds": common.seconds}
    for mode, file in tuned.items():
        if mode not in MODES or not file:
            raise InputError(f"--tuned takes MODE=FILE, with one of {', '.join(MODES)}: {mode!r}.")
        changes = read_options(Path(file)) | budget | {"mode": mode}
        variants[f"{mode} (tuned)"] = request.plan(changes)
    return Experiment("modes", variants, seeds, final_score, findings.against_sync)
