"""Spectral normalisation as a function of the weights alone.

PyTorch follows a weight's largest singular value only in `train` mode, by a step at each call. Here
every copy of a model works it out when it gets new weights, so all agree on the policy.
"""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import nn
from torch.nn.utils.parametrizations import _SpectralNorm
from torch.nn.utils.parametrize import ParametrizationList
from torch.nn.utils.spectral_norm import SpectralNorm

# Steps of the power method, from a random start. For a random matrix that is within a few percent.
_ITERATIONS = 32


class SingularVectors(NamedTuple):
    """The two buffers in which PyTorch keeps a normalised weight's singular vectors."""

    left: torch.Tensor
    right: torch.Tensor
    iterate: Callable[[], object]

    def clear(self) -> None:
        """Set the vectors to zero, which tells `follow_weight` to compute them."""
        self.left.zero_()
        self.right.zero_()

    def follow_weight(self) -> None:
        """Compute cleared vectors from the weight, in new memory: the old may be shared."""
        if self.left.any():
            return
        generator = torch.Generator().manual_seed(0)
        for vector in (self.left, self.right):
            vector.data = torch.randn(len(vector), generator=generator, device="cpu").to(vector)
        with torch.no_grad():
            self.iterate()


def singular_vectors(tower: nn.Module) -> Iterator[SingularVectors]:
    """Find a tower's singular vectors, in both of PyTorch's forms: hook and parametrisation."""
    for layer in tower.modules():
        for hook in layer._forward_pre_hooks.values():
            if isinstance(hook, SpectralNorm):
                hook.n_power_iterations = _ITERATIONS
                left, right = getattr(layer, f"{hook.name}_u"), getattr(layer, f"{hook.name}_v")
                iterate = functools.partial(hook.compute_weight, layer, do_power_iteration=True)
                yield SingularVectors(left, right, iterate)
        if isinstance(layer, ParametrizationList):
            for step in layer:
                if isinstance(step, _SpectralNorm) and hasattr(step, "_u"):  # a bias has none
                    step.n_power_iterations = _ITERATIONS
                    yield SingularVectors(
                        step._u, step._v, functools.partial(_iterate, layer, step)
                    )


def _iterate(steps: ParametrizationList, step: nn.Module) -> None:
    """Run a parametrisation's power method, which PyTorch does only in `train` mode."""
    step.train()
    steps()
    step.eval()
