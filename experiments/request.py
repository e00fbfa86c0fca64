"""What a user asks of an experiment: options that all runs share, and options to vary."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..actors.envs.factory import EnvSource
from ..core.errors import InputError, suggestion
from ..trainer.options.config import Config
from ..trainer.planning.fitting import Paces
from ..trainer.planning.plan import Plan
from ..trainer.planning.resolving import filed_options, resolve
from ..trainer.playing import evaluation
from ..trainer.playing.request import Playing
from ..trainer.storage.folder import RunFolder

# Before the name of an environment's argument that is varied.
ARGUMENT = "env_args."
_EVAL_EPISODES, _EVAL_GAMES = 32, 400


@dataclasses.dataclass(frozen=True)
class Request:
    """The training options that a bench or a search was given."""

    env: EnvSource | None
    options: Mapping[str, Any]
    preset: str | None
    file: str | Path | None
    command: str  # to cite the results by
    trust: bool = False
    paces: Paces = dataclasses.field(default_factory=dict)  # all its plans share them

    @property
    def function(self) -> EnvSource | None:
        """The environment, unless a run's config can name it."""
        return None if isinstance(self.env, str) else self.env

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
        shared = preset, self.file, self.trust, self.paces
        plan = resolve(self.env, options, *shared)
        given = filed_options(self.file)[0] | options
        if all(given.get(name) in (None, "none") for name in ("steps", "seconds")):
            options |= stop or {"steps": plan.config.budget}
        endless = resolve(self.env, options | {"target_return": None}, *shared)
        return dataclasses.replace(endless, warnings=plan.warnings, measured_target=plan.target)

    def score(self, config: Config, folder: RunFolder, seed: int) -> dict[str, Any]:
        """What `evaluate` gives for a run's last policy. No stored file chooses its environment."""
        policy, asked = folder.policy(), Playing(episodes=_EVAL_EPISODES, seed=seed)
        if config.self_play:  # against itself, every version would score the same
            asked = Playing(episodes=_EVAL_GAMES, seed=seed, against="random")
        if set(policy.models) - {config.model}:
            raise InputError(f"{folder.path} holds another model than {config.model}.")
        task = evaluation.stock_task(config, self.function, policy)
        return evaluation.score(task, policy, asked, config)

    def varied(self, vary: Mapping[str, Any]) -> dict[str, list[Any]]:
        """The values of each option to vary, once their names are checked."""
        if not isinstance(vary, Mapping):
            raise InputError(f"vary maps options to lists, as in {{'lr': [1e-3, 3e-3]}}: {vary!r}.")
        known = {*Config.model_fields, "preset"} - {"env", "seed", "target_return", "self_play"}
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


def value_text(value: Any) -> str:
    """An option's value as it would be typed."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(value_text, value))}]"
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return str(getattr(value, "__name__", value))


def label_of(changes: Mapping[str, Any]) -> str:
    """A setting's name."""
    return " ".join(f"{name}={value_text(value)}" for name, value in changes.items())
