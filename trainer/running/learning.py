"""The learner of a run, and what it hands to the actors."""

from collections.abc import Callable

from ...core.errors import InputError
from ...learner.adaptive_learner import AdaptiveLearner
from ...learner.learner import Learner, LearnerState
from ...learner.policy_learner import PolicyLearner
from ...policy.weights import Weights
from ..planning.cores import default_threads
from ..planning.plan import Plan
from ..progress.pool import Pool

# Runs that are compared have neighbouring seeds, and no policy is to start like another's.
_SEEDS_APART = 2**63


def new_learner(plan: Plan, resumed: LearnerState | None = None) -> Learner:
    """A learner in the `resumed` state, or else with new weights or those that `init` names."""
    config, by_name, states = plan.config, {}, []
    if resumed and list(resumed.policies[0].targets) != list(plan.algorithm.target_weights):
        raise InputError(f"The checkpoint is not one of {config.algo}.")
    threads = config.learner_threads or default_threads(config, plan.task)
    first = None if resumed else plan.first_policy()
    kind = AdaptiveLearner if plan.algorithm.is_adaptive else PolicyLearner
    for number, spec in enumerate(plan.rollouts.policies):
        seed, task = config.seed + number * _SEEDS_APART, spec.task
        learner = by_name["".join(task.sharers[:1])] = kind(
            config,
            plan.networks[number],
            task.spaces,
            seed=seed,
            threads=threads,
            sizes=spec.sizes,
            agents=len(task.sharers),
        )
        if not resumed:
            states.append(learner.first_state(first.policies[number] if first else None))
    return Learner(by_name, resumed or LearnerState(tuple(states)))


def for_actors(plan: Plan, pool: Pool, *, are_final: bool) -> Callable[[Weights], Weights]:
    """A function that gives the weights to publish, with a frozen version under self-play.

    Only final weights join the pool, and not those from the middle of an update.
    """
    narrowed, seed = plan.narrowing(), plan.config.seed

    def with_opponent(weights: Weights) -> Weights:
        own = narrowed(weights)
        if are_final:
            pool.add(own)
        return Weights(own.policies + pool.opponent(own.version, seed).policies)

    return with_opponent if plan.config.self_play else narrowed
