"""Towers of dense layers, side by side on the same inputs."""

import math
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec
import numpy as np

from ...core.arrays import Doubles, Floats, Ints, Observations, aligned
from ...kernels.intrinsics import call, part
from ...kernels.jit import address_for, kernel
from ...kernels.products import WIDE, padded, propagate
from ...kernels.simd import LINEAR, RELU, TANH
from .base import Backend, Part, Place, Shapes, Width, orthogonal, unscaled
from .links import Link, Rest, Setup, Tape, Work, run_first
from .mlp import ROW, TILE, Mlp, Mlps, backward, fill_outputs, forward, output_rows, own_mlp, run
from .module import torch_backend

if TYPE_CHECKING:
    from .onnx_graph import Graph

# Handing a shard to another thread costs a few hundredths of this many multiply-adds.
_SHARD_WORK = 1_000_000
f32 = np.float32
_NO_ROWS = np.zeros(0, np.int64)


class Dense(Part, frozen=True):
    """Each tower has the same hidden widths, and ends in a linear layer."""

    inputs: Width
    hidden: tuple[Width, ...]
    towers: Annotated[tuple[Width, ...], msgspec.Meta(min_length=1)]  # the outputs of each
    activation: Literal["tanh", "relu"]
    # The last so many inputs are kept from the first tower: only a central critic sees them.
    private: Annotated[int, msgspec.Meta(ge=0)] = 0

    def __post_init__(self) -> None:
        if self.private >= self.inputs:
            raise ValueError("its first tower has no inputs")

    @property
    def outputs(self) -> int:
        """Those of all towers."""
        return sum(self.towers)

    @property
    def units(self) -> int:
        """The numbers that a sample takes up on its way through."""
        return self.inputs + len(self.towers) * sum(self.hidden) + self.outputs

    def layers(self) -> Ints:
        """A row per layer: source unit, inputs, target unit, outputs, offset, activation."""
        activation = TANH if self.activation == "tanh" else RELU
        unit, head, offset, table = self.inputs, self.units - self.outputs, 0, []
        for tower, count in enumerate(self.towers):
            source, inputs = 0, self.inputs if tower else self.inputs - self.private
            for width in self.hidden:
                table.append((source, inputs, unit, width, offset, activation))
                offset += (inputs + 1) * width
                source, inputs, unit = unit, width, unit + width
            table.append((source, inputs, head, count, offset, LINEAR))
            offset += (inputs + 1) * count
            head += count
        return np.array(table, np.int64)

    def shapes(self) -> Shapes:
        sizes = self.layers()[:, [3, 1]].tolist()
        return [shape for outputs, inputs in sizes for shape in ((outputs, inputs), (outputs,))]

    def first_tower(self) -> "Dense":
        """Its parameters are the first of the whole's."""
        return msgspec.structs.replace(self, towers=self.towers[:1])

    def backend(self, place: Place | None = None) -> Backend:
        """Compiled, unless it is given a place in PyTorch."""
        return torch_backend(self, place) if place else DenseBackend(self)


class DenseBackend(Backend):
    """In numba. Other kernels run it without a return to Python."""

    def __init__(self, dense: Dense) -> None:
        self._dense, self._size = dense, dense.size
        # With fewer rows, adding up the shards' gradients would cost too much beside making them.
        self.shard_rows = max(_SHARD_WORK // self._size, Backend.shard_rows)
        self.mlp = Mlp(
            layers=dense.layers(),
            first_head=dense.units - dense.outputs,
            params=np.zeros(self._size, f32),
            scaling=unscaled(dense.inputs),
            tile=aligned(dense.units, ROW),
            deltas=aligned(dense.units, ROW),
            spare=aligned(TILE, WIDE),
            scratch=np.zeros((2, TILE), f32),
            forward=0,
        )
        self._forward_of: dict[Any, int] = {}
        self._threads, self._tape = 0, _new_tape(0, dense.inputs)

    def initial_params(self, rng: np.random.Generator, small: int | None) -> Floats:
        """Orthogonal weights."""
        dense, params = self._dense, np.zeros(self._size, f32)
        for _, inputs, target, outputs, offset, activation in self.mlp.layers.tolist():
            matrix = orthogonal(rng, outputs, inputs)
            if activation != LINEAR:
                matrix *= np.sqrt(2)
            elif small is None:  # each output is to vary as much as an input
                matrix *= math.sqrt(max(dense.outputs / inputs, 1))
            else:
                matrix[: self.mlp.first_head + small - target] *= 0.01
            params[offset : offset + matrix.size] = matrix.ravel()
        return params

    def bind(self, params: Floats, scaling: Doubles) -> None:
        self.mlp = self.mlp._replace(params=params, scaling=scaling)

    def for_kernels(self, obs: Observations) -> Mlp:
        """The layers, for kernels that give them inputs of this type."""
        if not (address := self._forward_of.get(obs.dtype)):
            address = self._forward_of[obs.dtype] = address_for(forward, self.mlp, obs, _NO_ROWS)
        if address != self.mlp.forward:
            self.mlp = self.mlp._replace(forward=address)
        return self.mlp

    def for_threads(self, obs: Observations, threads: int, offset: int) -> Mlps:
        """The same for the threads of an update."""
        mlp = self.for_kernels(obs)
        if threads > self._threads:
            shapes = (2, *mlp.tile.shape), mlp.spare.shape, mlp.scratch.shape
            self._buffers = [aligned(threads, math.prod(s)).reshape(threads, *s) for s in shapes]
            self._threads = threads
        tiles, spares, scratches = self._buffers
        layout = mlp.layers, mlp.first_head, offset, self._size
        return Mlps(*layout, mlp.scaling, tiles, spares, scratches, mlp.forward)

    def outputs(self, inputs: Observations, states: Floats) -> Floats:
        out = np.empty((len(self.mlp.tile) - self.mlp.first_head, len(inputs)), f32)
        fill_outputs(self.for_kernels(inputs), inputs, np.arange(len(inputs)), out)
        return out

    def link(self, setup: Setup, offset: int, rest: Rest | None) -> Link:
        work = setup.work
        if offset:
            if len(work.obs) > len(self._tape.places):
                self._tape = _new_tape(len(work.obs), self._dense.inputs)
                self._counting = np.arange(len(work.obs))
                self._zeros = aligned(self._dense.inputs, ROW)
            mlps = self.for_threads(self._tape.values, setup.threads, offset)
            return Link(_last, (mlps, self._tape, self._counting, self._zeros), self._tape)
        mlps = self.for_threads(work.obs, setup.threads, offset)
        if rest is None:
            return Link(_alone, mlps)
        code = setup.address(run, self.mlp, work.obs, work.rows, 0, rest.tape, work.grad)
        return Link(_first, (mlps, code, rest))

    def export(self, graph: "Graph", inputs: str) -> str:
        params, units, outputs = self.mlp.params, {0: inputs}, []
        for source, width, target, count, offset, activation in self.mlp.layers.tolist():
            biases = offset + count * width
            matrix = params[offset:biases].reshape(count, width)
            layer = graph("Gemm", units[source], matrix, params[biases : biases + count], transB=1)
            if activation == LINEAR:
                outputs.append(layer)
            else:
                units[target] = graph("Tanh" if activation == TANH else "Relu", layer)
        return graph("Concat", *outputs, axis=1)


def _new_tape(rows: int, units: int) -> Tape:
    return Tape(aligned(rows, units), aligned(rows, units), np.zeros(rows, np.int64))


@kernel
def _alone(mlps: Mlps, work: Work) -> None:
    mlp = own_mlp(mlps, work.thread, work.params)
    run(mlp, work.obs, work.rows, work.on_outputs, work.context, work.grad)


@kernel
def _first(buffers: tuple[Mlps, int, Rest], work: Work) -> None:
    mlps, run_code, rest = buffers
    run_first(run_code, own_mlp(mlps, work.thread, work.params), work, rest)


@kernel
def _last(buffers: tuple[Mlps, Tape, Ints, Floats], work: Work) -> None:
    """As `run`, from a tape and back to it. So its tiles may cut a stretch anywhere."""
    mlps, tape, counting, zeros = buffers
    mlp = own_mlp(mlps, work.thread, work.params)
    outputs, deltas = output_rows(mlp)
    for stop in range(len(work.rows), 0, -TILE):
        n = min(stop, TILE)
        rows, place = part(work.rows, stop - n, n), work.start + stop - n
        call(mlp.forward, (mlp, tape.values, part(counting, place, n)))
        call(work.on_outputs, (work.context, rows, outputs, deltas, mlp.scratch))
        if len(work.grad):
            backward(mlp, n, part(work.grad, mlps.offset, mlps.size))
            _keep_slopes(mlp, zeros, part(tape.slopes, place, n))


@kernel
def _keep_slopes(mlp: Mlp, zeros: Floats, slopes: Floats) -> None:
    """The gradient by its inputs, summed over its towers."""
    layers, n = mlp.layers, slopes.shape[1]
    for k in range(len(layers)):
        if layers[k, 0] == 0:
            matrix = part(mlp.params, layers[k, 4], layers[k, 3], n)
            above, below = part(mlp.deltas, layers[k, 2], layers[k, 3]), part(mlp.deltas, 0, n)
            propagate(matrix, above, below, zeros, padded(len(slopes)), TANH)  # a slope of 1
            for i in range(len(slopes)):
                for j in range(n):
                    slopes[i, j] = below[j, i] + (slopes[i, j] if k else f32(0))
