"""An MLP as a part: towers of layers, side by side on the same inputs."""

import math
from typing import Annotated, Any

import msgspec
import numpy as np

from ...core.arrays import Doubles, Floats, Ints, Observations, aligned, split_into
from ...kernels.jit import address_for
from ...kernels.products import WIDE
from ..heads.distributions import new_scratch
from ..layers.base import Layout, Shapes, Step, Width
from ..layers.linear import Linear
from ..layers.sequential import Sequential
from ..onnx_graph import Graph
from . import mlp_kernels
from .base import Backend, Part, unscaled
from .links import Link, LinkContext, Rest, Tape, fill_outputs
from .mlp_kernels import BACKWARD, FORWARD, ROW, TILE, CompiledMlp, SharedMlp, TapedMlp

# Handing a shard to another thread costs a few hundredths of this many multiply-adds.
_SHARD_WORK = 1_000_000

f32 = np.float32
_NO_ROWS = np.zeros(0, np.int64)


class Mlp(Part, frozen=True):
    """An MLP of towers. Each has its own copy of the `hidden` layers, and then a linear layer."""

    inputs: Width
    hidden: Sequential
    towers: Annotated[tuple[Width, ...], msgspec.Meta(min_length=1)]  # the outputs of each
    # The last so many inputs are kept from the first tower: only a central critic sees them.
    private: Annotated[int, msgspec.Meta(ge=0)] = 0

    def __post_init__(self) -> None:
        if self.private >= self.inputs:
            raise ValueError("its first tower has no inputs")

    @property
    def outputs(self) -> int:
        """The number of outputs of all towers together."""
        return sum(self.towers)

    @property
    def units(self) -> int:
        """The memory, in numbers, that one sample takes on its way through the MLP."""
        return self.layout().units

    def each_tower(self) -> list[tuple[Sequential, int]]:
        """Each tower's layers, with the number of its inputs."""
        layers = (Sequential((*self.hidden.layers, Linear(outputs))) for outputs in self.towers)
        return [(x, self.inputs - (0 if k else self.private)) for k, x in enumerate(layers)]

    def shapes(self) -> Shapes:
        return [shape for tower, inputs in self.each_tower() for shape in tower.shapes(inputs)]

    def layout(self) -> Layout:
        """The steps of all towers. A tile has the inputs first, and all outputs last."""
        layout, last_steps = Layout(self.inputs), []
        for tower, inputs in self.each_tower():
            layout.units = tower.lay_out(layout, range(inputs)).start  # the outputs are moved below
            last_steps.append(layout.steps[-1])
        for step in last_steps:
            step.outputs = layout.new_units(len(step.outputs))
        return layout

    def first_tower(self) -> "Mlp":
        """The MLP without its later towers. Its parameters are the first of this one's."""
        return msgspec.structs.replace(self, towers=self.towers[:1])


class MlpBackend(Backend):
    """Computes an MLP in numba. Other kernels can run it without a return to Python."""

    def __init__(self, mlp: Mlp) -> None:
        layout = mlp.layout()
        self._mlp, self._size = mlp, layout.size
        self._layer_kernels = [(k, x.kernels) for k, x in enumerate(layout.steps) if x.kernels]
        # With fewer rows, adding up the shards' gradients would cost too much beside making them.
        self.shard_rows = max(_SHARD_WORK // self._size, Backend.shard_rows)
        self.compiled = CompiledMlp(
            steps=np.array(list(map(_table_row, layout.steps)), np.int64),
            first_output=layout.units - mlp.outputs,
            params=np.zeros(self._size, f32),
            scaling=unscaled(mlp.inputs),
            tile=aligned(layout.units, ROW),
            deltas=aligned(layout.units, ROW),
            spare=aligned(TILE, WIDE),
            scratch=new_scratch(TILE),
            forward=0,
        )
        self._forward_of: dict[Any, int] = {}
        self._threads, self._tape = 0, Tape.empty(0, mlp.inputs)

    def initial_params(self, rng: np.random.Generator, near_zero: int | None) -> Floats:
        mlp, tensors = self._mlp, []
        for k, (tower, inputs) in enumerate(mlp.each_tower()):
            tensors += mlp.hidden.initial(inputs, rng)
            width = mlp.hidden.width(inputs)
            # For a part that follows, each output is to vary as much as an input.
            gain = math.sqrt(max(mlp.outputs / width, 1)) if near_zero is None else 1
            weights, biases = tower.layers[-1].initial(width, rng, gain)
            weights[: near_zero if near_zero and not k else 0] *= 0.01
            tensors += weights, biases
        return np.concatenate([tensor.ravel() for tensor in tensors], dtype=f32)

    def bind(self, params: Floats, scaling: Doubles) -> None:
        self.compiled = self.compiled._replace(params=params, scaling=scaling)

    def for_kernels(self, obs: Observations) -> CompiledMlp:
        """The MLP, ready for kernels that run it forward on inputs of this type."""
        if not (address := self._forward_of.get(obs.dtype)):
            address = address_for(mlp_kernels.forward, self.compiled, obs, _NO_ROWS)
            self._forward_of[obs.dtype] = address
            self._fill_addresses(FORWARD)
        if address != self.compiled.forward:
            self.compiled = self.compiled._replace(forward=address)
        return self.compiled

    def for_threads(self, obs: Observations, threads: int, offset: int) -> SharedMlp:
        """The MLP, ready for both passes of an update, with buffers for each of its threads."""
        mlp = self.for_kernels(obs)
        if threads > self._threads:
            shapes = (2, *mlp.tile.shape), mlp.spare.shape, mlp.scratch.shape
            self._buffers = [aligned(threads, math.prod(s)).reshape(threads, *s) for s in shapes]
            self._threads = threads
        self._fill_addresses(BACKWARD)
        tiles, spares, scratches = self._buffers
        return SharedMlp(
            steps=mlp.steps,
            first_output=mlp.first_output,
            offset=offset,
            size=self._size,
            scaling=mlp.scaling,
            tiles=tiles,
            spares=spares,
            scratches=scratches,
            forward=mlp.forward,
        )

    def outputs(self, inputs: Observations, states: Floats) -> Floats:
        out = np.empty((self._mlp.outputs, len(inputs)), f32)
        mlp, rows = self.for_kernels(inputs), np.arange(len(inputs))
        fill_outputs(mlp, TILE, mlp.tile[mlp.first_output :], inputs, rows, out)
        return out

    def link(self, update: LinkContext, offset: int, rest: Rest | None) -> Link:
        if offset:
            return self._link_from_tape(update, offset, rest)
        shared = self.for_threads(update.work.obs, update.threads, offset)
        if rest is None:
            return Link(mlp_kernels.only_link, shared)
        run = update.run_address(mlp_kernels.run, self.compiled, rest)
        return Link(mlp_kernels.first_link, (shared, run, rest))

    def export(self, graph: Graph, inputs: str) -> str:
        tensors = iter(split_into(self.compiled.params, self._mlp.shapes()))
        towers = [tower.export(graph, inputs, tensors) for tower, _ in self._mlp.each_tower()]
        return graph("Concat", *towers, axis=1)

    def _link_from_tape(self, update: LinkContext, offset: int, rest: Rest | None) -> Link:
        """The link of an MLP that follows another part, whose outputs it finds on a tape."""
        if (rows := len(update.work.obs)) > len(self._tape.places):
            self._tape, self._places = Tape.empty(rows, self._mlp.inputs), np.arange(rows)
        shared = self.for_threads(self._tape.values, update.threads, offset)
        taped = TapedMlp(self.compiled, self._tape, self._places, 0, offset, len(self._mlp.towers))
        run = update.run_address(mlp_kernels.run_from_tape, taped, rest)
        return Link(mlp_kernels.later_link, (shared, taped, run, rest), self._tape)

    def _fill_addresses(self, column: int) -> None:
        """Write the addresses of the layers' kernels for one pass into the table of steps."""
        mlp = self.compiled
        for k, kernels in self._layer_kernels:
            if not mlp.steps[k, column]:
                function = mlp_kernels.step_kernels(*kernels)[column - FORWARD]
                mlp.steps[k, column] = address_for(function, mlp, mlp.steps[k], 0, mlp.params)


def _table_row(step: Step) -> Ints:
    """Convert a step to a row of `CompiledMlp.steps`, as yet without its kernels' addresses."""
    spans = step.inputs, step.outputs, step.kept, step.params
    bounds = (number for span in spans for number in (span.start, len(span)))
    return np.array([*bounds, step.activation, 0, 0])
