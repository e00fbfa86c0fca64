"""The layers of the built-in CNNs, with their parameters in the order that PyTorch has them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ....core.errors import InputError
from ...spaces.images import Geometry
from ...spaces.packing import Piece
from ..mlp_kernels import TILE
from ..module import Module

MAX_SIDE = 512
TILE_NUMBERS = 2**21  # the most units of a tile's samples, unless one alone has more
# The units that join the leaves of a Dict, and those that its other numbers pass on their way.
JOINING_UNITS, VECTOR_UNITS = 128, 64


class Design(NamedTuple):
    """Convolutions and a dense layer, each with a ReLU. The outputs follow."""

    convolutions: tuple[tuple[int, int, int], ...]  # filters, their side and their stride
    units: int
    least_side: int  # of an image


DESIGNS = {
    "small-cnn": Design(((16, 3, 1),), 128, 3),  # Young and Tian 2019
    "a3c-cnn": Design(((16, 8, 4), (32, 4, 2)), 256, 20),  # Mnih et al. 2016
    "nature-cnn": Design(((32, 8, 4), (64, 4, 2), (64, 3, 1)), 512, 36),  # Mnih et al. 2015
    "impala-cnn": Design((), 256, 3),  # its residual blocks are PyTorch's
}


class Window(NamedTuple):
    """How a convolution moves over its image."""

    image: Geometry
    side: int
    stride: int

    @property
    def grid(self) -> tuple[int, int]:
        """The height and width of the convolution's outputs."""
        down, across = ((length - self.side) // self.stride + 1 for length in self.image[2:4])
        return down, across


class CnnLayer(NamedTuple):
    """A convolution or a dense layer. Units are numbered layer by layer, with channels last."""

    source: int | tuple[Piece, ...]  # the first unit that it reads, or pieces of the observation
    target: int  # its first unit
    shape: tuple[int, ...]  # of its weights. Its biases follow them.
    window: Window | None  # None: it is dense
    relu: bool
    gain: float  # of its first weights
    is_last: bool = False  # of a tower

    @property
    def positions(self) -> int:
        """The number of places in a sample at which the layer is applied."""
        return math.prod(self.window.grid) if self.window else 1

    @property
    def stop(self) -> int:
        """The number of the unit after the layer's last."""
        return self.target + self.positions * self.shape[0]


def image_for(name: str, shape: tuple[int, ...]) -> Geometry:
    """Read a shape as an image. Refuses a size that the named CNN cannot take."""
    image, least = Geometry.of(shape), DESIGNS[name].least_side
    if not least <= image.side <= max(image.height, image.width) <= MAX_SIDE:
        raise InputError(
            f"{name} takes images of {least} to {MAX_SIDE} pixels a side, but observations "
            f"have the shape {shape}. Choose another --model, or resize them with a wrapper."
        )
    return image


def name_for(name: str, piece: Piece) -> str:
    """The CNN for one image in a Dict: the named one, or small-cnn if the image is too small."""
    return name if Geometry.of(piece.shape).side >= DESIGNS[name].least_side else "small-cnn"


def layers_of(module: Module) -> list[CnnLayer]:
    """The layers of all of a module's towers. Dense layers with the same target are added up."""
    layers: list[CnnLayer] = []
    whole = Piece(
        "", module.shape, "uint8", start=0, offset=0, is_image=True, pixel_scale=module.pixel_scale
    )
    for outputs in module.towers:
        if module.pieces:
            _add_joined(layers, module.name, module.pieces)
        else:
            _add_cnn(layers, module.name, whole)
        _add_dense(layers, layers[-1], outputs, gain=1, relu=False)
        layers[-1] = layers[-1]._replace(is_last=True)
    return layers


def shapes_of(layers: Sequence[CnnLayer]) -> tuple[tuple[int, ...], ...]:
    """The shapes of the layers' weights and biases."""
    return tuple(shape for layer in layers for shape in (layer.shape, layer.shape[:1]))


def units_of(layers: Sequence[CnnLayer]) -> int:
    """The number of units that the layers compute for one sample."""
    return max((layer.stop for layer in layers), default=0)


def tile_of(layers: Sequence[CnnLayer]) -> int:
    """The number of samples that go through the layers together."""
    return min(max(TILE_NUMBERS // units_of(layers), 1), TILE)


def _add_dense(
    layers: list[CnnLayer], below: CnnLayer, outputs: int, gain: float, relu: bool
) -> None:
    """Append a dense layer that reads the units of `below`."""
    shape = outputs, below.stop - below.target
    layers.append(CnnLayer(below.target, units_of(layers), shape, None, relu, gain))


def _add_cnn(layers: list[CnnLayer], name: str, piece: Piece) -> None:
    """Append the named design's convolutions and dense layer, which read one image."""
    image, design = image_for(name, piece.shape), DESIGNS[name]
    for number, (filters, side, stride) in enumerate(design.convolutions):
        shape = filters, image.frames * image.channels, side, side
        source, window = layers[-1].target if number else (piece,), Window(image, side, stride)
        layers.append(CnnLayer(source, units_of(layers), shape, window, True, math.sqrt(2)))
        image = Geometry(1, filters, *window.grid, channels_last=True)
    _add_dense(layers, layers[-1], design.units, gain=math.sqrt(2), relu=True)


def _add_joined(layers: list[CnnLayer], name: str, pieces: Sequence[Piece]) -> None:
    """Append a branch for each image and one for all other leaves. A ReLU follows their sum."""
    ends: list[int] = []

    def end_branch() -> None:
        _add_dense(layers, layers[-1], JOINING_UNITS, gain=1, relu=False)
        ends.append(len(layers) - 1)
        layers[-1] = layers[-1]._replace(target=layers[ends[0]].target)

    for piece in pieces:
        if piece.is_image:
            _add_cnn(layers, name_for(name, piece), piece)
            end_branch()
    others = tuple(piece for piece in pieces if not piece.is_image)
    if numbers := sum(math.prod(piece.shape) for piece in others):
        # As an image of one pixel, they may be of any number.
        window = Window(Geometry(1, numbers, 1, 1, channels_last=True), 1, 1)
        layers.append(CnnLayer(others, units_of(layers), (VECTOR_UNITS, numbers), window, True, 1))
        end_branch()
    layers[-1] = layers[-1]._replace(relu=True)
