"""The options of learning. `trainer.config.options.Config` extends them with those of a run."""

import collections
import decimal
import re
from typing import Annotated, Any, Literal, cast

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from ..policy.model_classes import CNNS, MLPS, remember


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number, not true or false")
    return value


def _count(value: Any) -> Any:
    """Let a count be written 1e6 or 1_000_000."""
    if not isinstance(value, str):
        return _number(value)
    try:
        number = decimal.Decimal(value)
        return int(number) if abs(number) < 2**64 and number % 1 == 0 else value
    except ArithmeticError:
        return value


def _widths(value: Any) -> Any:
    """Let layers be written 64,64 or, for one layer, 64."""
    if isinstance(value, str):
        return [width for width in value.strip("[]() ").split(",") if width.strip()]
    return [value] if isinstance(value, int) else value


def _model_name(value: Any) -> Any:
    """A model is stored by name. Each process and thread builds its own from the class."""
    known = ("auto", *MLPS, *CNNS)
    if isinstance(value, type):
        return remember(value)
    if not isinstance(value, str):
        raise ValueError("give the model's class, which is made as Class(shape, outputs)")
    if value not in known and ":" not in value:
        raise ValueError(f"it should be {', '.join(known)} or module:Class")
    return value


def _device(value: Any) -> Any:
    name = str(value).lower()  # which also takes a torch.device
    if not re.fullmatch(r"cpu|auto|cuda(:[0-9]{1,3})?", name):
        raise ValueError("it should be cpu, cuda, auto or a GPU's number, as in cuda:1")
    return name


Whole = Annotated[int, Field(ge=0, lt=2**63), BeforeValidator(_count)]
Count = Annotated[int, Field(ge=1, lt=2**63), BeforeValidator(_count)]
Real = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_number)]
Positive = Annotated[Real, Field(gt=0)]
Cost = Annotated[Real, Field(ge=0)]
Fraction = Annotated[Real, Field(ge=0, le=1)]
BelowOne = Annotated[Real, Field(ge=0, lt=1)]


def option(default: Any, help: str, **limits: Any) -> Any:
    """A field with its line of help."""
    return Field(default, description=help, **limits)


class Settings(BaseModel):
    """How a batch becomes a new version."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    algo: Literal["impala", "reinforce", "ppo", "sac", "cloning"] = option(
        "impala", "The algorithm."
    )
    model: Annotated[str, BeforeValidator(_model_name)] = option(
        "auto", f"{', '.join(MLPS + CNNS)} or module:Class. auto: a CNN for images, else mlp."
    )
    device: Annotated[str, BeforeValidator(_device)] = option(
        "cpu",
        "Where the learner computes: cpu, cuda or cuda:N. auto: on a GPU if there is one and the "
        "model is PyTorch's.",
    )
    precision: Literal["float32", "bfloat16"] = option(
        "float32", "bfloat16: the learner computes in mixed precision, through PyTorch."
    )
    hidden: Annotated[tuple[Count, ...], BeforeValidator(_widths)] = option(
        (64, 64), "Widths of the MLP's hidden layers, such as 64,64.", max_length=256
    )
    recurrent: Whole = option(0, "Units of a GRU before the hidden layers, for memory.", le=2048)
    activation: Literal["tanh", "relu"] = option("tanh", "The MLP's activation.")
    critic: Literal["shared", "separate"] = option(
        "separate", "Whether the value shares the policy's hidden layers."
    )
    log_std: Real = option(
        0.0, "Box actions: the first log standard deviation; the bounds are at ±1.", ge=-10, le=10
    )
    normalize_obs: bool = option(True, "Standardise observations by running statistics.")
    normalize_rewards: bool = option(True, "Scale rewards by the running spread of returns.")

    batch_size: Count = option(2048, "Steps per update, rounded up to whole trajectories.")
    epochs: Count = option(1, "Passes over each batch.")
    minibatches: Count = option(4, "Gradient steps in each pass.")
    gamma: Fraction = option(0.99, "The discount.")
    gae_lambda: Fraction = option(0.95, "Lambda of V-trace and GAE.")
    correction: Literal["vtrace", "none"] = option(
        "vtrace", "Correct stale samples by truncated importance weights, or don't."
    )
    rho_clip: Positive = option(1.0, "The cap on importance weights (V-trace's rho-bar).")
    trace_clip: Positive = option(1.0, "The cap on trace coefficients (V-trace's c-bar).")
    rho_floor: Fraction = option(
        0.8, "A sample whose importance weight is below this cannot lower it further. 0: no floor."
    )
    ppo_clip: Positive = option(0.2, "How far from 1 PPO lets the probability ratio go.")
    entropy_cost: Cost = option(0.01, "The weight of the entropy bonus. sac: its first value.")
    value_cost: Cost = option(0.5, "The weight of the critic's loss.")

    lr: Positive = option(2e-3, "Adam's learning rate.", le=1e6)
    lr_schedule: Literal["constant", "linear", "cosine"] = option(
        "linear", "How the learning rate falls over the horizon."
    )
    lr_horizon: Count | None = option(
        None, "Steps over which it falls. Unset: the larger of steps and budget; no steps, no fall."
    )
    lr_floor: Fraction = option(0.02, "The share of the learning rate left after the horizon.")
    momentum: BelowOne = option(0.5, "Adam's beta1.")
    max_grad_norm: Positive = option(0.1, "Longer gradients are scaled down to this norm.")

    replay_share: BelowOne = option(0.0, "The share of each batch that is replayed.")
    replay_size: Count = option(100_000, "The most steps kept for replay.")
    replay_ratio: Positive = option(1.0, "sac: gradient steps for each collected step.", le=1000)
    sample_size: Count = option(256, "sac: the transitions of one gradient step.")
    warmup: Whole = option(256, "sac: steps to collect before the first gradient step.")
    tau: Positive = option(
        0.005, "sac: how far the target critics follow at each gradient step.", le=1
    )
    max_staleness: Whole | None = option(None, "Never train on a sample staler than this.")

    @property
    def uses_torch(self) -> bool:
        """Whether the learner computes in PyTorch. An MLP's actors never do."""
        plain = self.model in ("auto", "mlp") and self.precision == "float32"
        return not plain or self.names_gpu

    @property
    def names_gpu(self) -> bool:
        """Whether `device` asks for a GPU outright."""
        return self.device.startswith("cuda")

    @property
    def fresh_size(self) -> int:
        """The steps of a batch that come from the actors."""
        return max(round(self.batch_size * (1 - self.replay_share)), 1)

    def for_kernels(self) -> "Settings":
        """The options that are plain numbers or switches, in a tuple that numba can take."""
        values = (kind(getattr(self, name)) for name, kind in _PLAIN.items())
        return cast(Settings, KernelSettings(*values))


_PLAIN: dict[str, Any] = {
    name: field.annotation
    for name, field in Settings.model_fields.items()
    if field.annotation in (float, int, bool)
}
KernelSettings = collections.namedtuple("KernelSettings", _PLAIN)  # type: ignore[misc]
