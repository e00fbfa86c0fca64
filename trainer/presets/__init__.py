"""Tuned settings, as TOML files.

A file's top-level keys hold for every algorithm, and a table named after one holds for it
alone. A file named after an environment's id is used for that environment.
"""

import tomllib
from importlib import resources
from typing import Any

from ...policy.errors import InputError, suggestion

_FILES = resources.files(__name__)


def names() -> list[str]:
    """The presets that can be asked for. Those that start with _ are defaults."""
    stems = (file.name.removesuffix(".toml") for file in _FILES.iterdir() if ".toml" in file.name)
    return [*sorted(stem for stem in stems if not stem.startswith("_")), "none"]


def layered(preset: str | None, env_id: str | None, box_actions: bool, algo: Any) -> dict[str, Any]:
    """The defaults for the algorithm and the kind of actions, then the preset's own values."""
    known = names()
    if preset is not None and preset not in known:
        hint = suggestion(preset, known)
        raise InputError(f"Unknown preset {preset!r}.{hint} There are: {', '.join(known)}.")
    chosen = preset or (env_id if env_id in known else "none")
    stems = ["_default", *(["_continuous"] if box_actions else []), *({chosen} - {"none"})]
    tables = [tomllib.loads((_FILES / f"{stem}.toml").read_text("utf-8")) for stem in stems]
    algo = algo or tables[-1].get("algo", "impala")
    options: dict[str, Any] = {}
    for table in tables:
        options |= {key: value for key, value in table.items() if not isinstance(value, dict)}
        options |= table.get(str(algo), {})
    return options
