"""A stored policy applied to flattened observations."""

from typing import NamedTuple

import numpy as np

from ..core.arrays import Bytes, Doubles, Floats, Ints
from ..kernels.jit import kernel
from ..kernels.randomness import new_stream
from . import spaces
from .heads import distributions
from .heads.stochastic import ActionSampler
from .model import Model
from .spaces.stored import restore
from .stored import StoredPolicy


class _DrawColumns(NamedTuple):
    """The columns that a draw reads and writes."""

    masks: Bytes
    actions: Floats
    log_probs: Floats


class Inference(Model):
    """A stored policy's network, with the step from its outputs to actions.

    In all methods, `masks` has a row for each observation, and no columns if there is no mask.
    """

    def __init__(self, stored: StoredPolicy) -> None:
        super().__init__(stored.network)
        self.layout = spaces.action_layout(restore(stored.action_space))
        self.bind(stored.weights.params, stored.weights.scaling)
        self._log_std = stored.weights.params[stored.network.spans()["log_std"]]

    def commands(self, outputs: Floats, masks: Bytes, rng: np.random.Generator | None) -> Doubles:
        """The likeliest actions or, given `rng`, sampled ones, in the environment's units."""
        layout, head, rows = self.layout, self.network.head, np.arange(len(masks))
        shape = len(rows), len(layout.centre)
        actions, commands = np.empty(shape, np.float32), np.empty(shape)
        if rng is None:
            _likeliest(layout, head.centres(outputs), masks, actions, rows, commands)
        else:
            sampler = ActionSampler(layout, self._log_std, new_stream(rng))
            columns = _DrawColumns(masks, actions, np.empty(len(rows), np.float32))
            head.draw(outputs, distributions.new_scratch(len(rows)), sampler, columns, rows)
            distributions.to_commands(layout, actions, rows, commands)
        return commands

    def log_probs(self, outputs: Floats, masks: Bytes) -> Floats:
        """Turn the logits among the outputs into log-probabilities, in place, and return them."""
        outputs *= self.network.head.sharpness
        if masks.size:
            distributions.forbid(outputs, masks, np.arange(len(masks)))
        scratch = distributions.new_scratch(len(masks))
        distributions.log_softmax(self.layout.groups, outputs, len(masks), scratch)
        return outputs


@kernel
def _likeliest(
    layout: spaces.ActionLayout,
    heads: Floats,
    masks: Bytes,
    actions: Floats,
    rows: Ints,
    commands: Doubles,
) -> None:
    """Write each sample's likeliest legal action to `actions`, and scaled to `commands`."""
    distributions.forbid(heads, masks, rows)
    distributions.mode(layout.groups, heads, actions)
    distributions.to_commands(layout, actions, rows, commands)
