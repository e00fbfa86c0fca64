"""What an experiment measures of a finished run: its final score, and its curves."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from ..core.errors import InputError, RunError, explained
from ..trainer.planning.plan import Plan
from ..trainer.playing import evaluation
from ..trainer.playing.request import Playing
from ..trainer.playing.scores import Rewards, comparable_return
from ..trainer.playing.setup import Setup, as_met_by
from ..trainer.storage.folder import RunFolder
from ..trainer.storage.metrics import REGULAR_VERSIONS
from .results import INFO, Curve, Figures

_EPISODES, _GAMES = 32, 400


def scored_by(plans: Iterable[Plan]) -> str:
    """The key of the return by which runs of these plans can be compared."""
    return comparable_return([Rewards(p.task.fingerprint, p.task.reward_wrappers) for p in plans])


def final_score(plan: Plan, folder: RunFolder, seed: int, baseline: Any = None) -> dict[str, Any]:
    """What `evaluate` gives for a run's last policy. No stored file chooses its environment."""
    config, policy = plan.config, folder.policy()
    asked = Playing(episodes=_EPISODES, seed=seed, baseline=baseline)
    if config.self_play:  # against itself, every version would score the same
        asked = asked.model_copy(update={"episodes": _GAMES, "against": "random"})
    if set(policy.models) - {config.model}:
        raise InputError(f"{folder.path} holds another model than {config.model}.")
    return evaluation.score(Setup(config, as_met_by(policy, plan.evaluated), policy), asked)


@contextlib.contextmanager
def scoring() -> Iterator[None]:
    """The environment runs in this process then, so whatever it raises is the run's failure."""
    try:
        yield
    except Exception as error:
        raise RunError(f"Scoring the run failed: {explained(error)}") from error


def final_figures(score: dict[str, Any], key: str) -> Figures:
    """What an experiment keeps of a score. One with a cut episode is unknown."""
    if score["cut_episodes"]:
        return {"final_score": None, "cut_episodes": score["cut_episodes"]}
    figures = {"final_score": score[key], **{INFO + name: x for name, x in score["info"].items()}}
    if baseline := score.get("baseline"):
        figures["baseline_score"] = None if baseline["cut_episodes"] else baseline[key]
    return figures


def curve_of(folder: RunFolder, key: str) -> Curve:
    """One of a run's returns, at the updates that have a row however fast the machine is."""
    rows = list(folder.scored_metrics())
    rows = [row for row in rows[:-1] if row.updates in REGULAR_VERSIONS] + rows[-1:]
    points = ((row.env_steps, row.train_seconds, getattr(row, key)) for row in rows)
    return [point for point in points if point[2] is not None]


def evaluations_of(folder: RunFolder, key: str) -> Curve:
    """The same of its periodic evaluations."""
    points = ((score.env_steps, at, getattr(score, key)) for score, at in folder.evaluations())
    return [point for point in points if point[2] is not None]
