"""Plays a policy or a rule, and saves the episodes as a dataset."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...actors.envs.factory import EnvSource
from ...actors.envs.faults import close_all
from ...actors.episodes import Outcome, Transcript
from ...core.child import in_main_thread
from ...core.errors import InputError
from ...core.files import staying
from ...kernels.global_generators import seeded
from ...policy.stored import StoredPolicy
from ...replay import datasets
from ...replay.trajectory import Episode
from ..display import Display
from ..options.config import MAKING
from .evaluation import playing, warn_if_endless
from .players import player_name
from .request import Playing
from .scores import figures_of
from .setup import Setup, setup_of


def record(
    who: Any, dataset: str, env: EnvSource | None, asked: Playing, progress: bool
) -> dict[str, Any]:
    """Record on the stock environment. A run's has its wrappers, and its training data."""
    task = (setup := setup_of(who, env, asked, held_out=False)).task
    if task.game:
        raise InputError("record does not work with several agents: a Minari dataset has one.")
    if task.vector_size:
        raise InputError(f"{task.factory.name} is a vector: to record, pass a single one as `env`.")
    description = f"The actions of {player_name(who)}."
    if isinstance(setup.player, StoredPolicy):
        kind = "Sampled" if asked.sample else "The likeliest"
        description = f"{kind} actions of the policy {setup.player.weights.sha256()}."
    return in_main_thread(lambda: _record(setup, dataset, description, asked, progress))


def _record(
    setup: Setup, dataset: str, description: str, asked: Playing, progress: bool
) -> dict[str, Any]:
    task = setup.task
    rng, transcript = np.random.default_rng(asked.seed), list[Episode]()
    seeds = (int(rng.integers(2**31)) for _ in itertools.count())
    recorded, outcomes = task.wrapped(Transcript, transcript, seeds, task.masked), list[Outcome]()

    def finished() -> Iterator[Episode]:
        for outcome in played:
            advance()
            outcomes.append(outcome)
            yield transcript.pop()

    # Minari reads only its spec and its spaces.
    with seeded(np.random.SeedSequence(asked.seed)), staying():
        close_all([example := task.factory.make(asked.seed, task.first_index)])
    options = {name: getattr(setup.config, name) for name in MAKING}
    bar = Display(progress).bar("Recording", asked.episodes)
    with playing(setup._replace(task=recorded), asked, rng) as played, bar as advance:
        path = datasets.write(dataset, example, finished(), description, options)
    figures = figures_of(outcomes)
    warn_if_endless(figures, asked)
    return {
        "dataset": dataset,
        "path": path,
        "steps": sum(outcome.length for outcome in outcomes),
        **{key: figures[key] for key in ("episodes", "cut_episodes", "mean_return", "task_return")},
        "reward_wrappers": list(task.reward_wrappers),
    }
