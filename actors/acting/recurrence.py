"""A recurrent network inside a compiled rollout, where it stands in for the MLP."""

from typing import Any, NamedTuple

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
    """Its first four fields are those that `act` reads of a `CompiledMlp`."""

    tile: Floats
    first_output: int
    scratch: Floats
    forward: int
    encoder: CompiledMlp
    cell: gru_cell.Cell
    decoder: CompiledMlp
    sums: Floats  # one step's gates and products
    states: Floats  # [lane, unit]
    befores: Floats  # [row, unit]
    afters: Floats
    running: Doubles
    stride: int


def stepper(
    first: MlpBackend, gru: GruBackend, last: MlpBackend, buffer: RolloutBuffer, states: Floats
) -> Stepper:
    """It moves `states` on, and records them in the rollout."""
    rollout, steps = buffer.rollout, buffer.steps
    recorded: Any = steps.states, steps.final_states, rollout.running, rollout.stride
    obs, sums = steps.obs, np.zeros((2, 3 * states.shape[1]), np.float32)
    encoder, decoder = first.for_kernels(obs), last.for_kernels(states)
    shown = decoder.tile, decoder.first_output, decoder.scratch
    net = Stepper(*shown, 0, encoder, gru.cell, decoder, sums, states, *recorded)
    return net._replace(forward=address_for(_forward, net, obs, rollout.rows))


@kernel
def _forward(net: Stepper, obs: Observations, rows: Ints) -> None:
    encoder, gates = net.encoder, net.sums[0]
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
        gru_cell.step(net.cell, gates, net.sums[1], before, after)
        move(net.states[lane], after)
    call(net.decoder.forward, (net.decoder, net.afters, rows))
