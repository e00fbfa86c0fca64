"""Builds a network's PyTorch modules, alike in every process whatever its program has set."""

import contextlib
import threading
from collections.abc import Iterator

import torch
from torch import nn

from ....core.errors import InputError
from ....kernels.threads import shared
from ..mlp import Mlp
from ..model_classes import CNNS, model_class
from ..module import Module
from .models import ByKey, Cnn, Joined, mlp

CONTRACT = (
    "A model is a torch.nn.Module class that is made as Class(shape, outputs), and maps a float "
    "tensor [batch, *shape] to [batch, outputs]. Where a Dict or a Tuple holds images, the shape "
    "and the input are dicts, unless you give --images."
)
_seeding = threading.Lock()


@shared
@contextlib.contextmanager
def _float32() -> Iterator[None]:
    """Make float32 the default dtype for a while. PyTorch has one default for all threads."""
    theirs = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        yield
    finally:
        if theirs != torch.float32:
            torch.set_default_dtype(theirs)


@contextlib.contextmanager
def standard_defaults(device: str) -> Iterator[None]:
    """A context in which new tensors are float32, on this device, and fit for a backward pass."""
    with _float32(), contextlib.ExitStack() as stack:
        if torch.is_inference_mode_enabled():
            stack.enter_context(torch.inference_mode(False))
        # A default device is a function mode, and any such mode slows every operation.
        if device != "cpu" or torch.overrides.has_torch_function((None,)):
            stack.enter_context(torch.device(device))
        yield


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """A context with a seeded random stream on the CPU. The program's own stream is restored."""
    with _seeding, standard_defaults("cpu"), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


class UsersTower(nn.Module):
    """Wraps a user's model, so that it is deterministic and takes a batch of any size."""

    def __init__(self, model: nn.Module, shape: tuple[int, ...], outputs: int) -> None:
        super().__init__()
        # A model freezes a layer either when it is made or in its own `train`.
        self.frozen = {layer for layer in model.modules() if not layer.training}
        model.train()
        self.frozen |= {layer for layer in model.modules() if not layer.training}
        self.model, self._outputs = model.cpu().float(), outputs
        # The learner must see the policy that acted, with no dropout.
        self.eval()
        model.eval()  # which it may have overridden
        for layer in model.modules():
            if isinstance(layer, nn.RNNBase):  # cuDNN has no backward pass in `eval` mode
                layer.dropout = 0.0
                layer.train()
        output = model(torch.zeros(2, *shape))  # lazy layers take their sizes now
        if not isinstance(output, torch.Tensor):
            raise TypeError(f"it returned a {type(output).__name__}")
        self._spare_row = not self._takes_one_row(shape)

    def forward(self, obs: torch.Tensor) -> torch.Tensor:
        # Either way a copy: the model may work in place, and a critic reads the same input.
        outputs = self.model(torch.cat([obs, obs[:1]]) if self._spare_row else obs.clone())
        if self._outputs == 1 and outputs.ndim == 1:  # a squeezed value
            outputs = outputs.unsqueeze(1)
        return outputs[:-1] if self._spare_row else outputs

    def _takes_one_row(self, shape: tuple[int, ...]) -> bool:
        """Whether the model keeps the axis of a batch of one, which a bare `squeeze()` drops."""
        try:
            return bool(self.model(torch.zeros(1, *shape)).shape == (1, self._outputs))
        except Exception:
            return False


def new_tower(module: Module | Mlp, outputs: int) -> nn.Module:
    """Build one tower of a part, with this many outputs. Call it within `seeded`."""
    if isinstance(module, Mlp):
        return mlp(module.inputs, module.hidden, outputs).eval()
    if module.name in CNNS and module.pieces:
        return ByKey(Joined(module.name, module.pieces, outputs), module.pieces).eval()
    if module.name in CNNS:
        return Cnn(module.name, module.shape, outputs).eval()
    model = model_class(module.name)
    if not issubclass(model, nn.Module):
        raise InputError(f"{module.name} is not a model. {CONTRACT}")
    if module.pieces:
        shapes = {piece.key: piece.shape for piece in module.pieces}
        return UsersTower(ByKey(model(shapes, outputs), module.pieces), module.shape, outputs)
    return UsersTower(model(module.shape, outputs), module.shape, outputs)


def stored_tensors(towers: list[nn.Module]) -> list[torch.Tensor]:
    """The tensors that a policy stores: parameters and finite float buffers, but no masks."""
    found = (tensor for tower in towers for tensor in (*tower.parameters(), *tower.buffers()))
    return [tensor for tensor in found if tensor.is_floating_point() and tensor.isfinite().all()]
