"""Lists the settings that a run would have, without starting it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...core.arguments import tagged
from ...core.errors import InputError
from ..options.config import ARGUMENTS
from ..options.masking import without_credentials
from ..options.texts import value_text
from .plan import Plan
from .resolving import read_option_file
from .unused import inapplicable_options


def is_dry_run(flag: bool | None, file: str | Path | None) -> bool:
    """Whether the flag or, if that is not given, the file of options asks for a dry run."""
    asked = read_option_file(file)[0].get("dry_run", False) if flag is None else flag
    if not isinstance(asked, bool):
        raise InputError(f"Bad dry_run {asked!r:.60}: give true or false.")
    return asked


def listing_of(plan: Plan) -> dict[str, Any]:
    """A new run's recipe and preset, and each setting with its origin and any reason it is idle."""
    assert plan.origins
    (recipe, preset, origins), unused = plan.origins, inapplicable_options(plan)
    values = without_credentials(dict(plan.config))
    values |= {name: tagged(values[name]) for name in ARGUMENTS}
    return {
        "kind": "dry-run",
        "recipe": recipe,
        "preset": preset,
        "description": plan.description(),
        "provisional": bool(plan.sizer),
        "warnings": list(plan.warnings),
        "settings": {
            name: {"value": value, "origin": origins[name], "unused": unused.get(name)}
            for name, value in values.items()
        },
    }


def listing_text(listing: Mapping[str, Any]) -> str:
    """A listing as a table, with the settings that have no effect last."""
    lines = [f"Dry run. {listing['description']}", *listing["warnings"], ""]
    for name, own in sorted(listing["settings"].items(), key=lambda pair: bool(pair[1]["unused"])):
        unused = f"; does not apply {own['unused']}" if own["unused"] else ""
        lines.append(f"{name:<18} {value_text(own['value']):<15} {own['origin']}{unused}")
    if listing["provisional"]:
        lines += "", "If its first steps turn out slow, the run will fit its sizes to them."
    return "\n".join(lines)
