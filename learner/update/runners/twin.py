"""Does shards of an actor with twin critics. Its loss runs the networks itself, tile by tile."""

from typing import Any, NamedTuple

import numpy as np

from ....core.arrays import Floats, Observations, aligned
from ....kernels.intrinsics import call, part
from ....kernels.jit import address_for, kernel
from ....policy.backends.mlp import TILE, Mlp, backward, input_gradient
from ....replay.columns import CUT
from ..program import THEN, Passes, shard_context, shard_work
from .base import Inputs, Runner
from .mlp import Mlps, own_mlp


class Shared(NamedTuple):
    """What all threads read during an update."""

    next_obs: Observations  # of each row
    no_obs: Observations  # with which `forward` takes the inputs as they lie in the tile
    noise: Floats  # standard normal: [for the next or for this observation, part, row]
    zeros: Floats
    log_temperature: Floats  # one number
    backward: int  # the addresses of kernels
    input_gradient: int


class Twins(NamedTuple):
    """One thread's networks. Each target has the tiles of its critic."""

    actor: Mlp
    critics: tuple[Mlp, Mlp]
    targets: tuple[Mlp, Mlp]
    shared: Shared


@kernel
def _twin_shard(
    given: tuple[Passes, tuple[tuple[Mlps, ...], Shared]], shard: int, thread: int
) -> None:
    passes, (mlps, shared) = given
    critics = own_mlp(mlps[1], thread), own_mlp(mlps[2], thread)
    targets = own_mlp(mlps[3], thread), own_mlp(mlps[4], thread)
    nets = Twins(own_mlp(mlps[0], thread), critics, targets, shared)
    _, rows, grad = shard_work(passes, shard)
    for i in range(len(grad)):
        grad[i] = 0
    tiles = -(-len(rows) // TILE)
    for tile in range(tiles):
        start, stop = len(rows) * tile // tiles, len(rows) * (tile + 1) // tiles
        some = part(rows, start, stop - start)
        call(passes.flags[THEN], (shard_context(passes, shard), some, nets, grad))


class TwinRunner(Runner):
    """For rows that are stretches of one step. It gives a loss `Twins` and the gradient."""

    kernel = _twin_shard
    _mlps: tuple[Any, ...] = (None,) * 3
    _code = (0, 0)

    def prepare(self, inputs: Inputs, threads: int) -> tuple[tuple[Mlps, ...], Shared]:
        backend: Any = self._backends[0]
        steps, params = inputs.steps, inputs.weights.params
        backend.bind(params, inputs.weights.scaling)
        own = [each.for_kernels(steps.obs) for each in (backend.actor, *backend.critics)]
        self._mlps = tuple(
            Mlps.of(*pair) for pair in zip(own, [threads] * 3, self._mlps, strict=True)
        )
        slow = zip(self._mlps[1:], backend.parts(inputs.moments[2])[1:3], strict=True)
        targets = (mlps._replace(mlp=mlps.mlp._replace(params=average)) for mlps, average in slow)

        next_obs, parts = np.zeros_like(steps.obs), steps.actions.shape[1]
        next_obs[steps.ends == CUT] = steps.final_obs
        rng = np.random.default_rng(inputs.stream)
        noise = rng.standard_normal((2, parts, len(steps)), np.float32)
        zeros = aligned(parts, own[0].tile.shape[1])
        if not all(self._code):
            self._code = (
                address_for(backward, own[0], 0, params),
                address_for(input_gradient, own[0], 0, 0, zeros),
            )
        shared = Shared(next_obs, steps.obs[:0, :0].copy(), noise, zeros, params[-1:], *self._code)
        self._example = Twins(own[0], (own[1], own[2]), (own[1], own[2]), shared), params
        return (*self._mlps, *targets), shared

    def loss_examples(self) -> tuple[Any, ...]:
        return self._example
