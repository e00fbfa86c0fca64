"""A GRU as a part. The part before it computes the cell's input term, x in gru_cell.py."""

from typing import NamedTuple

import numpy as np

from ...core.arrays import Doubles, Floats, Ints, Observations, aligned
from ...kernels.intrinsics import call, part
from ...kernels.jit import kernel
from ..layers.base import Shapes, Width
from ..onnx_graph import Graph
from . import gru_cell
from .base import Backend, Part
from .gru_cell import Cell, History
from .links import Link, LinkContext, Rest, Tape, Work


class Gru(Part, frozen=True):
    """A gated recurrent unit, whose outputs are its state."""

    outputs: Width

    @property
    def inputs(self) -> int:
        """The number of inputs: each unit has one for each of its three gates."""
        return 3 * self.outputs

    @property
    def units(self) -> int:
        """Zero, since the parts before and after the GRU count its inputs and outputs."""
        return 0

    def shapes(self) -> Shapes:
        return [(self.outputs, self.inputs), (self.inputs,)]


class _Buffers(NamedTuple):
    offset: int  # of its parameters, among the network's
    history: History
    # Each pair is for the steps, and for the final observations. A row that begins a stretch has
    # its state in `states[starts[row]]`. Any other row has a start of -1.
    starts: tuple[Ints, Ints]
    states: tuple[Floats, Floats]
    rest: Rest


class GruBackend(Backend):
    """Computes a GRU in numba. The shards of an update must keep their stretches whole."""

    def __init__(self, units: int) -> None:
        self._units, self._places = units, np.zeros(0, np.int64)

    def initial_params(self, rng: np.random.Generator, near_zero: int | None) -> Floats:
        """Draw weights with memories of about 1 to 50 steps (Tallec and Ollivier 2018)."""
        n = self._units
        squares = [np.linalg.qr(rng.standard_normal((n, n)))[0] for _ in range(3)]
        biases = np.zeros(n), np.linspace(-2, 4, n), np.zeros(n)
        return np.concatenate([np.hstack(squares).ravel(), *biases], dtype=np.float32)

    def bind(self, params: Floats, scaling: Doubles) -> None:
        n = self._units
        self.cell = Cell(params[: 3 * n * n].reshape(n, 3 * n), params[3 * n * n :])

    def outputs(self, inputs: Observations, states: Floats) -> Floats:
        _step_each(self.cell, inputs, np.empty(inputs.shape[1], np.float32), states)
        return states.T

    def link(self, update: LinkContext, offset: int, rest: Rest | None) -> Link:
        assert rest
        rows, n = len(update.work.obs), self._units
        if rows > len(self._places):
            self._places = np.zeros(rows, np.int64)
            self._arrays = aligned(rows, 3 * n), aligned(rows, 3 * n), aligned(rows, n)
        history = History(*self._arrays, rest.tape.values, rest.tape.slopes)
        starts = np.full(rows, -1)
        starts[update.firsts] = np.arange(len(update.firsts))
        # A final observation is a stretch of one step, from the state that led to it.
        finals = np.arange(len(update.states[1]))
        buffers = _Buffers(offset, history, (starts, finals), update.states, rest)
        return Link(_link, buffers, Tape(history.gates, history.gates, self._places))

    def export(self, graph: Graph, inputs: str) -> str:
        """Add the GRU to a graph. It reads the input `state`, and gives `next_state`."""
        n, u = self._units, graph("Gemm", "state", *self.cell)
        xs, us = ([graph.columns(v, i * n, (i + 1) * n) for i in range(3)] for v in (inputs, u))
        reset, keep = (graph("Sigmoid", graph("Add", xs[i], us[i])) for i in range(2))
        candidate = graph("Tanh", graph("Add", xs[2], graph("Mul", reset, us[2])))
        kept = graph("Mul", keep, graph("Sub", "state", candidate))
        return graph("Add", candidate, kept, named="next_state")


@kernel
def _step_each(cell: Cell, gates: Floats, products: Floats, states: Floats) -> None:
    """Advance each of several episodes' `states` by one step, in place."""
    for i in range(len(states)):
        gru_cell.step(cell, gates[i], products, states[i], states[i])


@kernel
def _cell_in(vector: Floats, offset: int, n: int) -> Cell:
    """View the weights of `n` units, or their gradient, at `offset` in a flat vector."""
    return Cell(part(vector, offset, n, 3 * n), part(vector, offset + 3 * n * n, 3 * n))


@kernel
def _link(buffers: _Buffers, work: Work) -> None:
    """Take one shard forward through time, through the later parts, and back through time."""
    whole, start, count = buffers.history, work.start, len(work.rows)
    history = History(
        part(whole.gates, start, count),
        part(whole.products, start, count),
        part(whole.before, start, count),
        part(whole.after, start, count),
        part(whole.slopes, start, count),
    )
    n, starts = whole.before.shape[1], buffers.starts[work.final]
    cell = _cell_in(work.params, buffers.offset, n)
    gru_cell.forward(cell, history, work.rows, starts, buffers.states[work.final])
    call(buffers.rest.code, (buffers.rest.buffers, work))
    if len(work.grad):
        gru_cell.backward(cell, history, work.rows, starts, _cell_in(work.grad, buffers.offset, n))
