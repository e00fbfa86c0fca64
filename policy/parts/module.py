"""A model as a part: a built-in CNN, or the user's own."""

import math
from typing import Annotated, Any

import msgspec

from ..layers.base import Shapes, Width
from ..spaces.packing import Piece
from .base import Part
from .model_classes import CNNS, COMPILED_CNNS, model_class, remember


class Module(Part, frozen=True):
    """A model that reads the observation. Each tower is one instance of it."""

    name: str  # one of CNNS, or module:Class
    shape: tuple[Width, ...]  # of an observation
    pixel_scale: float | None  # for images, in place of running statistics
    pooled: bool = False  # running statistics are by channel, as a convolution needs them
    towers: Annotated[tuple[Width, ...], msgspec.Meta(min_length=1)] = (1,)  # the outputs of each
    tensors: tuple[tuple[int, ...], ...] = ()  # the shapes of its parameters
    computed: int = 0  # the numbers that its layers give for a sample
    partial: bool = False  # `tensors` ends with those of a tower that is left out
    pieces: tuple[Piece, ...] = ()  # of an observation that has images among its parts

    @property
    def inputs(self) -> int:
        """The length of a flattened observation."""
        return math.prod(self.shape)

    @property
    def outputs(self) -> int:
        """The number of outputs of all towers together."""
        return sum(self.towers)

    @property
    def units(self) -> int:
        """The memory, in numbers, that one sample takes on its way through the model."""
        return self.inputs + self.computed

    @property
    def is_compiled(self) -> bool:
        """Whether the model runs without PyTorch."""
        return self.name in COMPILED_CNNS

    def shapes(self) -> Shapes:
        return list(self.tensors)

    def has_shapes(self, shapes: Shapes) -> bool:
        """Whether a model with tensors of these shapes can take the module's parameters."""
        return shapes == self.shapes()[: len(shapes) if self.partial else None]

    def first_tower(self) -> "Module":
        """The module without its later towers. `tensors` stays whole: it does not say whose."""
        return msgspec.structs.replace(self, towers=self.towers[:1], partial=len(self.towers) > 1)

    def __reduce__(self) -> tuple[Any, ...]:
        # An actor's process cannot import a class of the user's script, so that travels along.
        model = None if self.name in CNNS else model_class(self.name)
        return _unpickle, (model, *msgspec.structs.astuple(self))


def _unpickle(model: type | None, *fields: Any) -> Module:
    """Rebuild a module in another process, and register the user's class that came with it."""
    if model:
        remember(model, fields[0])  # a class of a function arrives with a shorter name
    return Module(*fields)
