"""The one config. Its fields are the flags, the TOML keys and the keyword arguments."""

import os
import re
import tomllib
import typing
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

import pydantic
import tomli_w
from pydantic import BeforeValidator, Field, field_validator, model_validator

from ...actors.delay import DelayKind
from ...actors.envs.info import InfoKey
from ...core.errors import InputError, suggestion
from ...core.files import read_whole
from ...learner.settings import Cost, Count, Positive, Real, Settings, Whole, option
from ...policy.model_classes import CNNS, MLPS
from ...replay.schedule import Mode
from ..storage.migrations import CONFIG_FORMAT

MAX_CONFIG_BYTES = 2**20
STOPS = ("steps", "seconds", "target_return")
# A run may go on somewhere else.
PLACES = ("engine", "address", "device")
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


def _wrapper_names(value: Any) -> Any:
    """Wrappers are stored by name, so a class must be one that can be imported again."""
    names = []
    for wrapper in value if isinstance(value, list | tuple) else [value]:
        if callable(wrapper):
            module, name = wrapper.__module__, getattr(wrapper, "__qualname__", "<>")
            if "<" in name:
                raise ValueError("apply this wrapper in a function that makes the environment")
            wrapper = f"{module}:{name}"
        names.append(wrapper)
    return names


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _path_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


class Config(Settings):
    """Every option of a run."""

    env: str | None = option(None, "A Gymnasium id, module:Id-v0, module:Class or module:function.")
    env_args: dict[str, Any] = option({}, "An argument of the environment, as NAME=VALUE.")
    preprocess: Literal["none", "atari", "grey"] = option(
        "none", "Gymnasium's standard treatment of frames, inside all wrappers."
    )
    wrappers: Annotated[tuple[str, ...], BeforeValidator(_wrapper_names)] = option(
        (), "A wrapper, innermost first: Name, module:Name or Name(a=1)."
    )
    frame_stack: Count = option(1, "Observations to stack into one.", le=1024)
    action_mask: bool = option(False, "Never choose an action that the environment's mask forbids.")
    info: Annotated[tuple[str, ...], BeforeValidator(_listed)] = option(
        (),
        "An entry of `info` to log for each episode: KEY for its last value, KEY:sum or KEY:mean.",
    )
    images: Literal["auto", "pixels", "grid", "either"] = option(
        "auto",
        "pixels: a CNN, scaled by bounds. grid: the MLP. either: a CNN, standardised.",
    )
    native: bool = option(True, "Use a compiled environment where it is the same task.")
    init: Annotated[str | None, BeforeValidator(_path_text)] = option(
        None, "A run whose last policy this one starts from.", min_length=1
    )

    engine: Literal["embedded", "cluster", "ray"] = option(
        "embedded", "Where the roles run: in this process, on openYuanrong's cluster, or on Ray."
    )
    address: str | None = option(
        None,
        "The cluster, as HOST:PORT. Unset: this node's cluster, or a private Ray.",
        min_length=1,
    )
    actor_cpus: Positive = option(1.0, "Cores that an actor reserves on a cluster.", le=16)
    actor_memory: Count | None = option(
        None, "MB that an actor reserves on a cluster. Unset: an estimate.", le=2**30
    )
    node_seconds: Positive = option(
        15.0, "On a cluster, give up on a node that has not answered for this long.", ge=1, le=3600
    )
    mode: Mode = option("async", "No barrier, a barrier one batch ahead, or one per batch.")
    actors: Count | None = option(None, "Actors. Unset: their share of the cores.", le=1024)
    envs_per_actor: Count | None = option(
        None, "Environments that an actor steps together. Unset: its share of a batch."
    )
    unroll: Count = option(32, "Steps of each environment in a trajectory.", le=10**12)
    episode_cap: Count | None = option(
        None, "reinforce: the step at which an episode is cut. Unset: the time limit, or 1000."
    )
    queue_size: Count | None = option(None, "Trajectories the queue holds. Unset: one per actor.")
    queue_full: Literal["block", "drop-oldest"] = option("block", "What a full queue does.")
    learner_threads: Count | None = option(
        None,
        "Threads that share an update; results do not depend on it. Unset: its share of the cores.",
    )

    steps: Count | None = option(None, "Stop after this many steps in all.")
    seconds: Positive | None = option(None, "Stop after this much training time.")
    target_return: Real | None = option(None, "Stop when the mean return reaches this.")
    budget: Count = option(1_000_000, "The steps of a run that is given no stop option.")
    seed: Whole = option(0, "The seed of all random streams.")

    eval_every: Count | None = option(
        None, "Evaluate beside training every so many steps, and keep the best policy."
    )
    eval_episodes: Count = option(20, "Episodes of each such evaluation.")
    best_by: str | None = option(
        None,
        "An entry of `info` that picks the best policy, in place of the return. KEY:min: lowest.",
    )
    tensorboard: bool = option(False, "Also write the metrics for TensorBoard, in RUN/tensorboard.")
    csv: bool = option(False, "Also write the metrics as RUN/metrics.csv.")
    checkpoint_seconds: Positive = option(30.0, "Time between checkpoints.")
    keep_checkpoints: Count = option(3, "Checkpoints to keep.")
    hang_seconds: Positive = option(120.0, "Replace an actor whose environment step takes longer.")
    max_restarts: Whole = option(5, "Restarts of an actor in a row that may make no progress.")

    lag: Whole = option(0, "Simulated: actors stay this many versions behind.", le=10_000)
    step_delay: Cost = option(
        0.0, "Simulated: seconds added to each step of an actor's batch of environments.", le=3600
    )
    delay_kind: DelayKind = option("even", "Simulated: how that delay varies.")
    slow_factor: Positive = option(4.0, "Simulated: the slow actor's multiple of it.", le=1000)

    @model_validator(mode="before")
    @classmethod
    def _unset(cls, values: dict[str, Any]) -> dict[str, Any]:
        """TOML and flags have no null, so "none" unsets an option that can be unset."""
        optional = {name for name, field in cls.model_fields.items() if field.default is None}
        return {
            name: None
            if name in optional and isinstance(value, str) and value.lower() == "none"
            else value
            for name, value in values.items()
        }

    @model_validator(mode="before")
    @classmethod
    def _in_any_case(cls, values: dict[str, Any]) -> dict[str, Any]:
        """PPO is ppo, and Sync is sync."""
        return {
            name: value.lower()
            if isinstance(value, str) and value.lower() in _words(name)
            else value
            for name, value in values.items()
        }

    @field_validator("env_args")
    @classmethod
    def _storable(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            return tomllib.loads(tomli_w.dumps(arguments))
        except TypeError:
            raise ValueError(
                "only numbers, text, true, false, lists and tables can be stored with the run; "
                "give others in a function that makes the environment"
            ) from None

    @field_validator("info")
    @classmethod
    def _distinct(cls, texts: tuple[str, ...]) -> tuple[str, ...]:
        keys = set(map(InfoKey.parse, texts))
        if len({key.name for key in keys}) < len(keys):
            raise ValueError("each key can be logged in one way only")
        return texts

    @field_validator("best_by")
    @classmethod
    def _directed(cls, text: str | None) -> str | None:
        if text is not None and not re.fullmatch(r"[^:]+(:min|:max)?", text):
            raise ValueError("write KEY or KEY:min, and say how it is gathered with --info KEY:sum")
        return text

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.address and self.engine == "embedded":
            raise ValueError("an address needs engine cluster or ray")
        least = self.lag + (self.mode == "pipelined")
        if self.max_staleness is not None and self.max_staleness < least:
            raise ValueError(
                f"max_staleness is {self.max_staleness}, but in {self.mode} mode with a lag of "
                f"{self.lag} samples are {least} stale, so none could be trained on"
            )
        if self.mode != "async" and self.queue_full == "drop-oldest":
            raise ValueError(
                f"queue_full cannot be drop-oldest in {self.mode} mode: "
                "the learner would wait for ever for what was dropped"
            )
        if self.replay_share and self.max_staleness == 0:
            raise ValueError("replayed samples are stale, so max_staleness 0 leaves none to replay")
        if self.replay_size < (replayed := self.batch_size - self.fresh_size):
            raise ValueError(f"replay_size is less than the {replayed} steps replayed in a batch")
        if self.delay_kind != "even" and not self.step_delay:
            raise ValueError(f"delay_kind {self.delay_kind} needs a step_delay above 0")
        return self

    def info_keys(self) -> list[InfoKey]:
        """The entries of `info` that are asked for."""
        keys = list(dict.fromkeys(map(InfoKey.parse, self.info)))
        best = (self.best_by or "").partition(":")[0]
        known = ("", "mean_return", "mean_length", *(key.name for key in keys))
        return keys + [InfoKey(best, "last")] * (best not in known)

    def simulated(self) -> str | None:
        """What is simulated in this run, in words."""
        parts = [f"lag of {self.lag}"] if self.lag else []
        if self.step_delay:
            kind = f"one actor x{self.slow_factor:g}"
            kind = kind if self.delay_kind == "slow-actor" else self.delay_kind
            parts.append(f"{self.step_delay * 1000:g} ms per step ({kind})")
        return ", ".join(parts) or None

    def toml(self, first: Collection[str] = ()) -> bytes:
        """A file that `read_options` reads back to the same config, with some options `first`."""
        pairs = sorted(self, key=lambda pair: pair[0] not in first)
        values = {name: "none" if value is None else value for name, value in pairs}
        return tomli_w.dumps({"format": CONFIG_FORMAT.version, **values}).encode()


def choices(name: str) -> tuple[str, ...]:
    """The values that a user can give an option which has only a few."""
    kind = field.annotation if (field := Config.model_fields.get(name)) else None
    values = typing.get_args(kind) if typing.get_origin(kind) is Literal else ()
    return tuple(value for value in values if value != "cloning")  # only `pretrain` sets that


def _words(name: str) -> tuple[str, ...]:
    return ("auto", *MLPS, *CNNS) if name == "model" else choices(name)


class Playing(pydantic.BaseModel):
    """The arguments of a command that plays a policy."""

    episodes: Count
    seed: Whole = 0
    max_steps: Count | None = None
    best: bool = False
    sample: bool = False
    envs: Annotated[Count, Field(le=4096)] | None = None
    # Changes to the run's environment.
    env_args: Any = {}
    wrappers: Annotated[tuple[str, ...], BeforeValidator(_wrapper_names)] = ()
    no_wrappers: bool = False
    trust: bool = False  # the run may name any code


Model = TypeVar("Model", bound=pydantic.BaseModel)


def validate(options: Mapping[str, Any]) -> Config:
    """A config, or one message that names each bad field."""
    return checked(Config, **options)


def checked(model: type[Model], /, **values: Any) -> Model:
    """The values as a model, or one message that names each bad one."""
    try:
        return model.model_validate(values)
    except pydantic.ValidationError as error:
        raise InputError(" ".join(map(_explain, error.errors()))) from None


def _explain(error: Any) -> str:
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
    return f"Bad {name} {error['input']!r:.60}: {reason}."


def read_table(path: Path) -> dict[str, Any]:
    """A TOML file as it stands."""
    data = read_whole(path, MAX_CONFIG_BYTES)
    try:
        return tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None


def read_options(path: Path) -> dict[str, Any]:
    """The options in a TOML file."""
    return options_in(read_table(path), str(path))


def options_in(table: dict[str, Any], path: str) -> dict[str, Any]:
    """The options in a file's table. Keys may be spelled as flags are, with dashes."""
    options = {key.replace("-", "_"): value for key, value in table.items()}
    if len(options) < len(table):
        twice = next(key for key in table if "-" in key and key.replace("-", "_") in table)
        raise InputError(f"{path} sets {twice} twice, once with underscores.")
    # A file that a person wrote names no format, and gets the newest defaults.
    options = CONFIG_FORMAT.read({"format": CONFIG_FORMAT.version} | options, path)
    del options["format"]
    return options
