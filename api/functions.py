"""The Python interface."""

import contextlib
import dataclasses
import signal
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from .policy.policy import Policy
from .trainer import commands
from .trainer.config import PLACES, STOPS
from .trainer.folder import RunFolder
from .trainer.plan import resolve
from .trainer.signals import Interrupted, Signals


@dataclasses.dataclass(frozen=True)
class Result:
    """A finished run. It can stand wherever a run's path is asked for."""

    path: Path
    summary: dict[str, Any]

    def __fspath__(self) -> str:
        return str(self.path)


def train(
    env: str | Callable[..., Any] | None = None,
    *,
    out: str | Path | None = None,
    preset: str | None = None,
    config: str | Path | None = None,
    progress: bool = True,
    **options: Any,
) -> Result:
    """Train an agent on an id, a "module:Id-v0", or a function that makes the environment.

    `options` are the flags of `yimpala train`, with underscores; `config` is a TOML file of them.
    Ctrl-C saves the run, then raises KeyboardInterrupt.
    """
    with _signals() as signals:
        summary = commands.train(
            lambda: resolve(env, options, preset, config), out, progress, signals
        )
    return Result(Path(summary["run"]), summary)


def resume(
    run: str | Path | Result,
    env: str | Callable[..., Any] | None = None,
    *,
    steps: float | None = None,
    seconds: float | None = None,
    target_return: float | None = None,
    engine: str | None = None,
    address: str | None = None,
    progress: bool = True,
) -> Result:
    """Go on from a run's last checkpoint. `env` is needed if the run was given a function.

    `steps` and `seconds` are the run's totals. Any stop option replaces all the run's own.
    """
    values = zip(STOPS + PLACES, (steps, seconds, target_return, engine, address), strict=True)
    changes = {name: value for name, value in values if value is not None}
    with _signals() as signals:
        return Result(Path(run), commands.resume(Path(run), env, changes, progress, signals))


def evaluate(
    run: str | Path | Result,
    env: str | Callable[..., Any] | None = None,
    *,
    episodes: int = 100,
    seed: int = 0,
    best: bool = False,
    max_steps: int | None = None,
) -> dict[str, Any]:
    """Score a run's last or `best` policy. `env` is needed if the run was given a function."""
    return commands.evaluate(Path(run), env, episodes, seed, best, max_steps)


def load(run: str | Path | Result, *, best: bool = False) -> Policy:
    """A run's last policy, or the `best` that periodic evaluation found."""
    return Policy(RunFolder(Path(run)).policy(best))


@contextlib.contextmanager
def _signals() -> Iterator[Signals]:
    try:
        yield Signals()
    except Interrupted as stop:
        if stop.number == signal.SIGTERM:
            raise SystemExit(128 + stop.number) from None
        # Only the plain class makes Python exit as a program stopped by Ctrl-C should.
        raise KeyboardInterrupt(*stop.args) from None
