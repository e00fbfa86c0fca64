"""A recurrent network: any backend as the encoder, then a compiled GRU and a compiled MLP."""

import contextlib
import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...core.arrays import Doubles, Floats, Ints, Observations, aligned
from ...core.errors import InputError
from ...kernels.intrinsics import call, part
from ...kernels.jit import address_for, kernel
from ...kernels.products import padded, propagate
from ...kernels.simd import TANH
from ..network import Network
from . import gru
from .base import Backend
from .gru import Gru, Tape
from .mlp import TILE, CompiledBackend, Mlp, backward

if TYPE_CHECKING:
    from .onnx_graph import Graph

f32 = np.float32
STATELESS = (
    "This policy is recurrent, so it needs the episode so far. Call `agent = policy.episode()` at "
    "each reset, and then `agent.act(obs)` or `agent.act(obs, mask)`."
)


class Stretches(NamedTuple):
    """Where the rows of a pass begin their stretches, and with which states."""

    starts: Ints  # for each row, its place in `states`, or -1 if it goes on from the row before
    states: Floats


class Core(NamedTuple):
    """All that follows the encoder, with one thread's buffers."""

    gru: Gru
    decoder: Mlp
    tape: Tape
    places: Ints  # of each row on the tape
    counting: Ints  # 0, 1, 2 and so on
    zeros: Floats  # a tile
    offset: int  # of the GRU's weights, among the parameters


class RecurrentBackend(Backend):
    """The encoder's outputs are the GRU's x, so no library's own recurrent layer is needed."""

    def __init__(self, network: Network, encoder: Backend, policy_only: bool) -> None:
        super().__init__(network)
        self.encoder, self.decoder = encoder, CompiledBackend(network.decoder, policy_only)
        self.shard_rows = max(encoder.shard_rows if network.module else 0, 64)
        self._units, self._offset = network.recurrent, network.encoder.size
        self._identity = np.array([[0], [1], [np.inf]]).repeat(self._units, 1)
        self._zeros = aligned(self._units, self.decoder.mlp.tile.shape[1])
        self._tape = Tape.empty(0, self._units)
        self._places = self._counting = np.zeros(0, np.int64)
        self._addresses: dict[Any, int] = {}

    def initial_params(self, rng: np.random.Generator, head_scale: float = 0.01) -> Floats:
        """The units start with memories of about 1 to 50 steps (Tallec and Ollivier 2018)."""
        net, n = self._network, self._units
        gain = 1 if net.module else math.sqrt(max(3 * n / net.inputs, 1))
        squares = [np.linalg.qr(rng.standard_normal((n, n)))[0] for _ in range(3)]
        biases = np.concatenate([np.zeros(n), np.linspace(-2, 4, n), np.zeros(n)])
        parts = self.encoder.initial_params(rng, gain), np.hstack(squares).ravel(), biases
        return np.concatenate([*parts, self.decoder.initial_params(rng, head_scale)], dtype=f32)

    def bind(self, params: Floats, scaling: Doubles) -> None:
        n = self._units
        encoder, matrix, biases, rest = np.split(
            params, np.cumsum([self._offset, 3 * n * n, 3 * n])
        )
        self.encoder.bind(encoder, scaling)
        self.gru = Gru(matrix.reshape(n, 3 * n), biases)
        self.decoder.bind(rest, self._identity)

    def outputs(self, obs: Observations) -> Floats:
        raise InputError(STATELESS)

    def advance(self, obs: Observations, states: Floats) -> Floats:
        gates = np.array(self.encoder.outputs(obs).T, order="C")
        _step_each(self.gru, gates, np.empty(gates.shape[1], f32), states)
        return self.decoder.outputs(states)

    def core(self, rows: int) -> Core:
        """For kernels that run a batch of so many rows, a shard at a time."""
        if rows > len(self._places):
            self._tape, self._counting = Tape.empty(rows, self._units), np.arange(rows)
            self._places = np.zeros(rows, np.int64)
        buffers = self._tape, self._places, self._counting, self._zeros
        return Core(self.gru, self.decoder.for_kernels(self._zeros), *buffers, self._offset)

    def output_kernels(self, core: Core) -> tuple[int, int]:
        """The addresses of `keep_gates` and `give_deltas`."""
        examples = core, core.counting, *[core.zeros] * 3
        for function in (keep_gates, give_deltas):
            if not self._addresses.get(function):
                self._addresses[function] = address_for(function, *examples)
        return self._addresses[keep_gates], self._addresses[give_deltas]

    def run_stretches(
        self, obs: Observations, rows: Ints, then: int, context: Any, grad: Floats, known: Stretches
    ) -> None:
        """What `run` is to other backends. The rows are whole stretches."""
        core = self.core(len(obs))
        keep, give = self.output_kernels(core)
        core.places[rows] = np.arange(len(rows))
        self.encoder.run(obs, rows, keep, core, grad[:0])
        through_time(core, known, rows, then, context, grad)
        if len(grad):
            self.encoder.run(obs, rows, give, core, grad[: self._offset])

    def export(self, graph: "Graph", inputs: str) -> str:
        """It reads the graph's `state`, and names the new one `next_state`."""
        n, x = self._units, self.encoder.export(graph, inputs)
        u = graph("Gemm", "state", *self.gru)
        xs, us = ([graph.columns(v, i * n, (i + 1) * n) for i in range(3)] for v in (x, u))
        reset, keep = (graph("Sigmoid", graph("Add", xs[i], us[i])) for i in range(2))
        candidate = graph("Tanh", graph("Add", xs[2], graph("Mul", reset, us[2])))
        kept = graph("Mul", keep, graph("Sub", "state", candidate))
        return self.decoder.export(graph, graph("Add", candidate, kept, named="next_state"))

    def one_thread(self) -> contextlib.AbstractContextManager[Any]:
        return self.encoder.one_thread()


@kernel
def _step_each(cell: Gru, gates: Floats, products: Floats, states: Floats) -> None:
    for i in range(len(states)):
        gru.step(cell, gates[i], products, states[i], states[i])


@kernel
def keep_gates(core: Core, rows: Ints, outputs: Floats, _deltas: Floats, _scratch: Floats) -> None:
    """Put the encoder's outputs on the tape."""
    for i in range(len(rows)):
        gates = core.tape.gates[core.places[rows[i]]]
        for j in range(len(gates)):
            gates[j] = outputs[j, i]


@kernel
def give_deltas(core: Core, rows: Ints, _outputs: Floats, deltas: Floats, _scratch: Floats) -> None:
    """Hand the encoder the gradient by its outputs."""
    for i in range(len(rows)):
        gates = core.tape.gates[core.places[rows[i]]]
        for j in range(len(gates)):
            deltas[j, i] = gates[j]


@kernel
def through_time(
    core: Core, known: Stretches, rows: Ints, then: int, context: Any, grad: Floats
) -> None:
    """From the encoder's outputs on the tape to the output kernel and, given `grad`, back to them.

    The tape holds all the rows, so the decoder's tiles may cut a stretch anywhere.
    """
    mlp, n = core.decoder, len(core.gru.matrix)
    gru.forward(core.gru, core.tape, rows, known.starts, known.states)
    heads, first = len(mlp.tile) - mlp.first_head, core.offset + 3 * n * (n + 1)
    outputs, deltas = part(mlp.tile, mlp.first_head, heads), part(mlp.deltas, mlp.first_head, heads)
    for i in range(first, len(grad)):
        grad[i] = 0
    for stop in range(len(rows), 0, -TILE):
        count = min(stop, TILE)
        call(mlp.forward, (mlp, core.tape.after, part(core.counting, stop - count, count)))
        call(then, (context, part(rows, stop - count, count), outputs, deltas, mlp.scratch))
        if len(grad):
            backward(mlp, count, part(grad, first, len(grad) - first))
            _keep_slopes(mlp, core.zeros, part(core.tape.slopes, stop - count, count))
    if len(grad):
        own = Gru(part(grad, core.offset, n, 3 * n), part(grad, first - 3 * n, 3 * n))
        gru.backward(core.gru, core.tape, rows, known.starts, own)


@kernel
def _keep_slopes(mlp: Mlp, zeros: Floats, slopes: Floats) -> None:
    """The gradient by the decoder's inputs, summed over its towers."""
    layers, n = mlp.layers, slopes.shape[1]
    for k in range(len(layers)):
        if layers[k, 0] == 0:
            matrix = part(mlp.params, layers[k, 4], layers[k, 3], n)
            above, below = part(mlp.deltas, layers[k, 2], layers[k, 3]), part(mlp.deltas, 0, n)
            propagate(matrix, above, below, zeros, padded(len(slopes)), TANH)  # a slope of 1
            for i in range(len(slopes)):
                for j in range(n):
                    slopes[i, j] = below[j, i] + (slopes[i, j] if k else f32(0))
