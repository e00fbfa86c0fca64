"""The driver's side of a run's first steps, which show how to size it."""

import contextlib
import dataclasses
import math
import sys

import msgspec
import numpy as np

from ...actors.collector import load_kernels
from ...actors.envs.pace import Pace
from ...actors.first_steps import FirstSteps
from ...actors.hosting import CollectorProcess
from ...actors.spec import RolloutSpec
from ...core.codec import encode
from ...policy.weights import Weights
from ..planning.copies import growth_of
from ..planning.fitting import deciding_rate
from ..planning.plan import Plan, overlap_rules
from .learning import new_learner

# The first steps may take this share of the run's steps and of its time.
_SHARE = 0.5
_PILOT_SECONDS = 30.0


def first_steps_of(plan: Plan, weights: Weights) -> tuple[RolloutSpec, FirstSteps]:
    """What a provisional plan's first actor does until the run is sized.

    It adds copies meanwhile only if their number decides whether the steps are few, and if no other
    actor or evaluator is still waiting for a copy of its own.
    """
    config = plan.config
    is_alone = plan.adding and not (plan.adding.keeps_actors or config.eval_every)
    first_steps = FirstSteps(
        weights=encode(plan.narrowing()(weights)),
        most_steps=math.ceil(_SHARE * config.steps) if config.steps else sys.maxsize,
        most_seconds=_SHARE * (config.seconds or math.inf),
        enough_rate=deciding_rate(config) if is_alone else 0.0,
    )
    return _first_steps_spec(plan, grows=first_steps.enough_rate > 0), first_steps


def pilot(plan: Plan) -> Pace | None:
    """Measure the pace ahead of an experiment's runs, adding copies until no more of them pay."""
    with contextlib.closing(new_learner(plan)) as learner:
        _, first_steps = first_steps_of(plan, learner.state.weights)
    spec, rate = _first_steps_spec(plan, grows=True), math.inf if plan.adding else 0.0
    first_steps = first_steps._replace(
        most_steps=sys.maxsize, most_seconds=_PILOT_SECONDS, enough_rate=rate
    )
    load_kernels(spec)
    seed, hang_seconds = np.random.SeedSequence(plan.config.seed), plan.config.hang_seconds
    with contextlib.closing(CollectorProcess(spec, seed, lambda: False, hang_seconds)) as process:
        process.start(spec, first_only=True)
        pace = first_steps.play(process.collect, process.adapt)[-1].pace
    return pace and (pace if pace.limit else msgspec.structs.replace(pace, limit="start"))


def _first_steps_spec(plan: Plan, grows: bool) -> RolloutSpec:
    """The rollouts of the first steps. None is carried over, since the algorithm may yet change."""
    growth = None
    if plan.adding and grows:
        alone = {"actors": 1, "envs_per_actor": 1, "eval_every": None}
        rules = overlap_rules(plan.config)._replace(carries=False)
        growth = growth_of(plan.config.model_copy(update=alone), plan.task, rules, plan.adding)
    return dataclasses.replace(plan.rollouts, growth=growth)
