"""Turns what a user gave into a config, or into one message that says what is wrong with it."""

from collections.abc import Mapping
from typing import Any, TypeVar

import pydantic

from ...core.errors import InputError, suggestion
from .config import Config, choices
from .masking import without_credentials

# Spelling alone would suggest `steps` for n_steps, and `env` for n_envs.
_SB3_NAMES = {
    "total_timesteps": "steps",
    "n_steps": "unroll",
    "n_envs": "envs_per_actor",
    "n_epochs": "epochs",
    "learning_rate": "lr",
    "clip_range": "ppo_clip",
    "ent_coef": "entropy_cost",
    "vf_coef": "value_cost",
    "net_arch": "hidden",
    "policy_kwargs": "hidden",
    "env_kwargs": "env_args",
    "wrapper_class": "wrappers",
    "tensorboard_log": "tensorboard",
}
Model = TypeVar("Model", bound=pydantic.BaseModel)


def validate(options: Mapping[str, Any]) -> Config:
    """Make a config of these options, or raise one InputError that names each bad one."""
    return checked(Config, **options)


def checked(model: type[Model], /, **values: Any) -> Model:
    """Make a pydantic model of these values, or raise one InputError that names each bad one."""
    try:
        return model.model_validate(values)
    except pydantic.ValidationError as error:
        raise InputError(" ".join(map(_explain, error.errors()))) from None


def _explain(error: Any) -> str:
    """One of pydantic's errors as a sentence for the user, with any likely spelling."""
    reason = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if not error["loc"]:
        return f"Impossible options: {reason}."
    name = str(error["loc"][0])
    if error["type"] == "extra_forbidden":
        hint = suggestion(_SB3_NAMES.get(name, name), Config.model_fields)
        if isinstance(error["input"], dict) and name not in _SB3_NAMES and "arg" not in hint:
            return f"Unknown option or table [{name}]: in a file, options stand at the top."
        return f"Unknown option {name!r}.{hint}"
    if error["type"] == "literal_error" and choices(name):
        *first, last = map(repr, choices(name))
        reason = f"it should be {', '.join(first)} or {last}"
    return f"Bad {name} {without_credentials(error['input'])!r:.60}: {reason}."
