"""Does shards of the compiled MLP."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ....core.arrays import Floats, aligned
from ....kernels.jit import kernel
from ....policy.backends.mlp import Mlp, run
from ..program import THEN, Passes, shard_context, shard_work
from .base import Inputs, Runner


class Mlps(NamedTuple):
    """The compiled MLP, with buffers for each thread."""

    mlp: Mlp
    tiles: Floats  # [thread, 2, unit, sample]
    spares: Floats
    scratches: Floats

    @classmethod
    def of(cls, mlp: Mlp, threads: int, old: "Mlps | None") -> "Mlps":
        """With the old buffers, if there are enough."""
        if old and len(old.tiles) >= threads:
            return old._replace(mlp=mlp)
        shapes = (2, *mlp.tile.shape), mlp.spare.shape, mlp.scratch.shape
        return cls(mlp, *(_for_each(threads, shape) for shape in shapes))


def _for_each(threads: int, shape: tuple[int, ...], dtype: Any = np.float32) -> NDArray[Any]:
    return aligned(threads, math.prod(shape), dtype).reshape(threads, *shape)


@kernel
def own_mlp(mlps: Mlps, thread: int) -> Mlp:
    net, tile, deltas = mlps.mlp, mlps.tiles[thread, 0], mlps.tiles[thread, 1]
    spare, scratch = mlps.spares[thread], mlps.scratches[thread]
    return Mlp(
        net.layers,
        net.first_head,
        net.params,
        net.scaling,
        tile,
        deltas,
        spare,
        scratch,
        net.forward,
    )


@kernel
def _mlp_shard(given: tuple[Passes, Mlps], shard: int, thread: int) -> None:
    passes, mlps = given
    obs, rows, grad = shard_work(passes, shard)
    run(own_mlp(mlps, thread), obs, rows, passes.flags[THEN], shard_context(passes, shard), grad)


class MlpRunner(Runner):
    """For the compiled MLP."""

    kernel = _mlp_shard
    _mlps: Mlps | None = None

    def prepare(self, inputs: Inputs, threads: int) -> Mlps:
        steps, weights = inputs.steps, inputs.weights
        backend: Any = self._backends[0]
        backend.bind(weights.params, weights.scaling)
        self._mlps = Mlps.of(backend.for_kernels(steps.obs), threads, self._mlps)
        return self._mlps
