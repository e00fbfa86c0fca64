"""The built-in models in PyTorch. Each maps a batch of observations to `[batch, outputs]`."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import nn

from ...layers.base import Layer
from ...layers.linear import Linear
from ...layers.sequential import Sequential, dense_layers
from ...spaces.packing import Piece
from ..cnn.layers import DESIGNS, JOINING_UNITS, VECTOR_UNITS, image_for, name_for


def mlp(inputs: int, hidden: Sequential, outputs: int) -> nn.Module:
    """One tower of an MLP, with its parameters in the order of the compiled one."""
    layers = Sequential((*hidden.layers, Linear(outputs))).with_inputs(inputs)
    return nn.Sequential(
        *(nn.Linear(n, x.outputs) if isinstance(x, Linear) else _Defined(x, n) for x, n in layers)
    )


class _Defined(nn.Module):
    """Computes one of policy/layers in PyTorch, through its `define`."""

    def __init__(self, layer: Layer, inputs: int) -> None:
        super().__init__()
        self._layer = layer
        self.tensors = nn.ParameterList(map(torch.zeros, layer.shapes(inputs)))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self._layer.define(torch, x, self.parameters())


class _Residual(nn.Sequential):
    def __init__(self, channels: int) -> None:
        first, second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))
        super().__init__(nn.ReLU(), first, nn.ReLU(inplace=True), second)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + super().forward(x)


def _convolutions(name: str, channels: int) -> list[nn.Module]:
    """The convolutional layers of the named CNN, for images with this many channels."""
    layers: list[nn.Module] = []
    for filters, side, stride in DESIGNS[name].convolutions:
        layers += [nn.Conv2d(channels, filters, side, stride), nn.ReLU(inplace=True)]
        channels = filters
    return layers or [*_impala(channels), nn.ReLU(inplace=True)]


def _impala(channels: int) -> list[nn.Module]:
    """The residual trunk of Espeholt et al. 2018, figure 3, without the LSTM."""
    layers = []
    for below, above in itertools.pairwise((channels, 16, 32, 32)):
        layers += [nn.Conv2d(below, above, 3, padding=1), nn.MaxPool2d(3, 2, padding=1)]
        layers += [_Residual(above), _Residual(above)]
    return layers


class Cnn(nn.Module):
    """Convolutions, a dense layer and the outputs. Stacked frames become channels."""

    def __init__(self, name: str, shape: tuple[int, ...], outputs: int) -> None:
        super().__init__()
        self._image, width = image_for(name, shape), DESIGNS[name].units
        self.trunk = nn.Sequential(*_convolutions(name, self._image.frames * self._image.channels))
        features = self.trunk(self._planes(torch.zeros(1, *shape))).numel()
        dense = nn.Linear(features, width), nn.ReLU(inplace=True), nn.Linear(width, outputs)
        self.dense = nn.Sequential(*dense)

    def forward(self, obs: torch.Tensor) -> torch.Tensor:
        # With channels last in memory, this order flattens without a copy.
        return self.dense(self.trunk(self._planes(obs)).permute(0, 2, 3, 1).flatten(1))

    def initialise(self, heads: int) -> None:
        """Draw orthogonal weights, with which the first `heads` outputs start near 0."""
        residual = any(isinstance(layer, _Residual) for layer in self.trunk)
        for layer in [*([] if residual else self.trunk), *self.dense]:
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.orthogonal_(layer.weight, 1 if layer is self.dense[-1] else math.sqrt(2))
                nn.init.zeros_(layer.bias)
        self.dense[-1].weight.data[:heads] *= 0.01

    def _planes(self, obs: torch.Tensor) -> torch.Tensor:
        """Arrange observations as `[batch, frames * channels, height, width]`."""
        frames, channels, height, width, channels_last = self._image
        if channels_last:
            obs = obs.reshape(-1, frames, height, width, channels).permute(0, 1, 4, 2, 3)
        planes = obs.reshape(-1, frames * channels, height, width)
        return planes.contiguous(memory_format=torch.channels_last)


class ByKey(nn.Module):
    """Splits flattened observations into their leaves, and gives a model a dict of those."""

    def __init__(self, model: nn.Module, pieces: Sequence[Piece]) -> None:
        super().__init__()
        self.model, self._pieces = model, pieces

    def forward(self, obs: torch.Tensor) -> torch.Tensor:
        by_key = {}
        for piece in self._pieces:
            values = obs[:, piece.columns].reshape(obs.shape[0], *piece.shape)
            by_key[piece.key] = values * piece.pixel_scale if piece.pixel_scale else values
        return self.model(by_key)


class Joined(nn.Module):
    """A CNN for each image and a dense layer for all other leaves, then a layer that joins them.

    That layer's sums are made branch by branch, which spares concatenating the features.
    """

    def __init__(self, name: str, pieces: Sequence[Piece], outputs: int) -> None:
        super().__init__()
        images, width = [piece for piece in pieces if piece.is_image], JOINING_UNITS
        self._images = [piece.key for piece in images]
        self._others = [piece.key for piece in pieces if not piece.is_image]
        self.cnns = nn.ModuleList(Cnn(name_for(name, one), one.shape, width) for one in images)
        numbers = sum(math.prod(piece.shape) for piece in pieces if not piece.is_image)
        hidden = dense_layers([VECTOR_UNITS], "relu")
        self.vector = mlp(numbers, hidden, width) if numbers else nn.Sequential()
        self.last = nn.Linear(width, outputs)

    def forward(self, obs: dict[str, torch.Tensor]) -> torch.Tensor:
        sums = sum(cnn(obs[key]) for cnn, key in zip(self.cnns, self._images, strict=True))
        if len(self.vector):
            others = [obs[key].unsqueeze(-1).flatten(1) for key in self._others]
            sums = sums + self.vector(torch.cat(others, 1))
        return self.last(torch.relu(sums))

    def initialise(self, heads: int) -> None:
        """Draw orthogonal weights, with which the first `heads` outputs start near 0."""
        for cnn in self.cnns:
            cnn.initialise(0)
        for layer in (*self.vector[::2], self.last):
            nn.init.orthogonal_(layer.weight)
            nn.init.zeros_(layer.bias)
        self.last.weight.data[:heads] *= 0.01
