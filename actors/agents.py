"""Chooses the actions of a rollout."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Floats, Ints
from ..kernels.intrinsics import call, part
from ..kernels.jit import address_for, bound, kernel
from ..kernels.randomness import Stream
from ..policy import squashed
from ..policy.backends import backend_for
from ..policy.backends.mlp import TILE, CompiledBackend, Mlp
from ..policy.backends.recurrent import RecurrentBackend
from ..policy.distributions import forbid, log_prob, log_softmax, new_scratch, sample
from ..policy.network import Network
from ..policy.spaces import ActionLayout, to_commands
from ..policy.weights import Weights
from ..replay.columns import Steps
from .recurrence import stepper
from .rollout import STEPS_SO_FAR, Lanes, Rollout, RolloutBuffer, open_rows


class Sampler(NamedTuple):
    """All that it takes to draw actions from a network's outputs."""

    layout: ActionLayout
    log_std: Floats
    stream: Stream
    draw: int = 0  # the address of the distribution's kernel


class Agent:
    """Acts with the weights that it was last given, into one rollout."""

    def __init__(self, network: Network, sampler: Sampler, buffer: RolloutBuffer) -> None:
        self._steps, rollout, lanes = buffer.steps, buffer.rollout, buffer.lanes
        self._backend = backend = backend_for(network, policy_only=True)
        examples = new_scratch(0), new_scratch(0), sampler, rollout.steps, rollout.rows
        draw = address_for(_draw_squashed if network.squashed else _draw, *examples)
        self.sampler, self.rollout, self.lanes = sampler._replace(draw=draw), rollout, lanes
        self._params = np.zeros(network.size, np.float32)
        self._scaling = np.zeros((3, network.inputs))
        backend.bind(self._params, self._scaling)
        self.states = np.zeros((len(lanes.live), network.recurrent), np.float32)
        # A compiled network needs no return to Python between its outputs and the draw.
        self.compiled: Any = None
        if isinstance(backend, CompiledBackend):
            self.compiled = backend.for_kernels(lanes.obs)
        elif isinstance(backend, RecurrentBackend) and not network.module:
            self.compiled = stepper(backend, buffer, self.states)

    def receive(self, weights: Weights) -> None:
        """Act with this version from now on."""
        log_std = self.sampler.log_std
        log_std[:] = weights.params[len(weights.params) - len(log_std) :]
        self._params[:], self._scaling[:] = weights.params, weights.scaling

    def for_kernels(self) -> tuple[Mlp, Sampler, Rollout, Lanes]:
        """The first arguments of the kernel `act`."""
        assert self.compiled
        return self.compiled, self.sampler, self.rollout, self.lanes

    @functools.cached_property
    def act(self) -> Callable[[int], None]:
        """A function that records the observations of `n` live lanes, and chooses their actions."""
        if self.compiled:
            return bound(act, *self.for_kernels())
        return self._act_through_backend

    def _act_through_backend(self, n: int) -> None:
        rollout, live = self.rollout, self.lanes.live[:n]
        states, rows = self.states[live], live * rollout.stride + rollout.lengths[live]
        states[rollout.running[live, STEPS_SO_FAR] == 0] = 0
        self._steps.states[rows] = states
        heads = self._backend.advance(self.lanes.obs[live], states) if n else np.zeros((0, 0), "f")
        self.states[live] = self._steps.final_states[rows] = states
        _act_on(heads, new_scratch(n), self.sampler, rollout, self.lanes)


@kernel
def act(mlp: Mlp, sampler: Sampler, rollout: Rollout, lanes: Lanes, n: int) -> None:
    """Record the observations of `n` live lanes, and choose their actions."""
    open_rows(rollout, lanes, n)
    heads = part(mlp.tile, mlp.first_head, len(mlp.tile) - mlp.first_head)
    for start in range(0, n, TILE):
        rows = part(rollout.rows, start, min(n - start, TILE))
        call(mlp.forward, (mlp, rollout.steps.obs, rows))
        call(sampler.draw, (heads, mlp.scratch, sampler, rollout.steps, rows))
    to_commands(sampler.layout, rollout.steps.actions, part(rollout.rows, 0, n), lanes.commands)


@kernel
def _act_on(
    heads: Floats, scratch: Floats, sampler: Sampler, rollout: Rollout, lanes: Lanes
) -> None:
    rows = part(rollout.rows, 0, heads.shape[1])
    open_rows(rollout, lanes, len(rows))
    call(sampler.draw, (heads, scratch, sampler, rollout.steps, rows))
    to_commands(sampler.layout, rollout.steps.actions, rows, lanes.commands)


@kernel
def _draw(heads: Floats, scratch: Floats, sampler: Sampler, steps: Steps, rows: Ints) -> None:
    groups, log_std = sampler.layout.groups, sampler.log_std
    forbid(heads, steps.masks, rows)
    log_softmax(groups, heads, len(rows), scratch)
    sample(groups, log_std, heads, sampler.stream, steps.actions, rows, scratch)
    log_prob(groups, log_std, heads, steps.actions, rows, steps.log_probs)


@kernel
def _draw_squashed(heads: Floats, _: Floats, sampler: Sampler, steps: Steps, rows: Ints) -> None:
    """It leaves `log_probs` at 0, since twin critics need no importance weights."""
    squashed.sample(heads, sampler.stream, steps.actions, rows)
