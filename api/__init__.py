"""Asynchronous actor-learner reinforcement learning on openYuanrong."""

import importlib
from typing import TYPE_CHECKING, Any

from .core.garbage import gc_paused

if TYPE_CHECKING:
    from .actors.envs.compiled.env import CompiledEnv
    from .core.errors import InputError, RunError
    from .experiments.listing import runs
    from .functions import Result, evaluate, export, load, pretrain, record, resume, train, view
    from .policy.policy import Policy
    from .studies import benchmark, tune
    from .trainer.running.handle import RunHandle

__all__ = [
    "CompiledEnv",
    "InputError",
    "Policy",
    "Result",
    "RunError",
    "RunHandle",
    "benchmark",
    "evaluate",
    "export",
    "load",
    "pretrain",
    "record",
    "resume",
    "runs",
    "train",
    "tune",
    "view",
]

_HOMES = {
    "CompiledEnv": ".actors.envs.compiled.env",
    "InputError": ".core.errors",
    "RunError": ".core.errors",
    "Policy": ".policy.policy",
    "RunHandle": ".trainer.running.handle",
    "runs": ".experiments.listing",
    "benchmark": ".studies",
    "tune": ".studies",
}


def __getattr__(name: str) -> Any:
    # On first use, so that `--help` and each actor's process import only what they need.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with gc_paused():
        return getattr(importlib.import_module(_HOMES.get(name, ".functions"), __name__), name)


def __dir__() -> list[str]:
    return __all__
