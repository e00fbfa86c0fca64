"""A recurrent network inside a compiled rollout, where it stands in for the MLP."""

from typing import NamedTuple

import numpy as np

from ..core.arrays import Floats, Ints, Observations
from ..kernels.intrinsics import call, move
from ..kernels.jit import address_for, kernel
from ..policy.backends import gru
from ..policy.backends.mlp import CompiledBackend, Mlp
from ..policy.backends.recurrent import RecurrentBackend
from .rollout import STEPS_SO_FAR, Rollout


class Stepper(NamedTuple):
    """Its first four fields are those that `act` reads of an `Mlp`."""

    tile: Floats
    first_head: int
    scratch: Floats
    forward: int
    encoder: Mlp
    gru: gru.Gru
    decoder: Mlp
    sums: Floats  # one step's gates and products
    states: Floats  # [lane, unit]
    rollout: Rollout


def stepper(backend: RecurrentBackend, rollout: Rollout, states: Floats) -> Stepper:
    """It moves `states` on, and records them in the rollout."""
    assert isinstance(backend.encoder, CompiledBackend)
    obs, sums = rollout.steps.obs, np.zeros((2, 3 * states.shape[1]), np.float32)
    encoder, decoder = backend.encoder.for_kernels(obs), backend.decoder.for_kernels(states)
    shown = decoder.tile, decoder.first_head, decoder.scratch
    net = Stepper(*shown, 0, encoder, backend.gru, decoder, sums, states, rollout)
    return net._replace(forward=address_for(_forward, net, obs, rollout.rows))


@kernel
def _forward(net: Stepper, obs: Observations, rows: Ints) -> None:
    encoder, steps, gates = net.encoder, net.rollout.steps, net.sums[0]
    call(encoder.forward, (encoder, obs, rows))
    for i in range(len(rows)):
        lane = rows[i] // net.rollout.stride
        before, after = steps.states[rows[i]], steps.final_states[rows[i]]
        # An episode's end clears the state, and the end of an unroll does not.
        going = net.rollout.running[lane, STEPS_SO_FAR] > 0
        for j in range(len(before)):
            before[j] = net.states[lane, j] if going else np.float32(0)
        for j in range(len(gates)):
            gates[j] = encoder.tile[encoder.first_head + j, i]
        gru.step(net.gru, gates, net.sums[1], before, after)
        move(net.states[lane], after)
    call(net.decoder.forward, (net.decoder, steps.final_states, rows))
