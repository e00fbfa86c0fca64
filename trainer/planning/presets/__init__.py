"""Tuned settings, as TOML files.

A file's top-level keys always hold. A `[compiled]` table overrides them for a compiled environment,
and one named after an algorithm overrides both. A file named after an environment's id, or its
namespace, is used for that environment. Each key is an option, except `longest_unroll`, up to which
an unroll that the user has not set may grow, `algos`, the first suitable of which is taken, and
`cpu_cnn`, the options that take the place of `auto` for large images on a CPU. With any of the
environment's arguments in an `[unless]` table, the file is not used unasked.
"""

import tomllib
from collections.abc import Sequence
from importlib import resources
from typing import Any, NamedTuple

from ....core.errors import InputError, suggestion

_FILES = resources.files(__name__)
# These change the environment, so they must be known before it is made.
_SHAPING = ("preprocess", "frame_stack")
# A task's own preset was tuned without these files of defaults, so they are then skipped.
_UNTUNED = ("_gymnasium", "_one_hot", "_masked")


def names() -> list[str]:
    """The presets that can be asked for. Files that start with _ are defaults, and not listed."""
    stems = (file.name.removesuffix(".toml") for file in _FILES.iterdir() if ".toml" in file.name)
    return [*sorted(stem for stem in stems if not stem.startswith("_")), "none"]


def shaping(preset: str | None, env_id: str | None) -> dict[str, Any]:
    """The preset's options that change the environment, and so are needed before it is made."""
    return {key: value for key, value in _preset_table(preset, env_id).items() if key in _SHAPING}


def is_for_others(env_id: str | None, arguments: Any) -> bool:
    """Whether these arguments make another task of an id than its preset was tuned for."""
    unless = _preset_table(None, env_id).get("unless", {})
    return isinstance(arguments, dict) and any(arguments.get(k) == x for k, x in unless.items())


class Tuned(NamedTuple):
    """What the files say for one algorithm."""

    options: dict[str, Any]
    longest_unroll: int
    cpu_cnn: dict[str, str]


class Layers(NamedTuple):
    """The files that apply to a task: a preset, and the `kinds` of defaults beneath it."""

    preset: str | None
    env_id: str | None
    kinds: Sequence[str]
    compiled: bool = False
    recurrent: bool = False

    def options(self, algo: str | None, more: Sequence[str] = ()) -> Tuned:
        """Merge the files' options for an algorithm, or for the preset's, with `more` kinds."""
        from ....learner.algorithm import algorithm_named  # late, for a quick --help

        own = _preset_table(self.preset, self.env_id)
        algo = algo or own.get("algo", "impala")
        if later := algorithm_named(algo).fine_tuned_by:  # `train --init` goes on with its network
            tuned = self.options(later, more)
            changes = {**algorithm_named(algo).defaults, "algo": algo}
            return tuned._replace(options=tuned.options | changes)
        skipped = _UNTUNED if _is_tuned(own, algo) else ()
        kinds = (kind for kind in self.kinds if kind not in skipped)
        tables, defaults = list(map(_read, kinds)), dict(algorithm_named(algo).defaults)
        for table in tables:  # only what a kind says of this very algorithm goes over its own
            defaults |= {key: x for key, x in table.get(algo, {}).items() if key in defaults}
        tables += [defaults, *map(_read, more), own]
        if self.recurrent and "_images" not in self.kinds:
            tables.append(_read("_recurrent"))
        options: dict[str, Any] = {}
        for table in tables:
            options |= {key: value for key, value in table.items() if not isinstance(value, dict)}
            options |= table.get("compiled", {}) if self.compiled else {}
            options |= table.get(algo, {})
        longest, cpu_cnn = options.pop("longest_unroll", 0), options.pop("cpu_cnn", {})
        options = {key: x for key, x in options.items() if key not in (*_SHAPING, "algos")}
        return Tuned(options | {"algo": algo}, longest, cpu_cnn)

    def has_preset(self, algo: str) -> bool:
        """Whether the task's preset has been tuned for this algorithm."""
        return _is_tuned(_preset_table(self.preset, self.env_id), algo)


def algorithms(kinds: Sequence[str]) -> list[str]:
    """The algorithms that these files of defaults prefer, best first."""
    return [algo for kind in kinds for algo in _read(kind).get("algos", ())]


def _is_tuned(own: dict[str, Any], algo: str) -> bool:
    """Whether a preset has any option that holds for this algorithm."""
    return any(key == algo or not isinstance(value, dict) for key, value in own.items())


def _preset_table(preset: str | None, env_id: str | None) -> dict[str, Any]:
    """The named preset, or else that of the environment's id or namespace. Empty if none."""
    known = names()
    if preset:
        preset = {name.lower(): name for name in known}.get(str(preset).lower(), preset)
    if preset and preset not in known:
        hint = suggestion(preset, known)
        raise InputError(f"Unknown preset {preset!r}.{hint} There are: {', '.join(known)}.")
    family = (env_id or "").partition("/")[0]
    chosen = preset or (family if family in known else "none")
    return {} if chosen == "none" else _read(chosen)


def _read(stem: str) -> dict[str, Any]:
    return tomllib.loads((_FILES / f"{stem}.toml").read_text("utf-8"))
