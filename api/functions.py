"""The Python interface."""

import contextlib
import dataclasses
import functools
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import msgspec

from .core.files import check_target, write_whole
from .keywords import Options
from .policy.policy import Policy, stored_of
from .trainer import commands
from .trainer.options.checking import checked
from .trainer.planning.dry_run import is_dry_run, listing_of, listing_text
from .trainer.planning.resolving import resolve
from .trainer.playing import evaluation, players
from .trainer.playing.request import Playing
from .trainer.running.handle import OnUpdate
from .trainer.running.run import Callback, Callbacks
from .trainer.supervision.signals import Interrupted, Signals

if TYPE_CHECKING:
    from .report.reporting import Page


@dataclasses.dataclass(frozen=True)
class Result:
    """A finished run, bench or search. It can be passed wherever its path is asked for."""

    path: Path
    summary: dict[str, Any]

    def __post_init__(self) -> None:
        # A notebook may change its working folder, and go on using the result.
        object.__setattr__(self, "path", self.path.absolute())

    def __fspath__(self) -> str:
        return str(self.path)

    def _repr_html_(self) -> str | None:
        has_no_page = self.summary.get("kind") in ("clone", "dry-run")
        return None if has_no_page else view(self, replay=False)._repr_html_()


# A run, a policy or its file, "random", "module:function", or a function of the observation.
Player = str | Path | Result | Policy | Callable[..., Any]


def train(
    env: str | Callable[..., Any] | None = None,
    *,
    out: str | Path | None = None,
    preset: str | None = None,
    config: str | Path | None = None,
    progress: bool = True,
    callback: Callback | None = None,
    on_update: OnUpdate | None = None,
    trust: bool = False,
    dry_run: bool | None = None,
    **options: Unpack[Options],
) -> Result:
    """Train an agent on an id, a "module:Id-v0", or a function that makes the environment.

    `options` are the flags of `yimpala train`, with underscores; `config` is a TOML file of them.
    `callback` is given each metrics row, and stops the run by returning true.
    `on_update` is given a `RunHandle` after every update.
    Ctrl-C saves the run, then raises KeyboardInterrupt.
    A `dry_run` only prints every setting with its origin, and has those as its result's summary.
    """
    callbacks, home = Callbacks(callback, on_update), Path.cwd()  # a callback may leave it
    trust = trust or (config is None and _is_own(options.get("init")))
    planned = functools.partial(resolve, env, options, preset, config, trust)
    if is_dry_run(dry_run, config):
        listing = listing_of(planned())
        if progress:
            print(listing_text(listing))
        return Result(home / (out or "runs"), listing)
    with raising_signals() as signals:
        summary = commands.train(planned, out, progress, signals, callbacks)
    return Result(home / summary.run, msgspec.to_builtins(summary))


def resume(
    run: str | Path | Result,
    env: str | Callable[..., Any] | None = None,
    *,
    progress: bool = True,
    callback: Callback | None = None,
    on_update: OnUpdate | None = None,
    trust: bool = False,
    keep_buffer: bool = False,
    **options: Any,
) -> Result:
    """Go on from a run's last checkpoint. `env` is needed if the run was given a function.

    `options` are those of `train` that can change. `steps` and `seconds` are the run's totals.
    An option that is left out stays as it was, and "none" unsets one.
    `keep_buffer` goes on with the replay buffer of an environment that has since been changed.
    """
    changes = {name: value for name, value in options.items() if value is not None}
    callbacks, home, trust = Callbacks(callback, on_update), Path.cwd(), trust or _is_own(run)
    with raising_signals() as signals:
        summary = commands.resume(
            Path(run),
            env,
            changes,
            progress,
            signals,
            callbacks,
            trust=trust,
            keep_buffer=keep_buffer,
        )
    return Result(home / run, msgspec.to_builtins(summary))


def evaluate(
    run: Player,
    env: str | Callable[..., Any] | None = None,
    *,
    episodes: int = 100,
    seed: int = 0,
    best: bool = False,
    max_steps: int | None = None,
    video: str | Path | None = None,
    sample: bool = False,
    envs: int | None = None,
    env_args: Mapping[str, Any] | None = None,
    wrappers: Sequence[Any] = (),
    no_wrappers: bool = False,
    against: Player | None = None,
    baseline: Player | None = None,
    training_env: bool = False,
    trust: bool = False,
) -> dict[str, Any]:
    """Score a run's last or `best` policy, or a rule. `env` is needed unless a run names it.

    A run with held-out data is scored on that, unless you ask for its `training_env`.
    A `baseline` plays the same episodes, and the result has the difference with its interval.
    `video` is a .gif or .mp4 file to which the first episode is written. `envs` copies of the
    environment share the episodes. `env_args` and `wrappers` are added to the run's own.
    In a game, it takes each side in turn `against` a run, "random" or a function.
    """
    how: dict[str, Any] = {"seed": seed, "best": best, "sample": sample, "max_steps": max_steps}
    how |= {"training_env": training_env}
    how |= {"envs": envs, "against": against, "trust_opponent": trust or _is_own(against)}
    how |= {"baseline": baseline, "trust_baseline": trust or _is_own(baseline)}
    changes = {"env_args": env_args or {}, "wrappers": wrappers, "no_wrappers": no_wrappers}
    asked = checked(Playing, episodes=episodes, trust=trust or _is_own(run), **how, **changes)
    if video is not None:
        from .report.video.clips import save_video

        save_video(run, env, Path(video), asked)
    return evaluation.evaluate(run, env, asked)


def view(
    *runs: str | Path | Result,
    env: str | Callable[..., Any] | None = None,
    out: str | Path | None = None,
    replay: bool = True,
    trust: bool = False,
) -> "Page":
    """The report of a run, of several, or of a bench. A notebook shows it in place.

    `out` is an .html file for it, or a .png for its curves. The replay needs `env` if the run
    was given a function.
    """
    from .report.reporting import report

    file, trust = None if out is None else Path(out), trust or all(map(_is_own, runs))
    return report(list(map(Path, runs)), file, env, videos=replay, trust=trust)


def export(
    run: str | Path | Result | Policy,
    *,
    onnx: str | Path,
    agent: str | None = None,
    best: bool = False,
    named_inputs: bool = False,
    trust: bool = False,
) -> None:
    """Write a run's last or `best` policy as an ONNX model. In a game, that of one `agent`.

    With `named_inputs`, it has an input for each key of a Dict observation.
    """
    from .policy.export import to_onnx

    check_target(Path(onnx), ".onnx")
    if isinstance(run, Policy):
        policy = stored_of(run)
    else:
        policy = players.saved_policy(Path(run), best, trust or _is_own(run))
    write_whole(Path(onnx), to_onnx(policy.for_agent(agent), named_inputs))


def record(
    run: Player,
    env: str | Callable[..., Any] | None = None,
    *,
    dataset: str,
    episodes: int = 100,
    seed: int = 0,
    best: bool = False,
    sample: bool = False,
    max_steps: int | None = None,
    progress: bool = True,
    env_args: Mapping[str, Any] | None = None,
    wrappers: Sequence[Any] = (),
    no_wrappers: bool = False,
    trust: bool = False,
) -> dict[str, Any]:
    """Save episodes of a policy or a rule as a new Minari dataset. See `evaluate` for the rest."""
    from .trainer.playing import recording

    how = {"seed": seed, "best": best, "sample": sample, "max_steps": max_steps}
    changes = {"env_args": env_args or {}, "wrappers": wrappers, "no_wrappers": no_wrappers}
    asked = checked(Playing, episodes=episodes, trust=trust or _is_own(run), **how, **changes)
    return recording.record(run, dataset, env, asked, progress)


def pretrain(
    dataset: str,
    env: str | Callable[..., Any] | None = None,
    *,
    out: str | Path | None = None,
    episodes: int = 100,
    progress: bool = True,
    trust: bool = False,
    **options: Any,
) -> Result:
    """Clone the behaviour in a Minari dataset, and score it over `episodes`.

    `env` takes the place of the dataset's own. `options` are the flags of `yimpala pretrain`.
    """
    from .trainer import pretraining

    summary = pretraining.pretrain(dataset, out, env, episodes, options, progress, trust)
    return Result(Path(summary.run), msgspec.to_builtins(summary))


def load(
    run: str | Path | Result, *, agent: str | None = None, best: bool = False, trust: bool = False
) -> Policy:
    """A run's last or `best` policy, or a policy file's. In a game, that of one `agent`."""
    return Policy(players.stored_policy(Path(run), best, trust or _is_own(run)).for_agent(agent))


def _is_own(run: object) -> bool:
    """Whether this program has just made the run, so that the code it names can be trusted."""
    return isinstance(run, Result)


@contextlib.contextmanager
def raising_signals() -> Iterator[Signals]:
    """Catch signals until the work is saved, then raise what Python's own handling would."""
    try:
        yield Signals()
    except Interrupted as stop:
        if stop.number != signal.SIGINT:
            raise SystemExit(128 + stop.number) from None
        # Only the plain class makes Python exit as a program stopped by Ctrl-C should.
        raise KeyboardInterrupt(*stop.args) from None
