"""PyTorch supplies a part's forward and backward pass. Its parameters are the flat vector."""

import contextlib
import logging
import math
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
import torch

from ....core.arrays import Doubles, Floats, Ints, Observations
from ....core.errors import InputError
from ....core.imports import need
from ....kernels.intrinsics import call
from ....kernels.jit import kernel
from ....kernels.threads import shared
from ...heads.distributions import new_scratch
from ...onnx_graph import OPSET, Graph
from ..base import MEAN, Backend, Place
from ..links import Link, LinkContext, Rest, Work
from ..mlp import Mlp
from ..module import Module
from .checks import FOR_INDICES, check_model, check_scaled_inputs
from .models import ByKey, Cnn, Joined
from .spectral import singular_vectors
from .towers import CONTRACT, UsersTower, new_tower, seeded, standard_defaults, stored_tensors

# Each thread has its own setting, but a run that overlaps another would read that one's 1.
_users_threads = shared(lambda: contextlib.nullcontext(torch.get_num_threads()))
# The activations of one forward pass, in numbers.
_CHUNK_NUMBERS = {"cpu": 8_000_000, "cuda": 256_000_000}
# The fewest multiply-adds that are worth a shard. A call of PyTorch costs more than a kernel's.
_SHARD_WORK = 32_000_000


def measure(module: Module) -> Module:
    """Build the model and try it. Returns its description with the sizes filled in."""
    try:
        with seeded(0):
            towers = [new_tower(module, outputs) for outputs in module.towers]
            tensors = stored_tensors(towers)
            units = sum(_count_units(tower, module.shape) for tower in towers)
            for tower, outputs in zip(towers, module.towers, strict=True):
                if (shape := tuple(tower(torch.zeros(3, *module.shape)).shape)) != (3, outputs):
                    raise InputError(
                        f"The model {module.name} gave the shape {shape} for a batch of 3, where "
                        f"{(3, outputs)} was expected. {CONTRACT}"
                    )
            if isinstance(towers[0], UsersTower):
                check_model(module, towers[0])
    except InputError:
        raise
    except Exception as error:
        remedy = FOR_INDICES if "indices" in str(error) else CONTRACT
        raise InputError(f"The model {module.name} failed: {error!r}. {remedy}") from error
    if not any(tensor.requires_grad for tensor in tensors):
        raise InputError(f"The model {module.name} has no parameters to train.")
    shapes = tuple(tuple(tensor.shape) for tensor in tensors)
    return msgspec.structs.replace(module, tensors=shapes, computed=units)


def _count_units(tower: torch.nn.Module, shape: tuple[int, ...]) -> int:
    """The number of values that a tower's layers compute for one sample."""
    model, sizes = tower.model if isinstance(tower, UsersTower) else tower, []

    def count(_layer: Any, _inputs: Any, output: Any) -> None:
        if isinstance(output, torch.Tensor):
            sizes.append(output.numel() // 3)

    with contextlib.ExitStack() as hooks:
        for layer in model.modules():
            hooks.enter_context(layer.register_forward_hook(count))
        model(torch.zeros(3, *shape))
    return sum(sizes)


def choose_device(device: str, precision: str) -> str:
    """Resolve --device to `cpu` or `cuda:N`. Refuses a GPU that is not there."""
    if device == "cpu" or (device == "auto" and not torch.cuda.is_available()):
        return "cpu"
    if not torch.cuda.is_available():
        cause = "finds none" if torch.version.cuda else "was built without CUDA"
        raise InputError(
            f"--device {device} needs a GPU, but PyTorch {torch.__version__} {cause}. "
            "Use --device cpu, or auto to take a GPU only where there is one."
        )
    # Always by its number, because each thread has its own current GPU.
    number = int(device.partition(":")[2] or torch.cuda.current_device())
    if number >= (count := torch.cuda.device_count()):
        found = ", ".join(f"cuda:{other}" for other in range(count))
        raise InputError(f"There is no --device {device}: PyTorch finds only {found}.")
    if precision == "bfloat16":
        with torch.cuda.device(number):
            if not torch.cuda.is_bf16_supported(including_emulation=False):
                raise InputError("This GPU cannot compute in bfloat16. Use --precision float32.")
    return f"cuda:{number}"


class TorchBackend(Backend):
    """Computes a part in PyTorch. On the CPU, its tensors are views of the flat vector."""

    def __init__(self, part: Module | Mlp, place: Place) -> None:
        self._part, self._place, device = part, place, choose_device(*place)
        self._module = part if isinstance(part, Module) else None
        self._copies = [self]  # one for each thread of an update
        self._device_type = torch.device(device).type
        self._chunk = max(_CHUNK_NUMBERS[self._device_type] // part.units, 1)
        # A convolution uses each weight many times, so activations count too.
        rows = max(_SHARD_WORK // (part.size + 16 * part.units), Backend.shard_rows)
        self.shard_rows = rows if device == "cpu" else sys.maxsize
        with seeded(0):
            towers = [new_tower(part, outputs) for outputs in part.towers]
            self._towers = [tower.to(device) for tower in towers]
        self._tensors = stored_tensors(self._towers)
        self._device, self._uses_bfloat16 = device, place.precision == "bfloat16"
        shapes = [tuple(tensor.shape) for tensor in self._tensors]
        if self._module and not self._module.has_shapes(shapes):
            raise InputError(f"The model {self._module.name} has changed since it was trained.")
        self._sizes = [math.prod(shape) for shape in shapes]
        self._singular = [pair for tower in towers for pair in singular_vectors(tower)]
        layers = (layer for tower in towers for layer in tower.modules())
        self._recurrent = [layer for layer in layers if isinstance(layer, torch.nn.RNNBase)]
        self._inputs_checked = not isinstance(towers[0], UsersTower)

    def initial_params(self, rng: np.random.Generator, near_zero: int | None) -> Floats:
        """Build the model anew under a seed from `rng`, and take its initial parameters."""
        with seeded(int(rng.integers(2**32))):
            towers = [new_tower(self._part, outputs) for outputs in self._part.towers]
            for tower in towers:
                heads = (near_zero or 0) if tower is towers[0] else 0
                for model in tower.children() if isinstance(tower, ByKey) else [tower]:
                    if isinstance(model, Cnn | Joined):
                        model.initialise(heads)
                for pair in singular_vectors(tower):
                    pair.clear()
        tensors = stored_tensors(towers)
        return np.concatenate([tensor.detach().numpy().ravel() for tensor in tensors])

    def bind(self, params: Floats, scaling: Doubles) -> None:
        self._params, self._given_scaling = params, scaling
        with standard_defaults(self._device):
            self._take_params()
            self._scaling = torch.from_numpy(scaling).to(self._device)  # on the CPU, a view

    def outputs(self, inputs: Observations, states: Floats) -> Floats:
        with standard_defaults(self._device), torch.no_grad():
            # An actor binds once, and then writes each version over the last.
            if self._singular and not np.array_equal(self._params, self._params_taken):
                self._take_params()
            chunks = (inputs[s : s + self._chunk] for s in range(0, len(inputs), self._chunk))
            return _transposed(torch.cat(list(map(self._forward, chunks))))

    def link(self, update: LinkContext, offset: int, rest: Rest | None) -> Link:
        while len(self._copies) < update.threads:
            self._copies.append(TorchBackend(self._part, self._place))
        return Link(self._do_shard, rest)

    def _do_shard(self, rest: Rest | None, work: Work) -> None:
        """Take one shard through this part and any later ones, as `links.run_part` does."""
        own = self._copies[work.thread]
        own.bind(work.params, self._given_scaling)
        if rest is None:
            return own._run(work, work.on_outputs, work.context, work.grad)
        rest.tape.places[work.rows] = work.start + np.arange(len(work.rows))
        own._run(work, rest.write_outputs, rest.tape, work.grad[:0])
        _run_rest(rest, work)
        if len(work.grad):
            own._run(work, rest.read_slopes, rest.tape, work.grad)

    def _run(self, work: Work, on_outputs: int, context: Any, grad: Floats) -> None:
        """Run each chunk of rows: forward, `on_outputs` and, unless `grad` is empty, backward."""
        obs, rows = work.obs, work.rows
        if not self._inputs_checked:
            self._check_inputs()
        for stop in range(len(rows), 0, -self._chunk):
            some = rows[max(stop - self._chunk, 0) : stop]
            with standard_defaults(self._device), torch.set_grad_enabled(len(grad) > 0):
                traced = self._forward(obs[some])
            outputs = _transposed(traced)
            deltas = np.zeros_like(outputs)
            _call_output_kernel(on_outputs, context, some, outputs, deltas, new_scratch(len(some)))
            if len(grad):
                with standard_defaults(self._device):  # a checkpointed layer runs again
                    self._backward(traced, deltas, grad)

    def export(self, graph: Graph, inputs: str) -> str:
        """Export each tower with PyTorch, and splice the results into the graph."""
        need("onnxscript", "Export")
        assert self._module
        options = {"opset_version": OPSET, "dynamic_shapes": ({0: "batch"},), "verbose": False}
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it would miss torchvision aloud
        try:
            with warnings.catch_warnings(action="ignore"), standard_defaults("cpu"):
                example = (torch.zeros(2, *self._module.shape),)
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
        with _users_threads() as theirs:
            torch.set_num_threads(1)
            try:
                yield
            finally:
                torch.set_num_threads(theirs)

    def _take_params(self) -> None:
        """Point the model's tensors at the bound parameters, and refresh what follows them."""
        pieces = self._views(self._params, self._device)
        for tensor, piece in zip(self._tensors, pieces, strict=True):
            tensor.data = piece
        for pair in self._singular:
            pair.follow_weight()
        if self._singular:
            self._params_taken = self._params.copy()
        for layer in self._recurrent:
            layer.flatten_parameters()  # or cuDNN would copy them at every call, and warn

    def _check_inputs(self) -> None:
        """Refuse a model that uses normalised inputs as indices. Only the learner knows which."""
        assert self._module
        tower = self._towers[0]
        with seeded(0):
            if self._device != "cpu":  # on a GPU, a bad index cannot be caught
                tower = new_tower(self._module, self._module.towers[0])
            _, _, clip = self._scaling
            check_scaled_inputs(self._module, tower, clip.isfinite().cpu())
        self._inputs_checked = True

    def _backward(self, outputs: torch.Tensor, deltas: Floats, grad: Floats) -> None:
        """Add to `grad` the gradient by the parameters, given `deltas[output, sample]`."""
        pairs = zip(self._tensors, self._views(grad, "cpu"), strict=True)
        trained, totals = zip(*(pair for pair in pairs if pair[0].requires_grad), strict=True)
        slopes = torch.from_numpy(deltas).T.contiguous().to(self._device)
        found = torch.autograd.grad(outputs, trained, slopes, allow_unused=True)
        for total, gradient in zip(totals, found, strict=True):
            if gradient is not None:
                total += gradient.cpu()

    def _views(self, flat: Floats, device: str) -> list[torch.Tensor]:
        """Split a flat vector into tensors shaped like the model's. On the CPU they are views."""
        pieces = torch.from_numpy(flat[: sum(self._sizes)]).to(device).split(self._sizes)
        return [piece.view(t.shape) for piece, t in zip(pieces, self._tensors, strict=True)]

    def _normalised(self, x: torch.Tensor, columns: slice) -> torch.Tensor:
        exact = self._scaling[:, columns]
        mean, scale, clip = exact.float()
        # Centred in float64 where it may be large, so that it keeps its last digits.
        centred = x - mean if x.dtype == torch.uint8 else x - exact[MEAN]
        return (centred.float() * scale).clamp(-clip, clip)

    def _forward(self, obs: Observations) -> torch.Tensor:
        """Normalise observations and run all towers on them. Returns `[sample, output]`."""
        module = self._module
        if module and module.pieces:  # `ByKey` scales their pixels
            x = torch.empty(len(obs), module.inputs)
            for piece in module.pieces:
                values = torch.from_numpy(piece.of(obs)).to(self._device)
                columns = piece.columns
                x[:, columns] = values if piece.pixel_scale else self._normalised(values, columns)
        elif module and module.pixel_scale:  # images go to a GPU as bytes
            x = torch.from_numpy(obs).to(self._device).to(torch.float32, copy=True)
            x.mul_(module.pixel_scale)
        else:
            x = self._normalised(torch.from_numpy(obs).to(self._device), slice(None))
        x = x.view(-1, *module.shape) if module else x
        try:
            with torch.autocast(self._device_type, torch.bfloat16, enabled=self._uses_bfloat16):
                return torch.cat([tower(x) for tower in self._towers], 1).float()
        except IndexError as error:
            assert module
            raise InputError(
                f"The model {module.name} failed on inputs from {x.min():g} to {x.max():g}: "
                f"{error!r}. An embedding needs a row for each of them."
            ) from error


def _transposed(outputs: torch.Tensor) -> Floats:
    return np.array(outputs.detach().cpu().numpy().T, order="C")


@kernel
def _call_output_kernel(
    address: int, context: Any, rows: Ints, outputs: Floats, deltas: Floats, scratch: Floats
) -> None:
    """Call an `OutputKernel` by its address, from Python."""
    call(address, (context, rows, outputs, deltas, scratch))


@kernel
def _run_rest(rest: Rest, work: Work) -> None:
    """Take a shard through the parts after this one, from Python."""
    call(rest.code, (rest.buffers, work))
