"""What the scripts here share."""

import contextlib
import tempfile
from collections.abc import Iterator
from typing import Any

import yimpala
from yimpala.trainer.machine import describe_machine

# Presets were tuned on seeds from 100. Reported runs count up from 0.


@contextlib.contextmanager
def trained(env: Any, **options: Any) -> Iterator[yimpala.Result]:
    """A quiet run whose folder goes when the block ends."""
    with tempfile.TemporaryDirectory() as folder:
        yield yimpala.train(env, out=folder, progress=False, **options)


def summary_of(env: Any, **options: Any) -> dict[str, Any]:
    """The summary of a quiet run."""
    with trained(env, **options) as result:
        return result.summary


def print_machine() -> None:
    """Say where the figures come from."""
    machine = describe_machine()
    print(f"{machine['cpu']}, {machine['cores']} cores, {', '.join(machine['blas'])}\n", flush=True)
