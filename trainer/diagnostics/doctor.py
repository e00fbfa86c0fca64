"""What `yimpala doctor` finds. It imports no engine or extra, so a broken one cannot stop it."""

from importlib.util import find_spec
from typing import Any

from ...core.imports import EXTRAS, how_to_install
from ...kernels import intrinsics  # noqa: F401  (loads the BLAS that kernels use)
from ...kernels.caching.folder import cache_folder
from ..engines.installation import cluster_problem, yr_problem
from .machine import describe_machine


def examine() -> dict[str, Any]:
    """Describe the machine and the kernel cache. Each engine and extra has a remedy, or None."""
    extras = {
        extra: None if all(map(find_spec, modules)) else how_to_install(extra)
        for extra, modules in EXTRAS.items()
    }
    folder = cache_folder()
    return describe_machine() | {
        "kernel_cache": {
            "folder": folder and str(folder),
            "kernels": len(list(folder.glob("*.nbc"))) if folder else 0,
        },
        "engines": {
            "embedded": yr_problem(),
            "cluster": cluster_problem(None),
            "ray": extras["ray"],
        },
        "extras": extras,
    }
