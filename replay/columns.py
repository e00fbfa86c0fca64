"""The named arrays of a trajectory. Each is declared here, and nothing else lists them."""

import collections
import functools
import typing
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, cast

import msgspec
import numpy as np
from numpy.typing import NDArray

from ..core.arrays import Bytes, Floats, Ints, Observations, joined
from ..core.errors import DivergedError, RunError
from ..policy.spaces import Space, action_layout
from ..policy.spaces.packing import row_size

if TYPE_CHECKING:  # an environment's worker imports this file, and does without numba
    from ..policy.network import Network

# What follows a step. GOES_ON: the next row. TERMINATED: nothing, so the return ends.
# CUT: an observation that has no row, because of a time limit or the end of the trajectory.
GOES_ON, TERMINATED, CUT = range(3)
# The columns of `Steps.places`.
ENV_INDEX, EPISODE_STEP = range(2)


class Column(NamedTuple):
    """How an array of `Steps` is laid out."""

    width: str | None = None  # the field of `Sizes` that gives a row's length; None: one number
    dtype: Any = np.float32  # None: that of the observations
    per: Literal["step", "cut", "stretch"] = "step"  # what it has a row for
    source: str | None = None  # what to blame for a NaN in it
    error: type[RunError] = RunError  # what such a NaN raises
    common: bool = True  # all kernels are given it, so each takes longer to compile


class Sizes(NamedTuple):
    """The widths and the dtype of a run's columns."""

    inputs: int
    action_size: int
    obs_dtype: Any = np.float32
    flags: int = 0  # of an action mask
    units: int = 0  # of a recurrent state
    linked: bool = False  # its steps are to be put together again, across trajectories

    @property
    def place_size(self) -> int:
        """The width of `Steps.places`."""
        return 2 if self.linked else 0

    @property
    def final_flags(self) -> int:
        """The width of `Steps.final_masks`."""
        return self.flags if self.linked else 0


_OBSERVATION = Column("inputs", None, source="The environment returned an observation")
_NETWORK_OUTPUT = Column(
    source="The network (is --lr too high?) gave an output", error=DivergedError
)


class Steps(msgspec.Struct, frozen=True, kw_only=True):
    """Steps of environments, a row each, with one environment's after another's.

    `ends` marks where each stretch of consecutive steps stops, so stretches of any length, from
    any number of trajectories, share flat arrays and one backward scan computes all returns.
    """

    # A bad number spoils the columns after it, so the first with one is blamed.
    obs: Annotated[Observations, _OBSERVATION]  # raw
    final_obs: Annotated[Observations, _OBSERVATION._replace(per="cut")]
    actions: Annotated[Floats, Column("action_size")]  # as sampled: not scaled, not clipped
    masks: Annotated[Bytes, Column("flags", np.uint8)]  # the actions that were legal
    # Under the version that acted. A greedy policy writes 0, or less for a random action.
    log_probs: Annotated[Floats, _NETWORK_OUTPUT]
    rewards: Annotated[Floats, Column(source="The environment returned a reward")]  # raw
    # The episode's discounted rewards so far, for scaling rewards.
    discounted: Annotated[Floats, Column(source="The environment's rewards added up to a return")]
    ends: Annotated[Bytes, Column(dtype=np.uint8)]
    # The actor's recurrent state: before a stretch's first observation, and before a final one.
    states: Annotated[Floats, Column("units", per="stretch", common=False)]
    final_states: Annotated[Floats, Column("units", per="cut", common=False)]
    final_masks: Annotated[Bytes, Column("final_flags", np.uint8, per="cut", common=False)]
    # Where a step belongs: its environment's `env_index` or -1, and the episode's steps before it.
    places: Annotated[Ints, Column("place_size", np.int64, common=False)]

    def __len__(self) -> int:
        return len(self.ends)

    @classmethod
    def zeros(cls, sizes: Sizes, rows: int, cuts: int, stretches: int = 1) -> "Steps":
        """Blank columns, with room for this many rows, cuts and stretches."""
        counts = {"step": rows, "cut": cuts, "stretch": stretches}

        def blank(column: Column) -> NDArray[Any]:
            width = [getattr(sizes, column.width)] if column.width else []
            shape = (counts[column.per], *width)
            return np.zeros(shape, column.dtype or sizes.obs_dtype)

        return cls(**{name: blank(column) for name, column in COLUMNS.items()})

    @classmethod
    def join(cls, batches: Sequence["Steps"]) -> "Steps":
        """Concatenate several sets of steps."""
        if len(batches) == 1:
            return batches[0]
        return cls(**{name: joined([getattr(p, name) for p in batches]) for name in COLUMNS})

    def columns(self) -> Iterator[tuple[str, Column, NDArray[Any]]]:
        """Each array, with its name and its declaration."""
        return zip(COLUMNS, COLUMNS.values(), msgspec.structs.astuple(self), strict=True)

    def sliced(self, **rows: Any) -> "Steps":
        """Slice all columns. The keywords `step`, `cut` and `stretch` give each kind its rows."""
        return Steps(**{name: array[rows[column.per]] for name, column, array in self.columns()})

    def tail(self, count: int) -> "Steps":
        """The last `count` rows. With recurrent states, only whole stretches, but at least one."""
        start = max(len(self) - count, 0)
        if self.states.size:  # there is none for the middle of a stretch
            firsts = first_rows(self.ends)
            start = int(firsts[min(int(firsts.searchsorted(start)), len(firsts) - 1)])
        before = self.ends[:start]
        cuts, stretches = np.count_nonzero(before == CUT), np.count_nonzero(before)
        return self.sliced(step=np.s_[start:], cut=np.s_[cuts:], stretch=np.s_[stretches:])

    def next_obs(self) -> Observations:
        """The observation that follows each row, or zeros after a termination."""
        if len(self.final_obs) == len(self):
            return self.final_obs
        following, going = np.zeros_like(self.obs), np.flatnonzero(self.ends == GOES_ON)
        following[going], following[self.ends == CUT] = self.obs[going + 1], self.final_obs
        return following

    def for_kernels(self) -> "Steps":
        """The common columns in a named tuple, which numba can take."""
        return cast(Steps, KernelSteps(*(getattr(self, name) for name in _COMMON)))

    def check(self) -> None:
        """Raise `ValueError` unless the columns fit together. Kernels check no bounds."""
        ends, widths = self.ends, dict[str | None, Any]({None: ()})
        ends_bytes = ends.tobytes()  # bytes are searched without letting go of the GIL
        counts = {"step": len(ends), "cut": ends_bytes.count(CUT)}
        counts["stretch"] = len(ends) - ends_bytes.count(GOES_ON)
        for name, column, array in self.columns():
            width = widths.setdefault(column.width, array.shape[-1:])
            shape = (counts[column.per], *width)
            if array.shape != shape or array.dtype != (column.dtype or self.obs.dtype):
                raise ValueError(f"its {name} do not fit its other arrays")
        if self.obs.dtype not in (np.float32, np.float64, np.uint8):
            raise ValueError(f"its observations are {self.obs.dtype}")
        if (
            not ends_bytes
            or ends_bytes.translate(None, bytes(range(CUT + 1)))
            or ends[-1] == GOES_ON
        ):
            raise ValueError("its last stretch has no end")

    def check_finite(self) -> None:
        """Raise an error that names the first NaN or infinity, and where it came from."""
        for _, column, array in self.columns():
            suspect = column.source and array.dtype != np.uint8
            if suspect and np.count_nonzero(np.isfinite(array)) < array.size:  # quicker than `all`
                index = np.argwhere(~np.isfinite(array))[0]
                entry = f" in entry {index[1]}" if len(index) > 1 else ""
                value = array[tuple(index)]
                raise column.error(f"{column.source} that is NaN or infinite: {value}{entry}.")


COLUMNS: dict[str, Column] = {
    name: hint.__metadata__[0]
    for name, hint in typing.get_type_hints(Steps, include_extras=True).items()
}
_COMMON = [name for name, column in COLUMNS.items() if column.common]
KernelSteps: Any = collections.namedtuple("KernelSteps", _COMMON)  # type: ignore[misc]


def first_rows(ends: Bytes) -> Ints:
    """The row at which each stretch begins."""
    return np.flatnonzero(np.roll(ends, 1) != GOES_ON)


@functools.cache
def row_bytes(sizes: Sizes) -> int:
    """The bytes that a step takes, leaving out the columns of cuts and stretches."""
    return sum(array.nbytes for _, _, array in Steps.zeros(sizes, 1, 0, 0).columns())


def sizes_of(network: "Network", actions: Space, wide: bool = False, linked: bool = False) -> Sizes:
    """The sizes of a run with this network and these actions. `wide` observations are float64."""
    dtype = np.float64 if wide else network.dtype
    return Sizes(
        inputs=row_size(network.pieces) or network.inputs,
        action_size=len(action_layout(actions).centre),
        obs_dtype=np.uint8 if network.pieces else dtype,
        flags=network.head.flags,
        units=network.state_size,
        linked=linked,
    )
