"""Finds the options that a user has set and that the run will not heed."""

import typing
from collections.abc import Collection, Mapping
from typing import Any

from ...learner.algorithms import algorithm_named
from .options import Config
from .plan import Plan

_ON_POLICY = (
    *("epochs", "minibatches", "critic", "value_cost", "gae_lambda", "log_std"),
    *("correction", "rho_clip", "trace_clip", "rho_floor"),
)
_ON_CLUSTERS = ("actor_cpus", "actor_memory", "node_seconds")


def unused_options(plan: Plan, typed: Collection[str], tuned: Mapping[str, Any]) -> tuple[str, ...]:
    """A warning for each that is set to other than its default, be that `tuned` or the config's."""
    defaults = Config(), Config.model_construct(**tuned)
    return tuple(
        f"Warning: {name} does not apply {why}."
        for name, why in unheeded(plan).items()
        if name in typed
        and getattr(plan.config, name) not in (_plain(getattr(d, name)) for d in defaults)
    )


def unheeded(plan: Plan) -> dict[str, str]:
    """The options that make no difference to this run, each with the reason."""
    reasons: dict[str, str] = {}
    for applies, reason, names in _rules(plan):
        for name in () if applies else names:
            reasons.setdefault(name, reason)
    return reasons


def _rules(plan: Plan) -> list[tuple[object, str, Collection[str]]]:
    """What must hold for some options to apply, and what to say if it does not."""
    config, network = plan.config, plan.rollouts.network
    algorithm, algo = algorithm_named(config.algo), f"to {config.algo}"
    names = typing.get_args(Config.model_fields["algo"].annotation)
    theirs = {option for name in names for option in algorithm_named(name).options}
    corrected, falls = config.correction != "none", config.lr_schedule != "constant"
    pixels = network.module and network.module.pixel_scale
    paced, slowed = config.mode == "async" or config.replay_share, config.delay_kind == "slow-actor"
    return [
        (False, algo, theirs - set(algorithm.options)),
        (not algorithm.off_policy, algo, _ON_POLICY),
        (algorithm.critic, algo, ["critic", "value_cost", "gae_lambda", "trace_clip"]),
        (algorithm.whole_episodes, algo, ["episode_cap"]),
        (not algorithm.whole_episodes, f"{algo}, which plays whole episodes", ["unroll"]),
        (paced, f"in {config.mode} mode, whose staleness is fixed", ["max_staleness"]),
        (corrected, "with correction none", ["rho_clip", "trace_clip", "rho_floor"]),
        (falls, "to a constant lr_schedule", ["lr_horizon", "lr_floor"]),
        (
            config.lr_horizon or not falls,
            "without steps or an lr_horizon",
            ["lr_schedule", "lr_floor"],
        ),
        (config.replay_share or algorithm.off_policy, "without a replay_share", ["replay_size"]),
        (config.eval_every, "without eval_every", ["eval_episodes"]),
        (slowed, "unless delay_kind is slow-actor", ["slow_factor"]),
        (config.engine != "embedded", "to the embedded engine", _ON_CLUSTERS),
        (not network.module, f"to the model {config.model}", ["hidden", "activation"]),
        (not pixels, "to images, which are scaled by their bounds", ["normalize_obs"]),
        (network.stds, "to actions that are no Box", ["log_std"]),
        (not config.init, "with init, whose policy has its own", ["log_std"]),
    ]


def _plain(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value
