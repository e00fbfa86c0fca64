"""Plays a policy or a rule, and saves the episodes as a dataset."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...actors.envs.factory import EnvSource
from ...actors.envs.faults import close_all
from ...actors.playing.series import Outcome
from ...actors.playing.transcript import Transcript
from ...core.errors import InputError, warn
from ...core.files import restoring_cwd
from ...core.processes import lifelines
from ...core.processes.child import in_main_thread
from ...kernels.global_generators import seeded
from ...policy.stored import StoredPolicies
from ...replay import datasets
from ...replay.trajectory import Episode
from ..display import Display
from ..options.config import MAKING
from .evaluation import play_watched, series_of
from .hints import ENDLESS_WARNING
from .players import player_name
from .request import Playing
from .scoring import Contender, conditions_of, score_of
from .setup import PlaySetup, setup_of


@lifelines.guarded(keep_on_success=True)
def record(
    who: Any, dataset: str, env: EnvSource | None, asked: Playing, progress: bool
) -> dict[str, Any]:
    """Record a player on the stock environment. A run's has its wrappers and training data."""
    task = (setup := setup_of(who, env, asked, held_out=False)).task
    if task.game:
        raise InputError("record does not work with several agents: a Minari dataset has one.")
    if task.vector_size:
        raise InputError(f"{task.factory.name} is a vector: to record, pass a single one as `env`.")
    description = f"The actions of {player_name(who)}."
    if isinstance(setup.player, StoredPolicies):
        kind = "Sampled" if asked.sample else "The likeliest"
        description = f"{kind} actions of the policy {setup.player.weights.sha256()}."
    return in_main_thread(lambda: _record(setup, dataset, description, asked, progress))


def _record(
    setup: PlaySetup, dataset: str, description: str, asked: Playing, progress: bool
) -> dict[str, Any]:
    task, transcript, outcomes = setup.task, list[Episode](), list[Outcome]()
    # One copy plays them all, so that its transcript has one episode at a time.
    series = series_of(setup, asked)._replace(copies=1)
    recorded = task.wrapped(Transcript, transcript, task.masked)
    played = play_watched(recorded, setup.player, series, setup.config.hang_seconds)

    def finished() -> Iterator[Episode]:
        for outcome in played:
            advance()
            outcomes.append(outcome)
            yield transcript.pop()

    # Minari reads only its spec and its spaces.
    with seeded(np.random.SeedSequence(asked.seed)), restoring_cwd():
        close_all([example := task.factory.make(asked.seed, task.first_index)])
    options = {name: getattr(setup.config, name) for name in MAKING}
    bar = Display(progress).bar("Recording", asked.episodes)
    with contextlib.closing(played), bar as advance:
        path = datasets.write(dataset, example, finished(), description, options)
    conditions = conditions_of(task, series, outcomes, against=None)
    score = score_of(Contender.of(setup.player), outcomes, conditions)
    if score.cut_episodes and not asked.max_steps:
        warn(ENDLESS_WARNING)
    return {
        "dataset": dataset,
        "path": path,
        "steps": sum(outcome.length for outcome in outcomes),
        "episodes": len(outcomes),
        **{key: getattr(score, key) for key in ("cut_episodes", "mean_return", "task_return")},
        "reward_wrappers": list(task.reward_wrappers),
    }
