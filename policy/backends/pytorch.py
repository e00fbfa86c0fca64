"""A network in PyTorch. It supplies forward and backward; its parameters are the flat vector."""

import contextlib
import logging
import math
import sys
import threading
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
import torch

from ...core.arrays import Floats, Ints, Observations
from ...core.errors import InputError
from ...core.imports import need
from ...kernels.intrinsics import call
from ...kernels.jit import kernel
from ...kernels.threads import shared
from ..distributions import new_scratch
from ..model_classes import CNNS, model_class
from ..network import Module, Network
from .base import Backend
from .torch_models import Cnn, mlp

if TYPE_CHECKING:
    from .onnx_graph import Graph

_CONTRACT = (
    "A model is a torch.nn.Module class that is made as Class(shape, outputs), and maps a float "
    "tensor [batch, *shape] to [batch, outputs]."
)
_seeding = threading.Lock()
# Each thread has its own setting, but a run that overlaps another would read that one's 1.
_their_threads = shared(lambda: contextlib.nullcontext(torch.get_num_threads()))
# The activations of one forward pass, in numbers.
_PIECE = {"cpu": 8_000_000, "cuda": 256_000_000}
# As the compiled MLP's figure, but each call of PyTorch costs more.
_SHARD_WORK, _LEAST_SHARD = 32_000_000, 64


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Leaves the program's own random stream where it was."""
    with _seeding, torch.random.fork_rng(devices=[]), torch.device("cpu"):
        torch.default_generator.manual_seed(seed)
        yield


def _tower(net: Network, outputs: int) -> torch.nn.Module:
    """In `eval` mode throughout: the learner must see the policy that acted, with no dropout."""
    module = net.module
    if module is None:
        tower = mlp(net.inputs, net.hidden, net.activation, outputs)
    elif module.name in CNNS:
        tower = Cnn(module.name, module.shape, outputs)
    else:
        model = model_class(module.name)
        if not issubclass(model, torch.nn.Module):
            raise InputError(f"{module.name} is not a model. {_CONTRACT}")
        tower = model(module.shape, outputs).float().eval()
        tower(torch.zeros(2, *module.shape))  # lazy layers take their sizes now
    return tower.float().eval()


def _tensors(towers: list[torch.nn.Module]) -> list[torch.Tensor]:
    """All that is stored: parameters, and buffers such as a random projection, but no masks."""
    found = (tensor for tower in towers for tensor in (*tower.parameters(), *tower.buffers()))
    return [tensor for tensor in found if tensor.is_floating_point() and tensor.isfinite().all()]


def _repeats(net: Network, tower: torch.nn.Module) -> bool:
    """Whether another copy, given all that is stored, computes the same."""
    assert net.module
    with _seeded(0):
        twin = _tower(net, net.towers[0])
        for mine, theirs in zip(_tensors([tower]), _tensors([twin]), strict=True):
            theirs.data = mine.data
        x = torch.rand(3, *net.module.shape)
        return bool(torch.allclose(tower(x), twin(x), atol=1e-6, equal_nan=True))


def measure(net: Network) -> Module:
    """Build the network's model and try it. Returns its description with the sizes filled in."""
    assert net.module
    module, sizes = net.module, []
    try:
        with _seeded(0):
            towers = [_tower(net, outputs) for outputs in net.towers]
        repeats = _repeats(net, towers[0])
        layers = [layer for tower in towers for layer in tower.modules()]
        for layer in layers:
            layer.register_forward_hook(lambda _, __, out: sizes.append(_numbers(out) // 3))
        shapes = [tuple(tower(torch.zeros(3, *module.shape)).shape) for tower in towers]
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"The model {module.name} failed: {error!r}. {_CONTRACT}") from error
    if shapes != [(3, outputs) for outputs in net.towers]:
        raise InputError(
            f"The model {module.name} gave the shape {shapes[0]} for a batch of 3, where "
            f"{(3, net.towers[0])} was expected. {_CONTRACT}"
        )
    if any(isinstance(layer, torch.nn.modules.batchnorm._BatchNorm) for layer in layers):
        raise InputError(
            f"The model {module.name} has batch normalisation, under which actors and the learner "
            "would see different policies. Use GroupNorm or LayerNorm."
        )
    if not repeats:
        raise InputError(
            f"Two copies of the model {module.name} gave different outputs with the same weights. "
            "Draw its random parts once, with torch, when it is made."
        )
    tensors = _tensors(towers)
    if not any(tensor.requires_grad for tensor in tensors):
        raise InputError(f"The model {module.name} has no parameters to train.")
    return msgspec.structs.replace(
        module, tensors=tuple(tuple(tensor.shape) for tensor in tensors), units=sum(sizes)
    )


def _numbers(output: Any) -> int:
    return output.numel() if isinstance(output, torch.Tensor) else 0


def choose_device(device: str, precision: str) -> str:
    """`cpu` or `cuda`. Refuses a GPU that is not there."""
    if device != "cpu" and torch.cuda.is_available():
        if precision == "bfloat16" and not torch.cuda.is_bf16_supported(including_emulation=False):
            raise InputError("This GPU cannot compute in bfloat16. Use --precision float32.")
        return "cuda"
    if device == "cuda":
        cause = "finds none" if torch.version.cuda else "was built without CUDA"
        raise InputError(
            f"--device cuda needs a GPU, but PyTorch {torch.__version__} {cause}. "
            "Use --device cpu, or auto to take a GPU only where there is one."
        )
    return "cpu"


class TorchBackend(Backend):
    """On the CPU, it computes on the flat vector in place."""

    def __init__(self, net: Network, policy_only: bool, device: str, precision: str) -> None:
        super().__init__(net)
        device = choose_device(device, precision)
        self._piece = max(_PIECE[device] // net.units, 1)
        # A convolution uses each weight many times, so activations count too.
        rows = max(_SHARD_WORK // (net.size + 16 * net.units), _LEAST_SHARD)
        self.shard_rows = rows if device == "cpu" else sys.maxsize
        with _seeded(0):
            towers = [_tower(net, outputs) for outputs in net.towers[: 1 if policy_only else 2]]
        self._towers = [tower.to(device) for tower in towers]
        self._tensors, self._module = _tensors(self._towers), net.module
        self._device, self._halved = device, precision == "bfloat16"
        shapes = [tuple(tensor.shape) for tensor in self._tensors]
        if shapes != net.shapes()[: len(shapes) if policy_only else None]:
            assert net.module
            raise InputError(f"The model {net.module.name} has changed since it was trained.")
        self._sizes = [math.prod(shape) for shape in shapes]

    def initial_params(self, rng: np.random.Generator, head_scale: float = 0.01) -> Floats:
        """The model's own first guess."""
        net = self._network
        with _seeded(int(rng.integers(2**32))):
            towers = [_tower(net, outputs) for outputs in net.towers]
            for tower, heads in zip(towers, (net.heads, 0), strict=False):
                if isinstance(tower, Cnn):
                    tower.initialise(heads, head_scale)
        return np.concatenate([tensor.detach().numpy().ravel() for tensor in _tensors(towers)])

    def bind(self, params: Floats, scaling: Floats) -> None:
        for tensor, piece in zip(self._tensors, self._views(params, self._device), strict=True):
            tensor.data = piece
        self._scaling = torch.from_numpy(scaling).to(self._device)

    def outputs(self, obs: Observations) -> Floats:
        with torch.no_grad():
            starts = range(0, len(obs), self._piece)
            return _transposed(torch.cat([self._forward(obs[s : s + self._piece]) for s in starts]))

    def run(self, obs: Observations, rows: Ints, then: int, context: Any, grad: Floats) -> None:
        grad.fill(0)
        for stop in range(len(rows), 0, -self._piece):
            some = rows[max(stop - self._piece, 0) : stop]
            with torch.set_grad_enabled(len(grad) > 0):
                traced = self._forward(obs[some])
            outputs = _transposed(traced)
            deltas = np.zeros_like(outputs)
            _call(then, context, some, outputs, deltas, new_scratch(len(some)))
            if len(grad):
                self._backward(traced, deltas, grad)

    def export(self, graph: "Graph", inputs: str) -> str:
        """PyTorch's own export of each tower, spliced in."""
        from .onnx_graph import OPSET

        need("onnxscript", "Export")
        assert self._module
        example = (torch.zeros(2, *self._module.shape),)
        options = {"opset_version": OPSET, "dynamic_shapes": ({0: "batch"},), "verbose": False}
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it would miss torchvision aloud
        try:
            with warnings.catch_warnings(action="ignore"):
                towers = [
                    torch.onnx.export(tower, example, dynamo=True, **options).model_proto
                    for tower in self._towers
                ]
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).splitlines()[0]
            raise InputError(f"PyTorch cannot export {self._module.name}: {cause}") from error
        outputs = (graph.splice(tower, inputs, self._module.shape) for tower in towers)
        return graph("Concat", *outputs, axis=1)

    @contextlib.contextmanager
    def one_thread(self) -> Iterator[None]:
        with _their_threads() as theirs:
            torch.set_num_threads(1)
            try:
                yield
            finally:
                torch.set_num_threads(theirs)

    def _backward(self, outputs: torch.Tensor, deltas: Floats, grad: Floats) -> None:
        pairs = zip(self._tensors, self._views(grad, "cpu"), strict=True)
        trained, totals = zip(*(pair for pair in pairs if pair[0].requires_grad), strict=True)
        slopes = torch.from_numpy(deltas).T.contiguous().to(self._device)
        found = torch.autograd.grad(outputs, trained, slopes, allow_unused=True)
        for total, part in zip(totals, found, strict=True):
            if part is not None:
                total += part.cpu()

    def _views(self, flat: Floats, device: str) -> list[torch.Tensor]:
        pieces = torch.from_numpy(flat[: sum(self._sizes)]).to(device).split(self._sizes)
        return [piece.view(t.shape) for piece, t in zip(pieces, self._tensors, strict=True)]

    def _forward(self, obs: Observations) -> torch.Tensor:
        # Images reach the device as bytes.
        x = torch.from_numpy(obs).to(self._device).to(torch.float32, copy=True)
        module = self._module
        if module and module.pixel_scale:
            x *= module.pixel_scale
        else:
            mean, scale, clip = self._scaling
            x = ((x - mean) * scale).clamp(-clip, clip)
        x = x.view(-1, *module.shape) if module else x
        with torch.autocast(self._device, torch.bfloat16, enabled=self._halved):
            return torch.cat([tower(x) for tower in self._towers], 1).float()


def _transposed(outputs: torch.Tensor) -> Floats:
    return np.array(outputs.detach().cpu().numpy().T, order="C")


@kernel
def _call(
    address: int, context: Any, rows: Ints, outputs: Floats, deltas: Floats, scratch: Floats
) -> None:
    call(address, (context, rows, outputs, deltas, scratch))
