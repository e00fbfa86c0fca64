"""Does shards in Python, which any backend allows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ....core.arrays import Floats, Ints
from ....kernels.randomness import Stream
from ....policy.backends.base import Backend
from ....policy.weights import Weights
from ....replay.columns import Steps
from ..program import BACKWARD, ON_FINAL_OBS, THEN, Passes


class Inputs(NamedTuple):
    """What an update starts from."""

    steps: Steps
    weights: Weights
    moments: Floats  # Adam's
    stream: Stream


class Runner:
    """Calls a backend's `run`, with a backend for each thread."""

    kernel: Any = None  # kernel((passes, buffers), shard, thread), in place of `run`
    reorder: Any = None  # shuffles, where rows cannot be parted
    firsts: Ints = np.zeros(0, np.int64)

    def __init__(self, first: Backend, new_backend: Callable[[], Backend]) -> None:
        self._backends, self._new_backend = [first], new_backend

    def prepare(self, inputs: Inputs, threads: int) -> Any:
        """Get ready for an update. Returns the buffers of `kernel`."""
        self._weights = inputs.weights
        while len(self._backends) < threads:
            self._backends.append(self._new_backend())

    def loss_examples(self) -> tuple[Any, ...]:
        """Like what it gives a stage's kernel after the context and the rows."""
        return (np.zeros((0, 0), np.float32),) * 3

    def run(self, passes: Passes, shard: int, thread: int) -> None:
        """Do one shard."""
        flags, steps, grad = passes.flags.tolist(), passes.context.steps, passes.grads[shard]
        std_grad = grad[passes.size - len(passes.context.log_std) : passes.size]
        context = passes.context._replace(std_grad=std_grad, sums=passes.sums[shard])
        obs = steps.final_obs if flags[ON_FINAL_OBS] else steps.obs
        rows = passes.order[passes.bounds[shard] : passes.bounds[shard + 1]]
        self._backends[thread].bind(self._weights.params, self._weights.scaling)
        work = obs, rows, flags[THEN], context, grad[: passes.size * flags[BACKWARD]]
        self._run(self._backends[thread], flags[ON_FINAL_OBS], *work)

    def _run(self, backend: Any, final: int, *work: Any) -> None:
        backend.run(*work)
