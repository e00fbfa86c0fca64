"""The shape of a network, and its layout in one flat vector of parameters."""

import math
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from ..core.arrays import Ints
from ..kernels.simd import LINEAR, RELU, TANH
from .model_classes import CNNS, model_class, remember

Width = Annotated[int, msgspec.Meta(ge=1)]


class Module(msgspec.Struct, frozen=True):
    """A PyTorch model in place of the MLP."""

    name: str  # one of CNNS, or module:Class
    shape: tuple[Width, ...]  # of an observation
    pixel_scale: float | None  # for images, in place of running statistics
    tensors: tuple[tuple[int, ...], ...] = ()  # the shapes of its parameters
    units: int = 0  # the numbers that it computes for a sample
    pooled: bool = False  # running statistics are by channel, as a convolution needs them

    def __reduce__(self) -> tuple[Any, ...]:
        # An actor's process cannot import a class of the user's script, so that travels along.
        model = None if self.name in CNNS else model_class(self.name)
        return _arrived, (model, *msgspec.structs.astuple(self))


def _arrived(model: type | None, *fields: Any) -> Module:
    if model:
        remember(model, fields[0])  # a class of a function arrives with a shorter name
    return Module(*fields)


class Network(msgspec.Struct, frozen=True):
    """The shape of a model. Its outputs are the policy's `heads`, then the value if any."""

    inputs: Width
    hidden: tuple[Width, ...]
    heads: Width
    activation: Literal["tanh", "relu"]
    critic: Literal["none", "shared", "separate", "twin"]  # twin: two that value an action
    # Learned log standard deviations, which end the parameter vector.
    stds: Annotated[int, msgspec.Meta(ge=0)]
    byte_inputs: bool = False
    module: Module | None = None
    masked: bool = False  # it is trained to choose among the legal actions only
    # Units of a GRU between the observation, or the module, and the hidden layers.
    recurrent: Annotated[int, msgspec.Meta(ge=0)] = 0

    @property
    def encoder(self) -> "Network":
        """Of a recurrent network: from an observation to its share of the GRU's three gates."""
        shape = self.inputs, (), 3 * self.recurrent, self.activation
        return Network(*shape, "none", 0, self.byte_inputs, self.module)

    @property
    def decoder(self) -> "Network":
        """Of a recurrent network: from the GRU's state to the outputs."""
        return Network(self.recurrent, self.hidden, self.heads, self.activation, self.critic, 0)

    @property
    def squashed(self) -> bool:
        """Whether actions are the tanh of a Gaussian. Twin critics need them bounded."""
        return self.critic == "twin"

    @property
    def actor(self) -> "Network":
        """Beside twin critics: from an observation to the means, and then the spreads."""
        shape = self.inputs, self.hidden, 2 * self.heads, self.activation
        return Network(*shape, "none", 0, self.byte_inputs)

    @property
    def twin(self) -> "Network":
        """Each twin critic: from an observation and an action to their value."""
        return Network(self.inputs + self.heads, self.hidden, 1, self.activation, "none", 0)

    @property
    def dtype(self) -> Any:
        """The type in which observations are kept and sent."""
        return np.uint8 if self.byte_inputs else np.float32

    @property
    def towers(self) -> list[int]:
        """The number of outputs of each stack of layers."""
        towers = {"none": [self.heads], "shared": [self.heads + 1], "separate": [self.heads, 1]}
        return towers[self.critic]

    def layers(self, policy_only: bool = False) -> Ints:
        """A row per layer: source unit, inputs, target unit, outputs, offset, activation."""
        outputs = self.towers
        activation = TANH if self.activation == "tanh" else RELU
        unit, offset = self.inputs, 0
        head = self.inputs + len(outputs) * sum(self.hidden)
        table = []
        for count in outputs:
            source, inputs = 0, self.inputs
            for width in self.hidden:
                table.append((source, inputs, unit, width, offset, activation))
                offset += (inputs + 1) * width
                source, inputs, unit = unit, width, unit + width
            table.append((source, inputs, head, count, offset, LINEAR))
            offset += (inputs + 1) * count
            head += count
        return np.array(table[: len(self.hidden) + 1] if policy_only else table, np.int64)

    def shapes(self) -> list[tuple[int, ...]]:
        """The tensors that make up the parameter vector, before the standard deviations."""
        if n := self.recurrent:
            return [*self.encoder.shapes(), (n, 3 * n), (3 * n,), *self.decoder.shapes()]
        if self.module:
            return list(self.module.tensors)
        if self.squashed:  # the last is the logarithm of the temperature's factor
            return [*self.actor.shapes(), *2 * self.twin.shapes(), (1,)]
        sizes = self.layers()[:, [3, 1]].tolist()
        return [shape for outputs, inputs in sizes for shape in ((outputs, inputs), (outputs,))]

    @property
    def size(self) -> int:
        """The number of parameters."""
        return sum(map(math.prod, self.shapes())) + self.stds

    @property
    def first_head(self) -> int:
        """The number of the first output, counting inputs and hidden units."""
        return self.inputs + sum(self.hidden) * (2 if self.critic == "separate" else 1)

    @property
    def units(self) -> int:
        """The numbers that a sample takes up on its way through."""
        if self.recurrent:
            return self.encoder.units + self.decoder.units
        if self.module:
            return self.inputs + self.module.units
        if self.squashed:
            return self.actor.units + 2 * self.twin.units
        return self.first_head + self.heads + (self.critic != "none")
