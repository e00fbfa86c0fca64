"""What a user asks of an experiment: options that all runs share, and options to vary."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...actors.envs.factory import EnvSource
from ...core.errors import InputError, suggestion
from ...trainer.options.config import Config
from ...trainer.options.texts import value_text
from ...trainer.planning.plan import Plan
from ...trainer.planning.resolving import read_option_file, resolve
from .paces import Paces

# What stands before the name of an environment's argument that is varied.
ARGUMENT_PREFIX = "env_args."
_SPEED_OPTIONS = {"mode", "actors", "envs_per_actor", "learner_threads", "overlap", "native"}
_SPEED_OPTIONS |= {"engine", "device", "precision", "step_delay", "delay_kind", "slow_factor"}


@dataclasses.dataclass(frozen=True)
class Request:
    """The options that a bench or a search was given, apart from those of its own kind."""

    env: EnvSource | None
    options: Mapping[str, Any]
    preset: str | None
    file: str | Path | None  # of options, in TOML
    command: str  # as it was typed, for the results to cite
    trust: bool = False
    jobs: int | None = None
    out: str | Path | None = None
    progress: bool = False
    paces: Paces = dataclasses.field(default_factory=Paces)  # all its plans share them

    def plan(self, changes: Mapping[str, Any], stop: Mapping[str, Any] | None = None) -> Plan:
        """The plan of one run, with `changes` to the shared options.

        It runs for the user's steps or seconds, else to the limit in `stop`, else for its budget. A
        target is measured and does not stop it, since all settings must get the same budget.
        """
        options = dict(self.options)
        for name, value in changes.items():
            if name.startswith(ARGUMENT_PREFIX):
                argument = {name.removeprefix(ARGUMENT_PREFIX): value}
                options["env_args"] = {**(options.get("env_args") or {}), **argument}
            else:
                options[name] = value
        preset = options.pop("preset", self.preset)

        def resolved(options: Mapping[str, Any]) -> Plan:
            return resolve(self.env, options, preset, self.file, self.trust, self.paces.find)

        plan = resolved(options)
        given = read_option_file(self.file)[0] | options
        if all(given.get(name) in (None, "none") for name in ("steps", "seconds")):
            options |= stop or {"steps": plan.config.budget}
        endless = resolved(options | {"target_return": None})
        if self.paces.measure(endless):
            return self.plan(changes, stop)
        return dataclasses.replace(endless, warnings=plan.warnings, measured_target=plan.target)

    @property
    def given_target(self) -> Any:
        """The `target_return` in the user's options or file, as it was written."""
        return (read_option_file(self.file)[0] | dict(self.options)).get("target_return")

    def compares_time(self, varied: Collection[str]) -> bool:
        """Whether time is compared: the user has named a target, or varies an option for speed."""
        return self.given_target not in (None, "none") or bool(_SPEED_OPTIONS & set(varied))

    def varied(self, vary: Mapping[str, Any]) -> dict[str, list[Any]]:
        """The values of each option in `vary` as a list. Refuses what cannot be varied."""
        if not isinstance(vary, Mapping):
            raise InputError(f"vary maps options to lists, as in {{'lr': [1e-3, 3e-3]}}: {vary!r}.")
        known = {*Config.model_fields, "preset"} - {"env", "seed", "target_return", "self_play"}
        known -= {"eval_env_args", "note"}
        fixed = {*self.options, "preset"} if self.preset else set(self.options)
        fixed |= {f"{ARGUMENT_PREFIX}{name}" for name in self.options.get("env_args") or ()}
        checked = {}
        for name, values in vary.items():
            if name in Config.model_fields.keys() - known:
                raise InputError(f"{name} cannot be varied: all settings must share it.")
            if name not in known and not str(name).startswith(ARGUMENT_PREFIX):
                other = f" For an argument of the environment, write {ARGUMENT_PREFIX}NAME."
                hint = suggestion(str(name), known) or other
                raise InputError(f"Cannot vary {name!r}: it is no option.{hint}")
            if name in fixed:
                raise InputError(f"{name} is both given and varied. Leave out one of the two.")
            values = values.tolist() if isinstance(values, np.ndarray) else values
            if isinstance(values, str) or not isinstance(values, Sequence) or len(values) < 2:
                raise InputError(f"To vary {name}, give two values or more, not {values!r:.60}.")
            if len({value_text(value) for value in values}) < len(values):
                brackets = " Put layers in brackets: hidden=[64,64],[128,128]."
                hint = brackets if name == "hidden" else ""
                raise InputError(f"A value of {name} is given twice.{hint}")
            checked[name] = list(values)
        return checked
