"""What `doctor` prints."""

from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text


def show(found: dict[str, Any]) -> None:
    """Print a line for each finding."""
    folder, kernels = found["kernel_cache"].values()
    cached = f"{kernels} kernels" if kernels else "empty, so the first run compiles"
    lines = {
        "versions": ", ".join(map(" ".join, found["versions"].items())),
        "machine": f"{found['cpu']}, {found['cores']} cores, {found['vector_bits']}-bit vectors, "
        f"{found['memory_gb']} GB, {found['system']}",
        "BLAS": ", ".join(found["blas"]),
        "kernel cache": f"{folder}: {cached}"
        if folder
        else "None, so every run compiles. Set NUMBA_CACHE_DIR to a writable folder.",
    }
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim", no_wrap=True)
    table.add_column(overflow="fold")
    for name, text in lines.items():
        table.add_row(name, Text(text))
    for kind in ("engine", "extra"):
        for name, remedy in found[f"{kind}s"].items():
            verdict = Text.assemble(("no: ", "yellow"), remedy) if remedy else Text("ok", "green")
            table.add_row(f"{kind} {name}", verdict)
    Console().print(table)
