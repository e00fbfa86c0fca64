"""A stored policy applied to flattened observations."""

import numpy as np

from ..core.arrays import Bytes, Doubles, Floats, Ints
from ..kernels.jit import kernel
from ..kernels.randomness import new_stream
from . import distributions, spaces, squashed
from .backends import backend_for
from .spaces.stored import restore
from .stored import StoredPolicy


class Inference:
    """For one thread at a time. `masks` has a row for each observation, and may have no columns."""

    def __init__(self, stored: StoredPolicy) -> None:
        self.network, self.weights = stored.network, stored.weights
        self.layout = spaces.action_layout(restore(stored.action_space))
        backend = backend_for(self.network)
        backend.bind(self.weights.params, self.weights.scaling)
        self.outputs, self.advance = backend.outputs, backend.advance

    def commands(self, heads: Floats, masks: Bytes, rng: np.random.Generator | None) -> Doubles:
        """From `outputs`: the likeliest actions or ones drawn from `rng`, in the task's units."""
        layout, rows = self.layout, np.arange(len(masks))
        shape = len(rows), len(layout.centre)
        actions, commands = np.empty(shape, np.float32), np.empty(shape)
        if rng is None:
            _likeliest(layout, heads, masks, actions, rows, commands)
            return commands
        drawn = new_stream(rng), actions, rows
        if self.network.squashed:
            squashed.sample(heads[self.network.heads + 1 :], *drawn)
        else:
            log_std = self.weights.params[len(self.weights.params) - layout.stds :]
            heads, scratch = self.log_probs(heads, masks), distributions.new_scratch(len(rows))
            distributions.sample(layout.groups, log_std, heads, *drawn, scratch)
        spaces.to_commands(layout, actions, rows, commands)
        return commands

    def log_probs(self, heads: Floats, masks: Bytes) -> Floats:
        """`outputs`, with its logits turned into log-probabilities in place."""
        if masks.size:
            distributions.forbid(heads, masks, np.arange(len(masks)))
        scratch = distributions.new_scratch(len(masks))
        distributions.log_softmax(self.layout.groups, heads, len(masks), scratch)
        return heads


@kernel
def _likeliest(
    layout: spaces.ActionLayout,
    heads: Floats,
    masks: Bytes,
    actions: Floats,
    rows: Ints,
    commands: Doubles,
) -> None:
    distributions.forbid(heads, masks, rows)
    distributions.mode(layout.groups, heads, actions)
    spaces.to_commands(layout, actions, rows, commands)
