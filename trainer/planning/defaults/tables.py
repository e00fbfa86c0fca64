"""Reads the options of a recipe or a preset, each with its origin.

In such a file, the top-level keys always hold. A table named after an algorithm holds for that one,
and a table `[with.NAME]` while the option NAME is on. Both kinds may hold further ones. Beside the
options, NAME may be `no_steps`, for a run that ends by time or by score alone, or `compiled`.
Tables go over the keys around them, and an algorithm's go under a `with`.

Each key is an option, except `cpu_cnn`: the options that take the place of `auto` for large images
on a CPU.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Setting(NamedTuple):
    """An option's value, and where that came from."""

    value: Any
    origin: str


def settings_in(
    table: Mapping[str, Any], origin: str, algo: str, switches: Mapping[str, Any]
) -> dict[str, Setting]:
    """The options that a table gives an algorithm. `switches` decide which `with` tables hold."""
    plain = (key for key, value in table.items() if key == "cpu_cnn" or not isinstance(value, dict))
    found = {key: Setting(table[key], origin) for key in plain}
    if algo in table:
        found |= settings_in(table[algo], origin, algo, switches)
    for name, inner in table.get("with", {}).items():
        if switches.get(name):
            found |= settings_in(inner, f"{origin}, with {name.replace('_', ' ')}", algo, switches)
    return found


def values_of(settings: Mapping[str, Setting]) -> dict[str, Any]:
    """The settings' values, without their origins."""
    return {name: setting.value for name, setting in settings.items()}
