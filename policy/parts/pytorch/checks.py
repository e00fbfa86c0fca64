"""Refuses a user's model under which actors and the learner would see different policies."""

import contextlib
from typing import Any

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase
from torch.overrides import TorchFunctionMode

from ....core.errors import InputError
from ..module import Module
from .towers import UsersTower, new_tower, stored_tensors

FOR_INDICES = (
    "To look up an embedding, give it `obs.long()` and train with --no-normalize-obs (for an "
    "image, also --images grid). A Discrete observation comes one-hot: use `obs.argmax(1)`."
)
_ROWS = 3
# A number that no model has of its own.
_MARKER = 0.6180339887


def check_model(module: Module, tower: UsersTower) -> None:
    """Refuse a model whose outputs depend on more than its weights and one observation.

    This changes the tower's weights, so give it a spare one. Call it within `seeded`.
    """
    name, shape = module.name, module.shape
    _check_statistics(name, tower)
    with torch.no_grad():
        # A head or a gate that starts at zero would hide all that comes before it.
        for parameter in tower.parameters():
            if parameter.requires_grad:
                parameter += 0.02 * torch.randn_like(parameter)
        one, other = torch.rand(2, _ROWS, *shape)
        _check_rows(name, tower, one, other)
        with contextlib.suppress(IndexError):  # to an embedding, all fractions are one index
            _check_rows(name, tower, one.round(), 1 - one.round())
        copy = new_tower(module, module.towers[0])
        for mine, theirs in zip(stored_tensors([tower]), stored_tensors([copy]), strict=True):
            theirs.data = mine.data
        if not torch.allclose(tower(one), copy(one), atol=1e-6, equal_nan=True):
            raise InputError(
                f"Two copies of the model {name} gave different outputs with the same weights. "
                "Draw its random parts once, with torch, when it is made."
            )


def _check_statistics(name: str, tower: UsersTower) -> None:
    """Refuse a layer that needs batch statistics, unless its running ones are meant to be fixed."""
    for layer in tower.modules():
        if not isinstance(layer, _NormBase):
            continue
        if layer.track_running_stats:
            parameters = list(layer.parameters())
            fixed = parameters and not any(parameter.requires_grad for parameter in parameters)
            pretrained = layer.running_mean.any() or (layer.running_var != 1).any()
            usable = layer in tower.frozen or fixed or pretrained
        else:
            usable = not isinstance(layer, _BatchNorm)
        if not usable:
            raise InputError(
                f"The model {name} has a {type(layer).__name__} that takes statistics from its "
                "batches, so actors and the learner would see different policies. Use GroupNorm "
                "or LayerNorm, or freeze its running statistics with `eval()` as it is made."
            )


def _check_rows(name: str, tower: UsersTower, one: torch.Tensor, other: torch.Tensor) -> None:
    """Refuse a model that is random, keeps state, or mixes the rows of a batch."""
    first, _, again = tower(one), tower(other), tower(one)
    if not _alike(first, again, 1e-5):
        raise InputError(
            f"The model {name} gave different outputs for the same input. It must neither draw "
            "random numbers nor keep anything between calls. For memory, use --recurrent."
        )
    for row in range(_ROWS):
        mixed = other.clone()
        mixed[row] = one[row]
        # A batch of another size also rounds otherwise.
        alone = _alike(first[row], tower(one[row : row + 1])[0], 1e-2)
        if not (alone and _alike(first[row], tower(mixed)[row], 1e-4)):
            raise InputError(
                f"The output of the model {name} for one observation depends on the others in its "
                "batch, which are unrelated. Recurrent and attention layers need the input "
                "[batch, length, features] and batch_first=True. For memory between steps, use "
                "--recurrent."
            )


def _alike(one: torch.Tensor, other: torch.Tensor, tolerance: float) -> bool:
    """Whether two tensors agree, within `tolerance` times the first one's largest entry."""
    size = max(float(one.nan_to_num(0, 0, 0).abs().max()), 0.01)
    return bool(torch.allclose(one, other, rtol=0, atol=tolerance * size, equal_nan=True))


class _WatchForRounding(TorchFunctionMode):
    """Notices when a model turns its input itself, not a later result, into whole numbers."""

    seen = False

    def __torch_function__(
        self, function: Any, _types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        result = function(*arguments, **(keywords or {}))
        name = getattr(function, "__name__", "")
        if name in ("long", "int", "to", "type", "round") and isinstance(result, torch.Tensor):
            whole = name == "round" or result.dtype in (torch.int64, torch.int32)
            self.seen |= whole and bool((arguments[0] == _MARKER).any())
        return result


def check_scaled_inputs(module: Module, tower: nn.Module, standardised: torch.Tensor) -> None:
    """Refuse a model that uses normalised inputs as indices. All tensors must be on the CPU."""
    if module.pixel_scale:
        scaled, values = torch.full(module.shape, module.pixel_scale != 1), [_MARKER]
    else:
        scaled, values = standardised.view(module.shape), [_MARKER, -1.5]
    if not scaled.any():
        return
    problem = f"The model {module.name} needs whole numbers, but its input is normalised"
    batches = [value * scaled.expand(2, *module.shape) for value in values]
    try:
        with torch.no_grad(), _WatchForRounding() as watch:
            for batch in batches:
                tower(batch)
    except (IndexError, RuntimeError) as error:
        raise InputError(f"{problem}: {error!r}. {FOR_INDICES}") from error
    # Where only some columns are scaled, it may round them all and then use the others.
    if watch.seen and scaled.all():
        raise InputError(f"{problem}. {FOR_INDICES}")
