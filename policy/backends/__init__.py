"""The backends, and the choice between them."""

from ...core.imports import need
from ..network import Network
from .base import Backend
from .mlp import CompiledBackend
from .recurrent import RecurrentBackend
from .twin import TwinBackend


def backend_for(
    network: Network, policy_only: bool = False, place: tuple[str, str] | None = None
) -> Backend:
    """The compiled MLP, unless the network is PyTorch's or is given a device and a precision."""
    if network.recurrent:
        return RecurrentBackend(network, backend_for(network.encoder, place=place), policy_only)
    if network.squashed:
        return CompiledBackend(network.actor) if policy_only else TwinBackend(network)
    if not (place or network.module):
        return CompiledBackend(network, policy_only)
    need("torch", "This policy")
    from .pytorch import TorchBackend

    return TorchBackend(network, policy_only, *place or ("cpu", "float32"))


def describe_backend(model: str, uses_torch: bool, device: str, precision: str) -> str:
    """A clause for the first line of a run, or nothing if it is the plain case."""
    if not uses_torch:
        return "; device auto chose cpu, as for any compiled MLP" if device == "auto" else ""
    from .pytorch import choose_device

    chosen = choose_device(device, precision)
    return f"; {model} in PyTorch, device {'auto chose ' if device == 'auto' else ''}{chosen}"
