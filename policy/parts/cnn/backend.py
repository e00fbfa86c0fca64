"""A built-in CNN as a compiled part: its tables, its buffers and its link."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ....core.arrays import Doubles, Floats, Ints, Observations, aligned, rounded_up
from ....core.errors import InputError
from ....kernels.jit import address_for, kernel
from ...layers.linear import orthogonal
from ...onnx_graph import Graph
from ...spaces.packing import Piece, row_size
from ..base import Backend, unscaled
from ..links import Link, LinkContext, Rest, Work, fill_outputs, run_part
from ..mlp_kernels import ROW, TILE
from ..module import Module
from .exporting import export_layers
from .layers import CnnLayer, Window, layers_of, shapes_of, tile_of, units_of
from .passes import OUTPUTS, Cnn, LayerInfo, forward, run

# The most numbers in the inputs of a group, which are to stay in a core's cache.
_GROUP_NUMBERS = 2**13
_NO_ROWS = np.zeros(0, np.int64)


class _Buffers(NamedTuple):
    """The buffers of a `Cnn`, for each thread."""

    units: Floats  # [thread, 2, number]: the units, and the loss's gradient by them
    inputs: Floats
    rounded: Floats
    filters: Floats
    heads: Floats
    scratch: Floats


class CnnBackend(Backend):
    """Computes a built-in CNN in numba."""

    def __init__(self, module: Module) -> None:
        self._module, self._layers = module, layers_of(module)
        fits = module.has_shapes(list(shapes_of(self._layers)))
        # Kernels do not check bounds, and a module may come from a file.
        if not (fits and _are_contiguous(module.pieces, module.inputs)):
            raise InputError(f"The policy is damaged: its weights are not a {module.name}'s.")
        self._tables = _tables(self._layers, typed=bool(module.pieces))
        self._tile = tile_of(self._layers)
        self._params, self._scaling = np.zeros(0, np.float32), unscaled(0)
        self._buffers, self._forward_of = self._new_buffers(1), dict[Any, int]()

    def initial_params(self, rng: np.random.Generator, near_zero: int | None) -> Floats:
        pieces, first_head = [], next(layer for layer in self._layers if layer.is_last)
        for layer in self._layers:
            weights = layer.gain * orthogonal(rng, layer.shape[0], math.prod(layer.shape[1:]))
            if layer is first_head:
                weights[: near_zero or 0] *= 0.01
            pieces += [weights.ravel(), np.zeros(len(weights))]
        return np.concatenate(pieces, dtype=np.float32)

    def bind(self, params: Floats, scaling: Doubles) -> None:
        self._params, self._scaling = params, scaling

    def outputs(self, inputs: Observations, states: Floats) -> Floats:
        out = np.empty((self._module.outputs, len(inputs)), np.float32)
        inputs = np.ascontiguousarray(inputs)
        cnn, rows = self._for_kernels(inputs), np.arange(len(inputs))
        fill_outputs(cnn, cnn.tile, cnn.heads[OUTPUTS], inputs, rows, out)
        return out

    def link(self, update: LinkContext, offset: int, rest: Rest | None) -> Link:
        if update.threads > len(self._buffers.units):
            self._buffers = self._new_buffers(update.threads)
        cnn = self._for_kernels(update.work.obs)
        return Link(_link, (cnn, self._buffers, update.run_address(run, cnn, rest), rest))

    def export(self, graph: Graph, inputs: str) -> str:
        return export_layers(graph, inputs, self._layers, self._params, bool(self._module.pieces))

    def _new_buffers(self, threads: int) -> _Buffers:
        """Allocate the buffers of this many threads, each on cache lines of its own."""
        convolutions = [x for x in map(LayerInfo._make, self._tables[0].tolist()) if x.group]

        def buffer(*shape: int) -> Floats:
            *outer, last = threads, *shape
            return aligned(math.prod(outer), rounded_up(last, 16)).reshape(*outer, -1)

        return _Buffers(
            units=buffer(2, self._tile * units_of(self._layers)),
            inputs=buffer(max(row.group * row.width for row in convolutions if row.pieces)),
            rounded=buffer(3, self._module.inputs),
            filters=buffer(max(row.inputs * row.outputs for row in convolutions)),
            heads=buffer(2, self._module.outputs, ROW),
            scratch=buffer(2, TILE),
        )

    def _for_kernels(self, obs: Observations) -> Cnn:
        """The CNN with the first thread's buffers, ready for observations of this dtype."""
        units, *others = (buffers[0] for buffers in self._buffers)
        fields = *self._tables, self._tile, self._params, self._scaling, *units, *others
        cnn = Cnn._make([*fields, 0])
        if not self._forward_of.get(obs.dtype):
            self._forward_of[obs.dtype] = address_for(forward, cnn, obs, _NO_ROWS)
        return cnn._replace(forward=self._forward_of[obs.dtype])


def _are_contiguous(pieces: Sequence[Piece], inputs: int) -> bool:
    """Whether the pieces follow each other as `pieces_of` lays them out, and cover all inputs."""
    starts = [0, *(piece.columns.stop for piece in pieces)]
    places = [(starts[i], row_size(pieces[:i])) for i in range(len(pieces))]
    found = [(piece.start, piece.offset) for piece in pieces if min(piece.shape, default=1) >= 0]
    return not pieces or (found, starts[-1]) == (places, inputs)


def _offsets(window: Window) -> tuple[Ints, Ints]:
    """Two tables of offsets within a sample: of each tap from its patch, and of each patch.

    A tap is the input that one weight of a filter is multiplied with.
    """
    frames, channels, height, width, channels_last = window.image
    places: Ints = np.arange(frames * channels * height * width)
    if channels_last:
        places = places.reshape(frames, height, width, channels).transpose(0, 3, 1, 2)
    places, (down, across) = places.reshape(-1, height, width), window.grid
    corners = places[0, :: window.stride, :: window.stride][:down, :across]
    return places[:, : window.side, : window.side].ravel(), corners.ravel()


def _tables(layers: Sequence[CnnLayer], typed: bool) -> tuple[Ints, Ints, Ints, Floats]:
    """Build the `layers`, `tables`, `pieces` and `pixel_scales` of a `Cnn`.

    If `typed`, each piece has its own dtype. Otherwise it has that of the observations.
    """
    rows, tables, pieces = list[LayerInfo](), list[Ints](), list[Piece]()
    offset = head = 0
    for layer in layers:
        outputs, inputs = layer.shape[0], math.prod(layer.shape[1:])
        width = math.prod(layer.window.image[:4]) if layer.window else inputs
        group = min(max(_GROUP_NUMBERS // width, 1), TILE) if layer.window else 0
        read = () if isinstance(layer.source, int) else layer.source
        row = LayerInfo(
            source=layer.source if isinstance(layer.source, int) else len(pieces),
            pieces=len(read),
            width=width,
            target=layer.target,
            offset=offset,
            inputs=inputs,
            outputs=outputs,
            positions=layer.positions,
            group=group,
            table=sum(map(len, tables)),
            adds=any(earlier.target == layer.target for earlier in rows),
            relu=layer.relu,
            head=head if layer.is_last else -1,
        )
        rows.append(row)
        pieces += read
        offset, head = offset + (inputs + 1) * outputs, head + (outputs if layer.is_last else 0)
        if layer.window:
            taps, corners = _offsets(layer.window)
            order = taps.argsort()  # as in memory, which makes an inner layer's channels neighbours
            tables += [taps[order], order, np.add.outer(width * np.arange(group), corners).ravel()]
    sizes = [np.dtype(piece.dtype).itemsize if typed else 0 for piece in pieces]
    piece_table = [
        (p.offset, n, p.start, math.prod(p.shape)) for p, n in zip(pieces, sizes, strict=True)
    ]
    scales = np.array([piece.pixel_scale or 0 for piece in pieces], np.float32)
    return np.array(rows, np.int64), np.concatenate(tables), np.array(piece_table, np.int64), scales


@kernel
def _link(buffers: tuple[Cnn, _Buffers, int, Rest | None], work: Work) -> None:
    """Take one shard through the CNN and any later parts, with the buffers of its thread."""
    cnn, each, run_address, rest = buffers
    t = work.thread
    own = Cnn(
        cnn.layers, cnn.tables, cnn.pieces, cnn.pixel_scales, cnn.tile, work.params, cnn.scaling,
        each.units[t, 0], each.units[t, 1], each.inputs[t], each.rounded[t], each.filters[t],
        each.heads[t], each.scratch[t], cnn.forward,
    )  # fmt: skip
    run_part(run_address, own, work, rest)
