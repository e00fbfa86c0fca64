"""Finds the options that a user has set and that have no effect on the run."""

from collections.abc import Collection, Mapping
from typing import Any

from ...core.options import declared
from ..options.config import Config
from .plan import Plan


def unused_options(plan: Plan, typed: Collection[str], tuned: Mapping[str, Any]) -> tuple[str, ...]:
    """Warnings for the `typed` options that have no effect, unless they only repeat a default."""
    defaults = Config(), Config.model_construct(**tuned)

    def is_default(name: str) -> bool:
        values = (getattr(default, name) for default in defaults)
        return getattr(plan.config, name) in (tuple(x) if type(x) is list else x for x in values)

    return warnings_for(plan, [x for x in Config.model_fields if x in typed and not is_default(x)])


def warnings_for(plan: Plan, names: Collection[str]) -> tuple[str, ...]:
    """A warning for each of these options that has no effect on the run."""
    unused = ((name, why) for name, why in inapplicable_options(plan).items() if name in names)
    return tuple(f"Warning: {name} does not apply {why}." for name, why in unused)


def inapplicable_options(plan: Plan) -> dict[str, str]:
    """The options that make no difference to this run, each with the reason."""
    reasons, values = {}, dict(plan.config)
    for name, option in declared(Config).items():
        unmet = [need.otherwise for need in option.needs if not need.holds(plan)]
        if option.per_algorithm and name not in plan.algorithm.options:
            unmet.insert(0, "to {algo}")
        if unmet:
            reasons[name] = unmet[0].format_map(values)
    return reasons
