"""Chooses the actions of a rollout."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...core.arrays import Floats
from ...kernels.intrinsics import call, part
from ...kernels.jit import address_for, bound, kernel
from ...policy.heads.distributions import new_scratch, to_commands
from ...policy.heads.stochastic import ActionSampler, Draw
from ...policy.model import Model
from ...policy.network import Network
from ...policy.parts.gru import GruBackend
from ...policy.parts.mlp import MlpBackend
from ...policy.parts.mlp_kernels import TILE, CompiledMlp
from ...policy.weights import PolicyWeights
from .lanes import Lanes
from .recurrence import stepper
from .rollout import STEPS_SO_FAR, Rollout, RolloutBuffer, open_rows, record


class Agent:
    """Chooses actions with the weights that it was last given, and records them in a rollout."""

    def __init__(
        self, network: Network, explore: Draw, sampler: ActionSampler, buffer: RolloutBuffer
    ) -> None:
        self.buffer, self._steps = buffer, buffer.steps
        rollout, lanes = buffer.rollout, buffer.lanes
        sampler = sampler._replace(exploring=rollout.exploring, stride=rollout.stride)
        examples = new_scratch(0), new_scratch(0), sampler, rollout.steps, rollout.rows
        self.sampler = sampler._replace(draw=address_for(explore, *examples))
        self.rollout, self.lanes, self._model = rollout, lanes, Model(network)
        self._params = np.zeros(network.spans()["policy"].stop, np.float32)
        self._scaling, self.version = np.zeros((3, network.inputs)), -1
        self._model.bind(self._params, self._scaling)
        self.states = np.zeros((len(lanes.live), network.state_size), np.float32)
        # A compiled network needs no return to Python between its outputs and the draw.
        self.compiled: Any = None
        match self._model.parts:
            case [MlpBackend() as mlp]:
                self.compiled = mlp.for_kernels(lanes.obs)
            case [MlpBackend() as first, GruBackend() as gru, MlpBackend() as last]:
                self.compiled = stepper(first, gru, last, buffer, self.states)

    def receive(self, weights: PolicyWeights) -> None:
        """Act with this version from now on."""
        params, log_std = weights.params, self.sampler.log_std
        self.version = weights.version
        log_std[:] = params[len(params) - len(log_std) :]
        self._params[:], self._scaling[:] = params[: len(self._params)], weights.scaling

    @property
    def lane_states(self) -> tuple[Any, ...]:
        """The arrays in which the agent keeps each episode's state, with a row for each lane."""
        return self.rollout.running, self.rollout.exploring, self.states

    def take_over(self, lane_states: Sequence[Any]) -> None:
        """Continue another agent's episodes, from its `lane_states`, in the first lanes."""
        for own, given in zip(self.lane_states, lane_states, strict=True):
            own[: len(given)] = given[: len(own)]

    def for_kernels(self) -> tuple[CompiledMlp, ActionSampler, Rollout, Lanes]:
        """The first arguments of the kernel `act`."""
        assert self.compiled
        return self.compiled, self.sampler, self.rollout, self.lanes

    @functools.cached_property
    def act(self) -> Callable[[int], None]:
        """A function that records the observations of `n` live lanes, and chooses their actions."""
        if self.compiled:
            return bound(act, *self.for_kernels())
        return self._act_from_python

    @functools.cached_property
    def record(self) -> Callable[[int], int]:
        """A function that records the step of `n` live lanes, and returns how many are live now."""
        return bound(record, self.rollout, self.lanes)

    def _act_from_python(self, n: int) -> None:
        """Do what the kernel `act` does, for a network that no kernel can run whole."""
        rollout, live = self.rollout, self.lanes.live[:n]
        states, rows = self.states[live], live * rollout.stride + rollout.lengths[live]
        states[rollout.running[live, STEPS_SO_FAR] == 0] = 0
        self._steps.states[rows] = states
        heads = self._model.outputs(self.lanes.obs[live], states) if n else np.zeros((0, 0), "f")
        self.states[live] = self._steps.final_states[rows] = states
        _act_on(heads, new_scratch(n), self.sampler, rollout, self.lanes)


@kernel
def act(mlp: CompiledMlp, sampler: ActionSampler, rollout: Rollout, lanes: Lanes, n: int) -> None:
    """Record the observations of `n` live lanes, and choose their actions."""
    open_rows(rollout, lanes, n)
    heads = part(mlp.tile, mlp.first_output, len(mlp.tile) - mlp.first_output)
    for start in range(0, n, TILE):
        rows = part(rollout.rows, start, min(n - start, TILE))
        call(mlp.forward, (mlp, rollout.steps.obs, rows))
        call(sampler.draw, (heads, mlp.scratch, sampler, rollout.steps, rows))
    to_commands(sampler.layout, rollout.steps.actions, part(rollout.rows, 0, n), lanes.commands)


@kernel
def _act_on(
    heads: Floats, scratch: Floats, sampler: ActionSampler, rollout: Rollout, lanes: Lanes
) -> None:
    """Open a row for each live lane, and draw its action from these outputs of the network."""
    rows = part(rollout.rows, 0, heads.shape[1])
    open_rows(rollout, lanes, len(rows))
    call(sampler.draw, (heads, scratch, sampler, rollout.steps, rows))
    to_commands(sampler.layout, rollout.steps.actions, rows, lanes.commands)
