"""The one config. Its fields are the flags, the TOML keys and the keyword arguments."""

import os
import re
import typing
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, field_validator, model_validator

from ...actors.delay import DelayKind
from ...actors.envs.reading.info import InfoKey
from ...core.arguments import storable
from ...core.options import (
    Condition,
    Cost,
    Count,
    Group,
    Positive,
    Real,
    Whole,
    comma_separated,
    declared,
)
from ...learner.settings import COMMON, LEARNING, NETWORK, SIZES, STALENESS, Settings
from ...policy.parts.model_classes import CNNS, MLPS
from ...replay.schedule import Mode

STOPS = ("steps", "seconds", "target_return")
ARGUMENTS = ("env_args", "eval_env_args")
MAKING = ("env", "env_args", "preprocess", "wrappers", "frame_stack")  # make the environment
ENVIRONMENT, LOGS, FAILURES = Group.ENVIRONMENT, Group.LOGS, Group.FAILURES
CLUSTERS, SIMULATION, GAMES = Group.CLUSTERS, Group.SIMULATION, Group.GAMES
_REMOTE = Condition(lambda plan: plan.config.engine != "embedded", "to the embedded engine")
_EVALUATES = Condition(lambda plan: plan.config.eval_every, "without eval_every")
_UNROLLS = Condition(
    lambda plan: not plan.algorithm.whole_episodes, "to {algo}, which plays whole episodes"
)
_SEPARATE = Condition(
    lambda plan: plan.task.is_separate, "to a compiled environment, a vector or a game"
)
_IMAGES = Condition(lambda plan: plan.has_images, "to observations without an image")
_ONE_IS_SLOW = Condition(
    lambda plan: plan.config.delay_kind == "slow-actor", "unless delay_kind is slow-actor"
)


def _wrapper_names(value: Any) -> Any:
    """Turn wrappers into the names that are stored, so a class must be one that can be imported."""
    names = []
    for wrapper in value if isinstance(value, list | tuple) else [value]:
        if callable(wrapper):
            module, name = wrapper.__module__, getattr(wrapper, "__qualname__", "<>")
            if "<" in name:
                raise ValueError("apply this wrapper in a function that makes the environment")
            wrapper = f"{module}:{name}"
        names.append(wrapper)
    return names


def says_none(value: object) -> bool:
    """Whether a value is the word "none", which stands for null in TOML and in flags."""
    return isinstance(value, str) and value.lower() == "none"


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _path_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


WrapperNames = Annotated[tuple[str, ...], BeforeValidator(_wrapper_names)]


class Config(Settings):
    """Every option of a run."""

    env: str | None = COMMON(
        None,
        "A Gymnasium or PettingZoo id, module:Id-v0, module:Class or module:function.",
        inherited="environment",
    )
    env_args: dict[str, Any] = ENVIRONMENT(
        {},
        "An argument of the environment, as NAME=VALUE.",
        inherited="environment",
        repeated="--env-arg",
        keyword="Mapping[str, Any]",
    )
    preprocess: Literal["none", "atari", "grey"] = ENVIRONMENT(
        "none",
        "Gymnasium's standard treatment of frames, inside all wrappers.",
        inherited="environment",
        fixed=True,
    )
    wrappers: WrapperNames = ENVIRONMENT(
        (),
        "A wrapper, innermost first: Name, module:Name or Name(a=1).",
        inherited="environment",
        repeated="--wrapper",
        keyword="Sequence[Any] | str | Callable[..., Any]",
        fixed=True,
    )
    frame_stack: Count = ENVIRONMENT(
        1, "Observations to stack into one.", le=1024, inherited="environment", fixed=True
    )
    action_mask: bool = ENVIRONMENT(
        False,
        "Never choose an action that the environment's mask forbids.",
        since=2,
        inherited="environment",
        fixed=True,
    )
    info: Annotated[tuple[str, ...], BeforeValidator(_as_list)] = ENVIRONMENT(
        (),
        "An entry of `info` to log for each episode: KEY for its last value, KEY:sum or KEY:mean.",
        since=2,
        inherited="environment",
        repeated="--info",
        keyword="Sequence[str] | str",
        fixed=True,
    )
    images: Literal["auto", "pixels", "grid", "either", "screen"] = ENVIRONMENT(
        "auto",
        "pixels: a CNN, scaled by bounds. grid: the MLP. either: a CNN, standardised. "
        "screen: the same, pixel by pixel.",
        since=2,
        old="pixels",
        needs=[_IMAGES],
        inherited="network",
    )
    native: bool = ENVIRONMENT(
        True, "Run the environment as machine code where that is the same task."
    )
    init: Annotated[str | None, BeforeValidator(_path_text)] = NETWORK(
        None,
        "A run whose last policy this one starts from.",
        min_length=1,
        keyword="str | os.PathLike[str] | None",
        fixed=True,
    )

    policies: Annotated[tuple[str, ...], BeforeValidator(comma_separated)] = GAMES(
        ("auto",),
        "shared, separate, or name prefixes that make teams, as in red,blue. auto: agents with the "
        "same role and spaces share a policy.",
        min_length=1,
        since=3,
        inherited="network",
        keyword="Sequence[str] | str",
    )
    central_critic: bool = GAMES(
        False,
        "The critic also sees the game's state(), or else all observations.",
        since=3,
        inherited="network",
    )
    self_play: bool = GAMES(
        False,
        "Also play frozen versions, and measure progress by wins and a rating.",
        since=3,
        inherited="environment",
        fixed=True,
    )

    engine: Literal["embedded", "cluster", "ray"] = CLUSTERS(
        "embedded",
        "Where the roles run: in this process, on openYuanrong's cluster, or on Ray.",
    )
    address: str | None = CLUSTERS(
        None,
        "The cluster, as HOST:PORT. Unset: this node's cluster, or a private Ray.",
        min_length=1,
    )
    actor_cpus: Positive = CLUSTERS(
        1.0, "Cores that an actor reserves on a cluster.", le=16, needs=[_REMOTE]
    )
    actor_memory: Count | None = CLUSTERS(
        None,
        "MB that an actor reserves on a cluster. Unset: an estimate.",
        le=2**30,
        needs=[_REMOTE],
    )
    node_seconds: Positive = CLUSTERS(
        15.0,
        "On a cluster, give up on a node that has not answered for this long.",
        ge=1,
        le=3600,
        needs=[_REMOTE],
    )
    mode: Mode = COMMON("async", "No barrier, a barrier one batch ahead, or one per batch.")
    actors: Count | None = COMMON(None, "Actors. Unset: their share of the cores.", le=1024)
    envs_per_actor: Count | None = SIZES(
        None, "Environments that an actor steps together. Unset: its share of a batch."
    )
    overlap: bool | None = SIZES(
        None,
        "Run each environment in a process of its own, and act for whichever are ready. "
        "Unset: in async, once its steps show that they wait.",
        since=3,
        old=False,
        needs=[_SEPARATE],
    )
    unroll: Count = SIZES(
        32, "Steps of each environment in a trajectory.", le=10**12, needs=[_UNROLLS]
    )
    episode_cap: Count | None = SIZES(
        None, "Where whole episodes are cut. Unset: the time limit, or 1000.", per_algorithm=True
    )
    queue_size: Count | None = STALENESS(
        None, "Trajectories the queue holds. Unset: one per actor."
    )
    learner_threads: Count | None = SIZES(
        None,
        "Threads that share an update; results do not depend on it. Unset: its share of the cores.",
    )

    steps: Count | None = COMMON(None, "Stop after this many steps in all.")
    seconds: Positive | None = COMMON(None, "Stop after this much training time.")
    target_return: Real | None = COMMON(None, "Stop when the mean return reaches this.")
    budget: Count = LEARNING(
        1_000_000, "The steps of a run that is given no stop option.", fixed=True
    )
    seed: Whole = COMMON(0, "The seed of all random streams.", fixed=True)
    note: str = COMMON(
        "", "Your own words on the run, for `yimpala runs`.", max_length=2000, since=3
    )

    eval_every: Count | None = LOGS(
        None, "Evaluate beside training every so many steps, to find the best policy."
    )
    eval_episodes: Count = LOGS(20, "Episodes of each such evaluation.", needs=[_EVALUATES])
    eval_env_args: dict[str, Any] = LOGS(
        {},
        "An argument for evaluations alone, as NAME=VALUE, so that they use held-out data.",
        since=3,
        inherited="environment",
        repeated="--eval-env-arg",
        keyword="Mapping[str, Any]",
    )
    best_by: str | None = LOGS(
        None,
        "An entry of `info` that picks the best policy, in place of the return. KEY:min: lowest.",
        since=2,
        fixed=True,
    )
    tensorboard: bool = LOGS(False, "Also write the metrics for TensorBoard, in RUN/tensorboard.")
    csv: bool = LOGS(False, "Also write the metrics as RUN/metrics.csv.")
    checkpoint_seconds: Positive = FAILURES(30.0, "Time between checkpoints.")
    keep_checkpoints: Count = FAILURES(3, "Checkpoints to keep.")
    hang_seconds: Positive = FAILURES(
        120.0, "Replace an actor whose environment step takes longer."
    )
    max_restarts: Whole = FAILURES(5, "Restarts of an actor in a row that may make no progress.")

    lag: Whole = SIMULATION(0, "Simulated: actors stay this many versions behind.", le=10_000)
    step_delay: Cost = SIMULATION(
        0.0, "Simulated: seconds added to each step of an actor's batch of environments.", le=3600
    )
    delay_kind: DelayKind = SIMULATION("even", "Simulated: how that delay varies.")
    slow_factor: Positive = SIMULATION(
        4.0, "Simulated: the slow actor's multiple of it.", le=1000, needs=[_ONE_IS_SLOW]
    )

    @model_validator(mode="before")
    @classmethod
    def _read_words(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Accept choices in any case, such as PPO, and "none" for an option that can be unset."""
        optional = {name for name, field in cls.model_fields.items() if field.default is None}
        values = dict(values)
        for name, value in values.items():
            if name in optional and says_none(value):
                values[name] = None
            elif isinstance(value, str) and value.lower() in _caseless_values(name):
                values[name] = value.lower()
        return values

    @field_validator(*ARGUMENTS)
    @classmethod
    def _make_storable(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        return {name: storable(value) for name, value in arguments.items()}

    @field_validator("info")
    @classmethod
    def _check_info_keys(cls, texts: tuple[str, ...]) -> tuple[str, ...]:
        keys = set(map(InfoKey.parse, texts))
        if len({key.name for key in keys}) < len(keys):
            raise ValueError("each key can be logged in one way only")
        return texts

    @field_validator("best_by")
    @classmethod
    def _check_best_by(cls, text: str | None) -> str | None:
        if text is not None and not re.fullmatch(r"[^:]+(:min|:max)?", text):
            raise ValueError("write KEY or KEY:min, and say how it is gathered with --info KEY:sum")
        return text

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        """Refuse options that contradict each other, or that would make a run wait for ever."""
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
        """The entries of `info` to gather: those in `info`, and any that `best_by` needs."""
        keys = list(dict.fromkeys(map(InfoKey.parse, self.info)))
        best = (self.best_by or "").partition(":")[0]
        known = ("", "mean_return", "mean_length", *(key.name for key in keys))
        return keys if best in known else [*keys, InfoKey(best, "last")]

    def held_out(self) -> "Config":
        """This config with the environment of its evaluations in place of that of training."""
        arguments = self.env_args | self.eval_env_args
        return self.model_copy(update={"env_args": arguments, "eval_env_args": {}})

    def simulated(self) -> str | None:
        """What is simulated in this run, in words."""
        parts = [f"lag of {self.lag}"] if self.lag else []
        if self.step_delay:
            kind = f"one actor x{self.slow_factor:g}"
            kind = kind if self.delay_kind == "slow-actor" else self.delay_kind
            parts.append(f"{self.step_delay * 1000:g} ms per step ({kind})")
        return ", ".join(parts) or None


def inherited_options(part: str) -> tuple[str, ...]:
    """The options that `init` takes from another run with its "environment" or its "network"."""
    return tuple(name for name, option in declared(Config).items() if option.inherited == part)


def choices(name: str) -> tuple[str, ...]:
    """The values that a user can give an option, or none if it is not a choice among a few."""
    kind = field.annotation if (field := Config.model_fields.get(name)) else None
    values = typing.get_args(kind) if typing.get_origin(kind) is Literal else ()
    return tuple(value for value in values if value != "cloning")  # only `pretrain` sets that


def _caseless_values(name: str) -> tuple[str, ...]:
    """The values of an option that may be typed in any case."""
    return ("auto", *MLPS, *CNNS) if name == "model" else choices(name)
