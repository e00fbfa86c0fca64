"""Tuned settings for known environments, as TOML files in the form that `tables.py` describes.

A file named after an environment's id, or its namespace, is used for that environment. With any of
the environment's arguments in an `[unless]` table, the file is not used unasked.
"""

import tomllib
from importlib import resources
from typing import Any

from .....core.errors import InputError, suggestion

_FILES = resources.files(__name__)
# These change the environment, so they must be known before it is made.
SHAPING = ("preprocess", "frame_stack")


def names() -> list[str]:
    """The presets that can be asked for."""
    stems = (file.name.removesuffix(".toml") for file in _FILES.iterdir() if ".toml" in file.name)
    return [*sorted(stems), "none"]


def shaping(preset: str | None, env_id: str | None) -> dict[str, Any]:
    """The preset's options that change the environment, and so are needed before it is made."""
    table = preset_table(preset_for(preset, env_id))
    return {key: value for key, value in table.items() if key in SHAPING}


def is_for_others(env_id: str | None, arguments: Any) -> bool:
    """Whether these arguments make another task of an id than its preset was tuned for."""
    unless = preset_table(preset_for(None, env_id)).get("unless", {})
    return isinstance(arguments, dict) and any(arguments.get(k) == x for k, x in unless.items())


def preset_for(preset: str | None, env_id: str | None) -> str:
    """The named preset, or else that of the environment's id or namespace, or else "none"."""
    known = names()
    if preset:
        preset = {name.lower(): name for name in known}.get(str(preset).lower(), preset)
    if preset and preset not in known:
        hint = suggestion(preset, known)
        raise InputError(f"Unknown preset {preset!r}.{hint} There are: {', '.join(known)}.")
    family = (env_id or "").partition("/")[0]
    return preset or (family if family in known else "none")


def preset_table(name: str) -> dict[str, Any]:
    """The contents of a preset's file."""
    return {} if name == "none" else tomllib.loads((_FILES / f"{name}.toml").read_text("utf-8"))
