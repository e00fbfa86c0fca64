"""A network's layout in one flat parameter vector, and the MLP's forward and backward kernels.

Kernels work on a tile of samples that stays in cache. A tile is `[unit, sample]`: one row for
each input, hidden unit and output, so every elementwise loop runs along a contiguous row.
"""

import math
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import msgspec
import numpy as np

from .arrays import Floats, Ints, Observations
from .elementary import tanh
from .extras import need
from .jit import inner_kernel, kernel
from .lookup import CNNS, model_class, remember
from .products import add_outer, apply

if TYPE_CHECKING:
    from .torch_network import TorchNetwork

# Samples in a tile: whole blocks of vector registers, on every processor.
TILE = 192
# An odd number of cache lines apart, the rows spread over all cache sets.
_ROW = TILE + 16

LINEAR, TANH, RELU = range(3)

Width = Annotated[int, msgspec.Meta(ge=1)]
f32 = np.float32


class Module(msgspec.Struct, frozen=True):
    """A PyTorch model in place of the MLP."""

    name: str  # one of CNNS, or module:Class
    shape: tuple[Width, ...]  # of an observation
    pixel_scale: float | None  # for images, in place of running statistics
    tensors: tuple[tuple[int, ...], ...] = ()  # the shapes of its parameters
    units: int = 0  # the numbers that it computes for a sample

    def __reduce__(self) -> tuple[Any, ...]:
        # An actor's process cannot import a class of the user's script, so that travels along.
        model = None if self.name in CNNS else model_class(self.name)
        return _arrived, (model, *msgspec.structs.astuple(self))


def _arrived(model: type | None, *fields: Any) -> Module:
    if model:
        remember(model)
    return Module(*fields)


class Network(msgspec.Struct, frozen=True):
    """The shape of a model. Its outputs are the policy's `heads`, then the value if any."""

    inputs: Width
    hidden: tuple[Width, ...]
    heads: Width
    activation: Literal["tanh", "relu"]
    critic: Literal["none", "shared", "separate"]
    # Learned log standard deviations, which end the parameter vector.
    stds: Annotated[int, msgspec.Meta(ge=0)]
    byte_inputs: bool = False
    module: Module | None = None

    @property
    def dtype(self) -> Any:
        """The type in which observations are kept and sent."""
        return np.uint8 if self.byte_inputs else f32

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
        if self.module:
            return list(self.module.tensors)
        sizes = self.layers()[:, [3, 1]].tolist()
        return [shape for outputs, inputs in sizes for shape in ((outputs, inputs), (outputs,))]

    @property
    def size(self) -> int:
        """The number of parameters."""
        return sum(map(math.prod, self.shapes())) + self.stds

    @property
    def first_head(self) -> int:
        """The tile row of the first output."""
        return self.inputs + sum(self.hidden) * (2 if self.critic == "separate" else 1)

    @property
    def units(self) -> int:
        """The numbers that a sample takes up on its way through: the rows of a tile."""
        if self.module:
            return self.inputs + self.module.units
        return self.first_head + self.heads + (self.critic != "none")

    def tile(self) -> Floats:
        """An empty tile whose rows start on cache lines."""
        size = self.units * _ROW
        spare = np.zeros(size + 16, f32)
        start = -spare.ctypes.data % 64 // 4
        return spare[start : start + size].reshape(self.units, _ROW)

    def in_torch(self, policy_only: bool = False) -> "TorchNetwork":
        """The network for inference in PyTorch, which is imported only now."""
        need("torch", "This policy")
        from .torch_network import TorchNetwork

        return TorchNetwork(self, policy_only)

    def initial_params(self, rng: np.random.Generator, log_std: float) -> Floats:
        """Orthogonal weights, with small policy heads so that the first policy explores."""
        if self.module:
            from .torch_network import first_parameters

            first = first_parameters(self, int(rng.integers(2**32)))
            return np.concatenate([first, np.full(self.stds, log_std)], dtype=f32)
        params = np.zeros(self.size, f32)
        for _, inputs, target, outputs, offset, activation in self.layers().tolist():
            q, r = np.linalg.qr(rng.standard_normal((max(inputs, outputs), min(inputs, outputs))))
            q *= np.sign(np.diag(r))
            matrix = q if outputs >= inputs else q.T
            if activation == LINEAR:
                matrix[: self.first_head + self.heads - target] *= 0.01
            else:
                matrix *= np.sqrt(2)
            params[offset : offset + matrix.size] = matrix.ravel()
        params[self.size - self.stds :] = log_std
        return params


class Model(NamedTuple):
    """A network and its weights, as kernels take them."""

    layers: Ints
    first_head: int
    stds: int
    params: Floats
    scaling: Floats


@kernel
def load(obs: Observations, rows: Ints, scaling: Floats, tile: Floats) -> None:
    """Normalise `obs[rows]` into a tile's inputs. `scaling` rows: mean, 1 / std and clip."""
    for j in range(obs.shape[1]):
        mean, scale, clip = scaling[0, j], scaling[1, j], scaling[2, j]
        unit = tile[j]
        for i in range(len(rows)):
            x = (obs[rows[i], j] - mean) * scale
            unit[i] = clip if x > clip else -clip if x < -clip else x


@kernel
def forward(layers: Ints, params: Floats, tile: Floats, n: int) -> None:
    """Fill the hidden and output rows of a tile's first `n` samples."""
    for k in range(len(layers)):
        source, inputs, target, outputs, offset, activation = layers[k]
        biases = offset + outputs * inputs
        matrix = params[offset:biases].reshape(outputs, inputs)
        apply(matrix, np.False_, tile[source : source + inputs], tile[target : target + outputs], n)
        for j in range(outputs):
            unit, bias = tile[target + j], params[biases + j]
            if activation == TANH:
                for i in range(n):
                    unit[i] = tanh(unit[i] + bias)
            else:
                floor = f32(0) if activation == RELU else f32(-np.inf)
                for i in range(n):
                    x = unit[i] + bias
                    unit[i] = floor if x < floor else x


@inner_kernel
def backward(
    layers: Ints, params: Floats, tile: Floats, deltas: Floats, n: int, grad: Floats
) -> None:
    """Add to `grad`, given the loss's gradient by each output in the output rows of `deltas`."""
    for k in range(len(layers) - 1, -1, -1):
        source, inputs, target, outputs, offset, activation = layers[k]
        biases = offset + outputs * inputs
        for j in range(outputs):
            unit, delta = tile[target + j], deltas[target + j]
            total = f32(0)
            for i in range(n):
                if activation == TANH:
                    delta[i] *= f32(1) - unit[i] * unit[i]
                elif activation == RELU:
                    delta[i] *= f32(1) if unit[i] > 0 else f32(0)
                total += delta[i]
            grad[biases + j] += total
        below, above = tile[source : source + inputs], deltas[target : target + outputs]
        add_outer(above, below, n, grad[offset:biases].reshape(outputs, inputs))
        if source > 0:
            matrix = params[offset:biases].reshape(outputs, inputs)
            apply(matrix, np.True_, above, deltas[source : source + inputs], n)
