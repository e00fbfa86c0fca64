"""Ways to do the shards of an update: in a kernel where the network is compiled, or in Python."""

from collections.abc import Callable

from ....policy.backends.base import Backend
from ....policy.backends.mlp import CompiledBackend
from ....policy.backends.recurrent import RecurrentBackend
from ....policy.backends.twin import TwinBackend
from .base import Runner
from .mlp import MlpRunner
from .recurrent import CompiledRecurrentRunner, RecurrentRunner
from .twin import TwinRunner

_KINDS: dict[type, type[Runner]] = {CompiledBackend: MlpRunner, TwinBackend: TwinRunner}


def runner_for(backend: Backend, new_backend: Callable[[], Backend]) -> Runner:
    """The fastest that can run this backend."""
    kind = _KINDS.get(type(backend), Runner)
    if isinstance(backend, RecurrentBackend):
        compiled = isinstance(backend.encoder, CompiledBackend)
        kind = CompiledRecurrentRunner if compiled else RecurrentRunner
    return kind(backend, new_backend)
