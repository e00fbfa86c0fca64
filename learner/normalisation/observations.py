"""Decides which of a network's inputs are standardised, and keeps their statistics up to date."""

import numpy as np

from ...core.arrays import Doubles, Ints, Observations
from ...policy.network import Network
from ...policy.spaces import Space, quantity_flags
from ...policy.spaces.images import channel_of_each
from .statistics import Statistics


class Normaliser:
    """Applies `Statistics` to one network's observations.

    Pixels that their bounds scale have no statistics. Other images have them by channel or by
    pixel.
    """

    def __init__(self, network: Network, space: Space, wanted: bool, recency: float) -> None:
        self._recency = recency
        module, self._pieces = network.module, network.pieces
        self._chosen = quantity_flags(space) & (wanted and not (module and module.pixel_scale))
        self._pools: Ints | None = None
        if module and module.pooled:
            self._pools = channel_of_each(module.shape)
        elif self._pieces:
            pools = np.arange(network.inputs)
            for piece in self._pieces:
                self._chosen[piece.columns] &= not piece.pixel_scale
                if piece.is_image and piece.dtype == "uint8":
                    pools[piece.columns] = piece.start + channel_of_each(piece.shape)
            self._pools = np.unique(pools, return_inverse=True)[1]
        self.active = bool(self._chosen.any())

    def including(self, seen: Statistics, rows: Observations) -> Statistics:
        """The statistics `seen`, updated with these observations."""
        if not self._pieces:
            return seen.including(rows, self._chosen, self._recency)
        table = seen.table.copy()
        for piece in self._pieces:
            if (chosen := self._chosen[piece.columns]).any():
                own, values = Statistics(table[:, piece.columns]), piece.of(rows).copy()
                table[:, piece.columns] = own.including(values, chosen, self._recency).table
        return Statistics(table)

    def scaling(self, seen: Statistics, least_epsilon: float) -> Doubles:
        """The mean, 1 / std and clip of each input, as a version's weights hold them."""
        return seen.scaling(self._chosen, least_epsilon, self._pools)
