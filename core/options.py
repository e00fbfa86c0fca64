"""How an option is declared. Its flag, TOML key, keyword, help and warnings follow from that."""

import decimal
import enum
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, BeforeValidator, Field


def _refuse_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number, not true or false")
    return value


def _parse_count(value: Any) -> Any:
    """Let a count be written 1e6 or 1_000_000."""
    if not isinstance(value, str):
        return _refuse_bool(value)
    try:
        number = decimal.Decimal(value)
        return int(number) if abs(number) < 2**64 and number % 1 == 0 else value
    except ArithmeticError:
        return value


def comma_separated(value: Any) -> Any:
    """Let a list be written 64,64 or red,blue, and a list of one number as that number."""
    if isinstance(value, str):
        return [item.strip() for item in value.strip("[]() ").split(",") if item.strip()]
    return [value] if isinstance(value, int) else value


Whole = Annotated[int, Field(ge=0, lt=2**63), BeforeValidator(_parse_count)]
Count = Annotated[int, Field(ge=1, lt=2**63), BeforeValidator(_parse_count)]
Real = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_refuse_bool)]
Positive = Annotated[Real, Field(gt=0)]
Cost = Annotated[Real, Field(ge=0)]
Fraction = Annotated[Real, Field(ge=0, le=1)]
BelowOne = Annotated[Real, Field(ge=0, lt=1)]


class Condition(NamedTuple):
    """What must hold of a run's plan for an option to make a difference."""

    holds: Callable[[Any], object]
    otherwise: str  # completes "NAME does not apply ...", and may name options in braces


class Option(NamedTuple):
    """All that is known of an option, beside the type, default, help and limits of its field."""

    group: "Group"
    per_algorithm: bool = False  # it applies only where an `Algorithm` lists it
    needs: Sequence[Condition] = ()
    since: int = 1  # the format of the first config that had it
    old: Any = None  # what earlier runs were trained under, unless that is the default
    fixed: bool = False  # no resume may change it
    inherited: Literal["network", "environment"] | None = None  # `init` takes it over with this
    repeated: str | None = None  # the flag that gives one of its values
    keyword: str | None = None  # the types that Python may give, if they are more than its own

    @property
    def resumable(self) -> bool:
        """Whether a resume may change the option. It can never change the saved network."""
        return not (self.fixed or self.inherited == "network")


class Group(enum.Enum):
    """The sections of --help. Call one to declare an option in it."""

    COMMON = "Common options"
    ENVIRONMENT = "Environment"
    NETWORK = "Network"
    LEARNING = "Learning"
    SIZES = "Sizes"
    STALENESS = "Staleness and replay"
    OFF_POLICY = "Off-policy algorithms"
    GAMES = "Several agents"
    LOGS = "Evaluation and logs"
    FAILURES = "Checkpoints and failures"
    CLUSTERS = "Clusters"
    SIMULATION = "Simulation"

    def __call__(self, default: Any, help: str, **more: Any) -> Any:
        """Declare an option in this group. `more` are fields of `Option`, and Pydantic's limits."""
        known = {name: more.pop(name) for name in Option._fields if name in more}
        extra: Any = {"option": Option(self, **known)}
        return Field(default, description=help, json_schema_extra=extra, **more)


def declared(model: type[BaseModel]) -> dict[str, Option]:
    """The declarations of a config's options, by name."""
    extras: Any = {name: field.json_schema_extra for name, field in model.model_fields.items()}
    return {name: extra["option"] for name, extra in extras.items()}
