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
from ...trainer.planning.resolving import filed_options, resolve
from .paces import Paces

# Before the name of an environment's argument that is varied.
ARGUMENT = "env_args."
_SPEED_OPTIONS = {"mode", "actors", "envs_per_actor", "learner_threads", "overlap", "native"}
_SPEED_OPTIONS |= {"engine", "device", "precision", "step_delay", "delay_kind", "slow_factor"}


@dataclasses.dataclass(frozen=True)
class Request:
    """The training options that a bench or a search was given."""

    env: EnvSource | None
    options: Mapping[str, Any]
    preset: str | None
    file: str | Path | None
    command: str  # to cite the results by
    trust: bool = False
    jobs: int | None = None
    paces: Paces = dataclasses.field(default_factory=Paces)  # all its plans share them

    def plan(self, changes: Mapping[str, Any], stop: Mapping[str, Any] | None = None) -> Plan:
        """A plan that runs for the user's steps or seconds, else to `stop`, else for its budget.

        A target is measured and does not stop it: all variants must get the same budget.
        """
        options = dict(self.options)
        for name, value in changes.items():
            if name.startswith(ARGUMENT):
                argument = {name.removeprefix(ARGUMENT): value}
                options["env_args"] = {**(options.get("env_args") or {}), **argument}
            else:
                options[name] = value
        preset = options.pop("preset", self.preset)
        shared = preset, self.file, self.trust, self.paces.find
        plan = resolve(self.env, options, *shared)
        given = filed_options(self.file)[0] | options
        if all(given.get(name) in (None, "none") for name in ("steps", "seconds")):
            options |= stop or {"steps": plan.config.budget}
        endless = resolve(self.env, options | {"target_return": None}, *shared)
        if self.paces.measure(endless):
            return self.plan(changes, stop)
        return dataclasses.replace(endless, warnings=plan.warnings, measured_target=plan.target)

    def compares_time(self, varied: Collection[str]) -> bool:
        """Whether the user has named a target to race to, or varies what is there for speed."""
        target = (filed_options(self.file)[0] | dict(self.options)).get("target_return")
        return target not in (None, "none") or bool(_SPEED_OPTIONS & set(varied))

    def varied(self, vary: Mapping[str, Any]) -> dict[str, list[Any]]:
        """The values of each option to vary, once their names are checked."""
        if not isinstance(vary, Mapping):
            raise InputError(f"vary maps options to lists, as in {{'lr': [1e-3, 3e-3]}}: {vary!r}.")
        known = {*Config.model_fields, "preset"} - {"env", "seed", "target_return", "self_play"}
        known -= {"eval_env_args", "note"}
        fixed = {*self.options, "preset"} if self.preset else set(self.options)
        fixed |= {f"{ARGUMENT}{name}" for name in self.options.get("env_args") or ()}
        checked = {}
        for name, values in vary.items():
            if name in Config.model_fields.keys() - known:
                raise InputError(f"{name} cannot be varied: all settings must share it.")
            if name not in known and not str(name).startswith(ARGUMENT):
                other = f" For an argument of the environment, write {ARGUMENT}NAME."
                hint = suggestion(str(name), known) or other
                raise InputError(f"Cannot vary {name!r}: it is no option.{hint}")
            if name in fixed:
                raise InputError(f"{name} is both given and varied. Leave out one of the two.")
            values = values.tolist() if isinstance(values, np.ndarray) else values
            if isinstance(values, str) or not isinstance(values, Sequence) or len(values) < 2:
                raise InputError(f"To vary {name}, give two values or more, not {values!r:.60}.")
            if len({value_text(value) for value in values}) < len(values):
                hint = (
                    " Put layers in brackets: hidden=[64,64],[128,128]." if name == "hidden" else ""
                )
                raise InputError(f"A value of {name} is given twice.{hint}")
            checked[name] = list(values)
        return checked
