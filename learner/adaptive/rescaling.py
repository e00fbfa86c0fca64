"""Edits an MLP's first and last layers, so that it can change its units and compute the same."""

import math
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from ...core.arrays import Doubles, Floats, Ints
from ...policy.layers.linear import Linear
from ...policy.network import Network
from ...policy.parts.mlp import Mlp
from ...policy.spaces import Space, leaves_of, width_of
from ...policy.spaces.digits import InDigits, digits_of, sizes_of_choices

_MOST_GROWTH = 1.05  # of a spread in one update


class Dense(NamedTuple):
    """The place of a linear layer among a network's parameters."""

    start: int
    outputs: int
    inputs: int

    def views(self, params: Floats) -> tuple[Floats, Floats]:
        """The layer's weights `[output, input]`, and its biases."""
        middle = self.start + self.outputs * self.inputs
        weights = params[self.start : middle].reshape(self.outputs, self.inputs)
        return weights, params[middle : middle + self.outputs]


def first_layers(network: Network) -> list[Dense]:
    """The linear layers that read the observation, one in each tower. A CNN has none."""
    found, start, mlp = [], 0, network.parts[0]
    for tower, inputs in mlp.each_tower() if isinstance(mlp, Mlp) else ():
        if isinstance(first := tower.layers[0], Linear):
            found.append(Dense(start, first.outputs, inputs))
        start += sum(map(math.prod, tower.shapes(inputs)))
    return found


def last_layer(network: Network) -> Dense:
    """The linear layer that gives the head's outputs. The network must end in an MLP."""
    mlp = network.parts[-1]
    assert isinstance(mlp, Mlp)
    *_, (outputs, inputs), _ = (tower := mlp.first_tower()).shapes()
    stop = network.offsets()[len(network.parts) - 1] + tower.size
    return Dense(stop - outputs * (inputs + 1), outputs, inputs)


def spread_units(layer: Dense, params: Floats, codes: Ints, rng: np.random.Generator) -> None:
    """Make a new first layer's units bend all over the inputs' range, and not only at the mean.

    `codes` are the `code_sizes`. A one-hot code counts as one input, since the rest of it is 0.
    """
    weights, biases = layer.views(params)
    weights *= math.sqrt(max(layer.outputs, layer.inputs) / (1 / codes[: layer.inputs]).sum())
    biases[:] = 0.5 * rng.standard_normal(len(biases))


def code_sizes(observations: Space) -> Ints:
    """For each input, the size of the one-hot code that it belongs to, or 1 if there is none."""
    sizes: list[int] = []
    for _, leaf in leaves_of(observations):
        if not isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
            sizes += [1] * width_of(leaf)
            continue
        for values in sizes_of_choices(leaf):
            base, digits = digits_of(values) if isinstance(leaf, InDigits) else (values, 1)
            sizes += [base] * (base * digits) + [1] * (digits > 1)
    return np.array(sizes)


def follow_scaling(layer: Dense, params: Floats, old: Doubles, new: Doubles) -> None:
    """Change a first layer so that it makes the same of an observation under a new scaling.

    Where a spread has leapt, the weights stay. They may never have been trained, as for a column
    that was constant, and would be blown up.
    """
    weights, biases = layer.views(params)
    (old_mean, old_scale, _), (mean, scale, _) = old[:, : layer.inputs], new[:, : layer.inputs]
    weights *= np.where(old_scale < _MOST_GROWTH * scale, old_scale / scale, 1)
    biases += weights @ ((mean - old_mean) * scale)


def stretch_means(layer: Dense, params: Floats, heads: int, gains: Floats, origin: Floats) -> None:
    """Stretch the last of the `heads`, which are a Gaussian's means, about their origin."""
    weights, biases = (view[heads - len(gains) : heads] for view in layer.views(params))
    weights *= gains[:, None]
    biases[:] = origin + gains * (biases - origin)
