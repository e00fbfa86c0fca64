"""The shape of a network, and its layout in one flat vector of parameters."""

import itertools
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from .heads.greedy import Greedy
from .heads.squashed import Squashed
from .heads.stochastic import Stochastic
from .layers.base import Shapes
from .layers.sequential import Sequential
from .parts.gru import Gru
from .parts.mlp import Mlp
from .parts.module import Module
from .spaces import ActionLayout
from .spaces.packing import Piece

Head = Stochastic | Greedy | Squashed
Parts = tuple[Module | Mlp | Gru, ...]
# The name of the output that estimates the return.
VALUE = "value"
# The name of the output that estimates the discounted share of an episode that is still to come.
EPISODE_LEFT = "episode_left"


class Network(msgspec.Struct, frozen=True):
    """A chain of parts. The last one gives the head's outputs, and then one for each value."""

    parts: Parts
    head: Head
    values: tuple[str, ...] = ()  # their names
    critics: tuple[Mlp, ...] = ()  # each from an observation and an action to their value
    scalars: Annotated[int, msgspec.Meta(ge=0)] = 0  # an algorithm's own, which start at 0
    byte_inputs: bool = False

    def __post_init__(self) -> None:
        # Kernels do not check bounds, and a network may come from a file.
        if not (self._parts_fit() and all(map(self._is_critic, self.critics))):
            raise ValueError("the parts of its network do not fit together")

    @property
    def inputs(self) -> int:
        """The length of a flattened observation."""
        return self.parts[0].inputs

    @property
    def private(self) -> int:
        """The number of inputs, at the end, that only a central critic sees."""
        return first.private if isinstance(first := self.parts[0], Mlp) else 0

    @property
    def dtype(self) -> Any:
        """The type in which observations are kept and sent."""
        return np.uint8 if self.byte_inputs else np.float32

    @property
    def module(self) -> Module | None:
        """The CNN or the user's model that reads the observation, if one does."""
        return first if isinstance(first := self.parts[0], Module) else None

    @property
    def pieces(self) -> tuple[Piece, ...]:
        """The layout of an observation as bytes, if it has images among its leaves."""
        return self.module.pieces if self.module else ()

    @property
    def state_size(self) -> int:
        """The length of the recurrent state, or 0 without a GRU."""
        return sum(part.outputs for part in self.parts if isinstance(part, Gru))

    @property
    def has_value(self) -> bool:
        """Whether the network can estimate the return from an observation."""
        return bool(self.critics) or VALUE in self.values

    @property
    def units(self) -> int:
        """The memory, in numbers, that one sample takes on its way through the network."""
        return sum(part.units for part in (*self.parts, *self.critics))

    @property
    def size(self) -> int:
        """The number of parameters."""
        return self.offsets()[-1] + self.scalars + self.head.stds

    def output_of(self, value: str) -> int:
        """The place of a named value among the last part's outputs."""
        return self.head.outputs + self.values.index(value)

    def shapes(self) -> Shapes:
        """The shapes of the tensors of the parts and of the critics."""
        return [shape for part in (*self.parts, *self.critics) for shape in part.shapes()]

    def offsets(self) -> list[int]:
        """Where the parameters of each part and then of each critic start, and the last end."""
        return [0, *itertools.accumulate(part.size for part in (*self.parts, *self.critics))]

    def spans(self) -> dict[str, slice]:
        """The named slices that make up the parameter vector."""
        offsets = self.offsets()
        policy, critics = offsets[len(self.parts)], offsets[-1]
        scalars = critics + self.scalars
        return {
            "policy": slice(0, policy),
            "critics": slice(policy, critics),
            "scalars": slice(critics, scalars),
            "log_std": slice(scalars, scalars + self.head.stds),
        }

    def policy_alone(self) -> "Network":
        """The network without what only training needs. Its parts' parameters lead this one's."""
        *inner, last = self.parts
        assert not isinstance(last, Gru)
        values = self.values[: last.towers[0] - self.head.outputs]
        parts = *inner, last.first_tower()
        return replace(self, parts=parts, values=values, critics=(), scalars=0)

    def _parts_fit(self) -> bool:
        """Whether each part takes what the one before gives, and the last gives all outputs."""
        kinds = [type(part) for part in self.parts]
        if not kinds or Gru in (kinds[0], kinds[-1]) or kinds.count(Gru) > 1:
            return False
        for before, part in itertools.pairwise(self.parts):
            # A module reads only observations, and two MLPs in a row are one.
            is_misplaced = isinstance(part, (Module, type(before)))
            has_private_inputs = isinstance(part, Mlp) and part.private
            if is_misplaced or has_private_inputs or part.inputs != before.outputs:
                return False
        return self.parts[-1].outputs == self.head.outputs + len(self.values)

    def _is_critic(self, critic: Mlp) -> bool:
        """Whether an MLP maps this network's observation and action to one value."""
        if not isinstance(self.head, Squashed):  # no other gives one number for each dimension
            return False
        inputs = self.inputs + self.head.parts
        return (critic.inputs, critic.towers, critic.private) == (inputs, (1,), 0)


class Blueprint(NamedTuple):
    """What the options and the spaces say of a network. An algorithm says the rest."""

    inputs: int
    layout: ActionLayout
    hidden: Sequential  # the layers of each MLP
    recurrent: int = 0
    module: Module | None = None
    masked: bool = False
    private: int = 0

    def stochastic_head(self) -> Stochastic:
        """The head of a policy gradient for these actions."""
        return Stochastic(self.layout.heads, self.layout.stds, self.masked)

    def parts(self, *towers: int) -> Parts:
        """The chain of parts from an observation to `towers`, each given by its outputs."""
        if not self.recurrent:
            return (self._first_part(self.hidden, towers),)
        gru = Gru(self.recurrent)
        first = self._first_part(Sequential(()), (gru.inputs,))
        return first, gru, Mlp(gru.outputs, self.hidden, towers)

    def critic(self) -> Mlp:
        """An MLP from an observation and an action to their value."""
        return Mlp(self.inputs + len(self.layout.centre), self.hidden, (1,))

    def _first_part(self, hidden: Sequential, towers: tuple[int, ...]) -> Mlp | Module:
        """The part that reads the observation: the module if there is one, or else an MLP."""
        if self.module:
            return replace(self.module, towers=towers)
        return Mlp(self.inputs, hidden, towers, self.private)
