"""The options of learning. A run's `Config` extends them."""

import collections
import contextlib
import functools
import importlib
import re
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, create_model

from ..core.options import (
    BelowOne,
    Condition,
    Cost,
    Count,
    Fraction,
    Group,
    Positive,
    Real,
    Whole,
    comma_separated,
)
from ..policy.parts.model_classes import CNNS, COMPILED_CNNS, MLPS, remember
from .catalogue import NAMES, OWN_OPTIONS, check_names


def _parse_model(value: Any) -> Any:
    """Turn --model into a name, from which each process and thread builds its own instance."""
    known = ("auto", *MLPS, *CNNS)
    if isinstance(value, type):
        return remember(value)
    if not isinstance(value, str):
        raise ValueError("give the model's class, which is made as Class(shape, outputs)")
    if value not in known and ":" not in value:
        raise ValueError(f"it should be {', '.join(known)} or module:Class")
    return value


def _parse_device(value: Any) -> Any:
    name = str(value).lower()  # which also takes a torch.device
    if not re.fullmatch(r"cpu|auto|cuda(:[0-9]{1,3})?", name):
        raise ValueError("it should be cpu, cuda, auto or a GPU's number, as in cuda:1")
    return name


@functools.cache
def _has_gpu() -> bool:
    with contextlib.suppress(ImportError):
        return bool(importlib.import_module("torch").cuda.is_available())
    return False


if TYPE_CHECKING:
    AlgorithmName = str
else:
    AlgorithmName = Literal[NAMES]

COMMON, NETWORK, LEARNING, SIZES = Group.COMMON, Group.NETWORK, Group.LEARNING, Group.SIZES
STALENESS, OFF_POLICY = Group.STALENESS, Group.OFF_POLICY
# The conditions under which options apply. A user who gives one in vain is warned.
_MLP = Condition(lambda plan: not plan.network.module, "to the model {model}")
_CORRECTED = Condition(lambda plan: plan.config.correction != "none", "with correction none")
_FALLS = Condition(lambda plan: plan.config.lr_schedule != "constant", "to a constant lr_schedule")
_HORIZON = Condition(
    lambda plan: plan.config.lr_horizon or not _FALLS.holds(plan), "without steps or an lr_horizon"
)
_GAUSSIAN = Condition(lambda plan: plan.network.head.stds, "to actions that are no Box")
_ADAPTIVE = Condition(lambda plan: plan.config.adaptive, "unless the run is adaptive")
_NEW = Condition(lambda plan: not plan.config.init, "with init, whose policy has its own")
_NO_PIXELS = Condition(
    lambda plan: not (plan.network.module and plan.network.module.pixel_scale),
    "to images, which are scaled by their bounds",
)
_REPLAY = Condition(lambda plan: plan.algorithm.replay(), "without a replay_share")
_VARIES = Condition(
    lambda plan: plan.config.mode == "async" or plan.config.replay_share,
    "in {mode} mode, whose staleness is fixed",
)


class Settings(BaseModel):
    """The options that say how a batch becomes a new version."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    algo: AlgorithmName = COMMON("impala", "The algorithm.", keyword="str", fixed=True)
    model: Annotated[str, BeforeValidator(_parse_model)] = NETWORK(
        "auto",
        f"{', '.join(MLPS + CNNS)} or module:Class. auto: a CNN for images, else mlp.",
        inherited="network",
        keyword="str | type",
    )
    device: Annotated[str, BeforeValidator(_parse_device)] = NETWORK(
        "cpu",
        "Where the learner computes: cpu, cuda or cuda:N. auto: on a GPU if there is one and the "
        "model is not mlp.",
    )
    precision: Literal["float32", "bfloat16"] = NETWORK(
        "float32", "bfloat16: the learner computes in mixed precision, through PyTorch."
    )
    hidden: Annotated[tuple[Count, ...], BeforeValidator(comma_separated)] = COMMON(
        (64, 64),
        "Widths of the MLP's hidden layers, such as 64,64.",
        max_length=256,
        needs=[_MLP],
        inherited="network",
        keyword="Sequence[int] | int | str",
    )
    recurrent: Whole = NETWORK(
        0,
        "Units of a GRU before the hidden layers, for memory.",
        le=2048,
        since=2,
        inherited="network",
    )
    activation: Literal["tanh", "relu"] = NETWORK(
        "tanh", "The MLP's activation.", needs=[_MLP], inherited="network"
    )
    critic: Literal["shared", "separate"] = NETWORK(
        "separate",
        "Whether the value shares the policy's hidden layers.",
        per_algorithm=True,
        inherited="network",
    )
    log_std: Real = NETWORK(
        0.0,
        "Box actions: the first log standard deviation; the bounds are at ±1.",
        ge=-10,
        le=10,
        per_algorithm=True,
        needs=[_GAUSSIAN, _NEW],
        fixed=True,
    )
    normalize_obs: bool = NETWORK(
        True,
        "Standardise observations by running statistics.",
        needs=[_NO_PIXELS],
        inherited="network",
    )
    normalize_rewards: bool = LEARNING(
        True, "Scale rewards by the running spread of returns.", fixed=True
    )

    adaptive: bool = LEARNING(
        False,
        "Fit the scales, the exploration, the trace and the discount to the run as it goes.",
        per_algorithm=True,
        since=4,
        fixed=True,
    )

    batch_size: Count = SIZES(2048, "Steps per update, rounded up to whole trajectories.")
    epochs: Count = LEARNING(1, "Passes over each batch.", per_algorithm=True)
    minibatches: Count = LEARNING(4, "Gradient steps in each pass.", per_algorithm=True)
    gamma: Fraction = COMMON(0.99, "The discount.", fixed=True)
    gae_lambda: Fraction = LEARNING(0.95, "Lambda of V-trace and GAE.", per_algorithm=True)
    correction: Literal["vtrace", "none"] = STALENESS(
        "vtrace",
        "Correct stale samples by truncated importance weights, or don't.",
        per_algorithm=True,
    )
    rho_clip: Positive = STALENESS(
        1.0,
        "The cap on importance weights (V-trace's rho-bar).",
        per_algorithm=True,
        needs=[_CORRECTED],
    )
    trace_clip: Positive = STALENESS(
        1.0,
        "The cap on trace coefficients (V-trace's c-bar).",
        per_algorithm=True,
        needs=[_CORRECTED],
    )
    rho_floor: Fraction = STALENESS(
        0.8,
        "A sample whose importance weight is below this cannot lower it further. 0: no floor.",
        per_algorithm=True,
        needs=[_CORRECTED],
    )
    entropy_cost: Cost = LEARNING(
        0.01, "The entropy bonus's weight, or its first value.", per_algorithm=True
    )
    entropy_floor: Fraction = LEARNING(
        0.5,
        "The least entropy of a choice at first, as a share of its most. It falls to 0.",
        per_algorithm=True,
        needs=[_ADAPTIVE],
        since=4,
    )
    value_cost: Cost = LEARNING(0.5, "The weight of the critic's loss.", per_algorithm=True)

    lr: Positive = COMMON(2e-3, "Adam's learning rate.", le=1e6)
    lr_schedule: Literal["constant", "linear", "cosine"] = LEARNING(
        "linear", "How the learning rate falls over the horizon.", needs=[_HORIZON]
    )
    lr_horizon: Count | None = LEARNING(
        None,
        "Steps over which it falls. Unset: the larger of steps and budget; no steps, no fall.",
        needs=[_FALLS],
    )
    lr_floor: Fraction = LEARNING(
        0.02, "The share of the learning rate left after the horizon.", needs=[_FALLS, _HORIZON]
    )
    average_weights: bool = LEARNING(
        False,
        "Towards the end of the horizon, draw the weights to their running average.",
        needs=[_HORIZON],
        since=4,
    )
    momentum: BelowOne = LEARNING(0.5, "Adam's beta1.")
    max_grad_norm: Positive = LEARNING(0.1, "Longer gradients are scaled down to this norm.")

    replay_share: BelowOne = STALENESS(0.0, "The share of each batch that is replayed.")
    replay_size: Count = STALENESS(100_000, "The most steps kept for replay.", needs=[_REPLAY])
    replay_ratio: Positive = OFF_POLICY(
        1.0, "Gradient steps for each collected step.", le=1000, per_algorithm=True, since=2
    )
    sample_size: Count = OFF_POLICY(
        256, "The transitions of one gradient step.", per_algorithm=True, since=2
    )
    warmup: Whole = OFF_POLICY(
        256, "Steps to collect before the first gradient step.", per_algorithm=True, since=2
    )
    tau: Positive = OFF_POLICY(
        0.005,
        "How far target weights follow at each gradient step.",
        le=1,
        per_algorithm=True,
        since=2,
    )
    hindsight: bool = OFF_POLICY(
        False,
        "Also learn from each step as if a goal that was achieved later had been wanted.",
        since=3,
        fixed=True,
    )
    queue_full: Literal["block", "drop-oldest"] = STALENESS("block", "What a full queue does.")
    max_staleness: Whole | None = STALENESS(
        None, "Never train on a sample staler than this.", needs=[_VARIES]
    )

    @property
    def uses_torch(self) -> bool:
        """Whether the learner computes in PyTorch. A compiled model's actors never do."""
        if self.model in COMPILED_CNNS and self.device == "auto" and _has_gpu():
            return True
        compiled = self.model in ("auto", "mlp", *COMPILED_CNNS) and self.precision == "float32"
        return not compiled or self.names_gpu

    @property
    def uses_module(self) -> bool:
        """Whether the model is a CNN or the user's own."""
        return self.model not in ("auto", *MLPS)

    @property
    def uses_compiled_mlp(self) -> bool:
        """Whether both the actors and the learner compute a compiled MLP."""
        return not (self.uses_module or self.uses_torch)

    @property
    def names_gpu(self) -> bool:
        """Whether `device` asks for a GPU outright."""
        return self.device.startswith("cuda")

    @property
    def fresh_size(self) -> int:
        """The number of steps in a batch that come from the actors."""
        return max(round(self.batch_size * (1 - self.replay_share)), 1)

    def for_kernels(self) -> Any:
        """The options that are plain numbers or switches, in a tuple that numba can take."""
        return KernelSettings(*(kind(getattr(self, name)) for name, kind in _PLAIN.items()))


if not TYPE_CHECKING:  # each algorithm's own options join the shared ones
    check_names(Settings.model_fields)
    Settings = create_model(
        "Settings", __base__=(*OWN_OPTIONS.values(), Settings), __module__=__name__
    )

_PLAIN: dict[str, Any] = {
    name: field.annotation
    for name, field in Settings.model_fields.items()
    if field.annotation in (float, int, bool)
}
KernelSettings = collections.namedtuple("KernelSettings", _PLAIN)  # type: ignore[misc]
