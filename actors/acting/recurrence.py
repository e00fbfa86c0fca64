"""A recurrent network inside a compiled rollout, where it stands in for the MLP."""

from typing import NamedTuple

import numpy as np

from ...core.arrays import Doubles, Floats, Ints, Observations
from ...kernels.intrinsics import call, move
from ...kernels.jit import address_for, kernel
from ...policy.parts import gru_cell
from ...policy.parts.gru import GruBackend
from ...policy.parts.mlp import MlpBackend
from ...policy.parts.mlp_kernels import CompiledMlp
from .rollout import STEPS_SO_FAR, RolloutBuffer


class Stepper(NamedTuple):
    """An encoder, a GRU and a decoder. `act` reads the first four fields as a `CompiledMlp`'s."""

    tile: Floats
    first_output: int
    scratch: Floats
    forward: int
    encoder: CompiledMlp
    cell: gru_cell.Cell
    decoder: CompiledMlp
    sums: Floats  # one step's gates and products
    states: Floats  # [lane, unit]
    befores: Floats  # [row, unit]: the state before each step, and after it
    afters: Floats
    running: Doubles
    stride: int


def stepper(
    first: MlpBackend, gru: GruBackend, last: MlpBackend, buffer: RolloutBuffer, states: Floats
) -> Stepper:
    """A `Stepper` that advances each lane's row of `states`, and records it in the rollout."""
    rollout, steps = buffer.rollout, buffer.steps
    encoder, decoder = first.for_kernels(obs := steps.obs), last.for_kernels(states)
    net = Stepper(
        tile=decoder.tile,
        first_output=decoder.first_output,
        scratch=decoder.scratch,
        forward=0,
        encoder=encoder,
        cell=gru.cell,
        decoder=decoder,
        sums=np.zeros((2, 3 * states.shape[1]), np.float32),
        states=states,
        befores=steps.states,
        afters=steps.final_states,
        running=rollout.running,
        stride=rollout.stride,
    )
    return net._replace(forward=address_for(_forward, net, obs, rollout.rows))


@kernel
def _forward(net: Stepper, obs: Observations, rows: Ints) -> None:
    """Run the network for one step of each of these rows of the rollout."""
    encoder, gates, products = net.encoder, net.sums[0], net.sums[1]
    call(encoder.forward, (encoder, obs, rows))
    for i in range(len(rows)):
        lane = rows[i] // net.stride
        before, after = net.befores[rows[i]], net.afters[rows[i]]
        # An episode's end clears the state, and the end of an unroll does not.
        going = net.running[lane, STEPS_SO_FAR] > 0
        for j in range(len(before)):
            before[j] = net.states[lane, j] if going else np.float32(0)
        for j in range(len(gates)):
            gates[j] = encoder.tile[encoder.first_output + j, i]
        gru_cell.step(net.cell, gates, products, before, after)
        move(net.states[lane], after)
    call(net.decoder.forward, (net.decoder, net.afters, rows))
