"""The learner's passes through PyTorch. Returns and losses stay in the kernels."""

import sys

import numpy as np
import torch

from ..policy.arrays import Floats, Ints, Observations
from ..policy.jit import kernel
from ..policy.network import Model, Network
from ..policy.torch_network import TorchNetwork, choose_device
from .losses import TERMS, Loss
from .returns import Batch, Trace
from .sweep import DESCEND, Answer, Sweeper, respond

# The activations of one forward pass, in numbers.
_CHUNK = {"cpu": 8_000_000, "cuda": 256_000_000}
# As the kernels' own figure, but each call of PyTorch costs more.
_SHARD_WORK, _LEAST_SHARD = 32_000_000, 64


@kernel
def _respond(
    model: Model, trace: Trace, loss: Loss, batch: Batch, rows: Ints, tasks: int, answer: Answer
) -> None:
    respond(model, trace, loss, batch, rows, tasks, answer)


class _Workspace:
    def __init__(self, net: Network, device: str, precision: str) -> None:
        self._torch = TorchNetwork(net, device=device, precision=precision)
        self._chunk = max(_CHUNK[device] // net.units, 1)
        self.grad, self.sums = np.zeros(net.size, np.float32), np.zeros(len(TERMS))

    def sweep(
        self, model: Model, trace: Trace, loss: Loss, batch: Batch, rows: Ints, tasks: int
    ) -> None:
        self._torch.bind(model.params, model.scaling)
        self.grad.fill(0)
        for stop in range(len(rows), 0, -self._chunk):
            some = rows[max(stop - self._chunk, 0) : stop]
            if tasks & DESCEND:
                outputs, backward = self._torch.traced(batch.obs[some])
            else:
                outputs = self._torch.outputs(batch.obs[some])
            deltas, scratch = np.zeros_like(outputs), np.zeros((2, len(some)), np.float32)
            answer = Answer(outputs, deltas, scratch, self.grad, self.sums)
            _respond(model, trace, loss, batch, some, tasks, answer)
            if tasks & DESCEND:
                backward(deltas, self.grad)

    def values(self, model: Model, obs: Observations, out: Floats) -> None:
        self._torch.bind(model.params, model.scaling)
        for start in range(0, len(obs), self._chunk):
            some = slice(start, start + self._chunk)
            out[some] = self._torch.outputs(obs[some])[-1]


class TorchSweeper(Sweeper):
    """On the CPU, each shard has one thread: PyTorch's own would spin while actors need cores."""

    def __init__(self, network: Network, threads: int, device: str, precision: str) -> None:
        self._device, self._precision = choose_device(device, precision), precision
        super().__init__(network, threads)
        # A convolution uses each weight many times, so activations count too.
        rows = max(_SHARD_WORK // (network.size + 16 * network.units), _LEAST_SHARD)
        self._shard_rows = rows if self._device == "cpu" else sys.maxsize
        self._their_threads = torch.get_num_threads()
        torch.set_num_threads(1)

    def close(self) -> None:
        super().close()
        torch.set_num_threads(self._their_threads)

    def _workspace(self) -> _Workspace:
        return _Workspace(self._network, self._device, self._precision)
