"""The learner of a run, and what it hands to the actors."""

from collections.abc import Callable

from ...learner.learner import Learner
from ...learner.learners import AnyLearner, Learners
from ...policy.weights import Weights
from ..planning.cores import default_threads
from ..planning.plan import Plan
from ..progress.pool import Pool

# Runs that are compared have neighbouring seeds, and no policy is to start like another's.
_SEEDS_APART = 2**63


def new_learner(plan: Plan, resumed: bool) -> AnyLearner:
    """Unless it is about to be `resumed`, it starts from the policy that `init` names."""
    config, each = plan.config, {}
    threads = config.learner_threads or default_threads(config, plan.task)
    first = None if resumed else plan.first_policy()
    for number, (spec, network) in enumerate(zip(plan.rollouts.each, plan.networks, strict=True)):
        seed, task = config.seed + number * _SEEDS_APART, spec.task
        learner = Learner(config, network, task.spaces, seed, threads, spec.sizes)
        if first:
            learner.start_from(first.each[number].network, first.each[number].weights)
        each["".join(task.sharers[:1])] = learner
    return Learners(each) if len(each) > 1 else learner


def for_actors(plan: Plan, pool: Pool) -> Callable[[Weights], Weights]:
    """A function from a version to what is published. Under self-play, a frozen one follows it."""
    narrowed, seed = plan.narrowing(), plan.config.seed

    def with_opponent(weights: Weights) -> Weights:
        own = narrowed(weights)
        return Weights.of_all([*own.each, *pool.opponent(own, seed).each])

    return with_opponent if plan.config.self_play else narrowed
