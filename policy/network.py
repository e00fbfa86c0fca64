"""The shape of a network, and its layout in one flat vector of parameters."""

import itertools
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from .heads.greedy import Greedy
from .heads.squashed import Squashed
from .heads.stochastic import Stochastic
from .parts.base import Shapes
from .parts.dense import Dense
from .parts.gru import Gru
from .parts.module import Module
from .spaces import ActionLayout
from .spaces.packing import Piece

Head = Stochastic | Greedy | Squashed
Parts = tuple[Dense | Module | Gru, ...]


class Network(msgspec.Struct, frozen=True):
    """A chain of parts from an observation to the head's outputs, and then its value if any."""

    parts: Parts
    head: Head
    critics: tuple[Dense, ...] = ()  # each from an observation and an action to their value
    scalars: Annotated[int, msgspec.Meta(ge=0)] = 0  # an algorithm's own, which start at 0
    byte_inputs: bool = False

    def __post_init__(self) -> None:
        # Kernels do not check bounds, and a network may come from a file.
        match self.parts:
            case [Dense() | Module()] | [Dense() | Module(), Gru(), Dense()]:
                joined = all(a.outputs == b.inputs for a, b in itertools.pairwise(self.parts))
            case _:
                joined = False
        joined &= not any(isinstance(x, Dense) and x.private for x in self.parts[1:] + self.critics)
        for critic in self.critics:  # only such a head gives one number for each part of an action
            parts = self.head.parts if isinstance(self.head, Squashed) else -self.inputs
            joined &= (critic.inputs, critic.towers) == (self.inputs + parts, (1,))
        if not joined or self.parts[-1].outputs - self.head.outputs not in (0, 1):
            raise ValueError("the parts of its network do not fit together")

    @property
    def inputs(self) -> int:
        """The numbers of a flattened observation."""
        return self.parts[0].inputs

    @property
    def private(self) -> int:
        """The last of those, which only its critic sees."""
        return first.private if isinstance(first := self.parts[0], Dense) else 0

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
        """How its observations are packed into bytes, if they have images among their parts."""
        return self.module.pieces if self.module else ()

    @property
    def state_size(self) -> int:
        """The numbers that it carries from one step of an episode to the next."""
        return sum(part.outputs for part in self.parts if isinstance(part, Gru))

    @property
    def has_value(self) -> bool:
        """Whether it can say what an observation is worth."""
        return bool(self.critics) or self.parts[-1].outputs > self.head.outputs

    @property
    def units(self) -> int:
        """The numbers that a sample takes up on its way through."""
        return sum(part.units for part in (*self.parts, *self.critics))

    def shapes(self) -> Shapes:
        """The tensors of the policy and of the critics."""
        return [shape for part in (*self.parts, *self.critics) for shape in part.shapes()]

    def offsets(self) -> list[int]:
        """Where the parameters of each part and then of each critic start, and the last end."""
        return [0, *itertools.accumulate(part.size for part in (*self.parts, *self.critics))]

    def spans(self) -> dict[str, slice]:
        """The named stretches that make up the parameter vector."""
        offsets = self.offsets()
        policy, critics = offsets[len(self.parts)], offsets[-1]
        scalars = critics + self.scalars
        return {
            "policy": slice(0, policy),
            "critics": slice(policy, critics),
            "scalars": slice(critics, scalars),
            "log_std": slice(scalars, scalars + self.head.stds),
        }

    @property
    def size(self) -> int:
        """The number of parameters."""
        return self.offsets()[-1] + self.scalars + self.head.stds

    def policy_alone(self) -> "Network":
        """Without what only training needs. Its `policy` is the start of this one's."""
        *inner, last = self.parts
        assert not isinstance(last, Gru)
        return replace(self, parts=(*inner, last.first_tower()), critics=(), scalars=0)


class Blueprint(NamedTuple):
    """What the options and the spaces say of a network. An algorithm says the rest."""

    inputs: int
    layout: ActionLayout
    hidden: tuple[int, ...]
    activation: Literal["tanh", "relu"]
    recurrent: int = 0
    module: Module | None = None
    masked: bool = False
    private: int = 0

    def stochastic_head(self) -> Stochastic:
        """For its actions."""
        return Stochastic(self.layout.heads, self.layout.stds, self.masked)

    def parts(self, *towers: int) -> Parts:
        """From an observation to towers with so many outputs."""
        if not self.recurrent:
            return (self._reader(self.hidden, towers),)
        gru = Gru(self.recurrent)
        last = Dense(gru.outputs, self.hidden, towers, self.activation)
        return self._reader((), (gru.inputs,)), gru, last

    def critic(self) -> Dense:
        """From an observation and an action to their value."""
        return Dense(self.inputs + len(self.layout.centre), self.hidden, (1,), self.activation)

    def _reader(self, hidden: tuple[int, ...], towers: tuple[int, ...]) -> Dense | Module:
        if self.module:
            return replace(self.module, towers=towers)
        return Dense(self.inputs, hidden, towers, self.activation, self.private)
