"""Finds the options that a user has set and that the run will not heed."""

from collections.abc import Collection, Mapping
from typing import Any

from ...core.options import declared
from ..options.config import Config
from .plan import Plan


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
    reasons, values = {}, dict(plan.config)
    for name, option in declared(Config).items():
        unmet = [need.otherwise for need in option.needs if not need.holds(plan)]
        if option.per_algorithm and name not in plan.algorithm.options:
            unmet.insert(0, "to {algo}")
        if unmet:
            reasons[name] = unmet[0].format_map(values)
    return reasons


def _plain(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value
