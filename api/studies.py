"""Benches and searches: the Python functions, and what the command line shares with them."""

import contextlib
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
import pydantic

from .core.errors import InputError, suggestion
from .core.options import Count
from .experiments.analysis.results import read_results
from .experiments.benches.kinds import BENCHES
from .experiments.running.request import Request
from .experiments.running.resuming import claimed
from .experiments.tuning.tuner import MAX_TRIALS, Tuner, read_tuning
from .functions import Player, Result, raising_signals
from .report.plots import bench_plot
from .trainer.display import Display
from .trainer.options.checking import checked
from .trainer.storage.kinds import kind_of
from .trainer.supervision.compiling import announcing
from .trainer.supervision.signals import Interrupted, Signals


class _Counts(pydantic.BaseModel):
    """Checks the numbers that only experiments take."""

    seeds: Annotated[Count, pydantic.Field(le=1000)] = 1
    trials: Annotated[Count, pydantic.Field(le=MAX_TRIALS)] = 1
    jobs: Count | None = None
    actors: list[Count] = []
    learner_threads: list[Count] = []


def benchmark(
    kind: Literal["throughput", "scaling", "modes", "compare"],
    env: str | Callable[..., Any] | None = None,
    *,
    vary: Mapping[str, Sequence[Any]] | None = None,
    tuned: Mapping[str, str | Path] | None = None,
    baseline: Player | None = None,
    seeds: int | None = None,
    jobs: int | None = None,
    out: str | Path | None = None,
    preset: str | None = None,
    config: str | Path | None = None,
    progress: bool = True,
    trust: bool = False,
    **options: Any,
) -> Result:
    """Run `yimpala bench KIND`. The result's summary is its `bench.json`.

    "compare" takes `vary`, from options to their values, a `baseline` and `jobs`. "modes" takes
    `tuned`, from modes to files. "scaling" takes lists as `actors` and `learner_threads`.
    `options` are those of `train`.
    """
    if kind not in BENCHES:
        hint = suggestion(str(kind), BENCHES)
        raise InputError(f"Unknown bench {kind!r}.{hint} There are: {', '.join(BENCHES)}.")
    special = {"vary": vary, "baseline": baseline, "jobs": jobs, "tuned": tuned}
    command = _call_text("benchmark", kind, env, **special, seeds=seeds, **options)
    own: dict[str, Any] = {} if seeds is None else {"seeds": checked(_Counts, seeds=seeds).seeds}
    for name, value in special.items():
        if kind == (owner := "modes" if name == "tuned" else "compare"):
            own[name] = value
        elif value is not None:
            raise InputError(f"{name} is for the bench {owner!r}, not for {kind!r}.")
    if kind == "scaling":
        actors = options.pop("actors", None)
        lists = {"actors": [] if actors is None else np.ravel(actors).tolist()}
        if np.ndim(options.get("learner_threads", 1)):
            lists["learner_threads"] = np.ravel(options.pop("learner_threads")).tolist()
        counts = checked(_Counts, **lists)
        own |= {"actors": counts.actors, "threads": counts.learner_threads}
    with raising_signals() as signals:
        jobs = checked(_Counts, jobs=own.pop("jobs", None)).jobs
        request = Request(
            env,
            options,
            preset,
            config,
            command,
            trust=trust,
            jobs=jobs,
            out=out,
            progress=progress,
        )
        return run_bench(kind, request, own, signals)


def tune(
    env: str | Callable[..., Any] | None = None,
    *,
    trials: int = 40,
    seeds: int = 8,
    jobs: int | None = None,
    vary: Mapping[str, Sequence[Any]] | None = None,
    out: str | Path | None = None,
    preset: str | None = None,
    config: str | Path | None = None,
    progress: bool = True,
    trust: bool = False,
    **options: Any,
) -> Result:
    """Search for good options, and write them to `best.toml` in the result's folder.

    `options` are those of `train`, and stay as given. `vary` adds to the search space. The winner
    is checked on `seeds` fresh seeds. The result's summary is its `tune.json`.
    """
    counts = checked(_Counts, trials=trials, seeds=seeds, jobs=jobs)
    command = _call_text("tune", env, trials=trials, seeds=seeds, vary=vary, **options)
    request = Request(
        env,
        options,
        preset,
        config,
        command,
        trust=trust,
        jobs=counts.jobs,
        out=out,
        progress=progress,
    )
    with raising_signals() as signals:
        return run_search(request, vary or {}, counts.trials, counts.seeds, signals)


def run_bench(kind: str, request: Request, own: Mapping[str, Any], signals: Signals) -> Result:
    """Run a bench of this kind with its `own` arguments, or go on with it, and draw it."""
    out, display = request.out, Display(request.progress)
    if out is not None and kind_of(Path(out)) == "bench":  # measured anew, sizes might differ
        request.paces.known.update(read_results(Path(out, "bench.json")).paces)
    with announcing(display.remark, signals):
        experiment = BENCHES[kind](request, **own)
    name = next(iter(experiment.variants.values())).task.factory.name
    with claimed(out, f"bench-{kind}-{name}", "bench", request.trust) as folder:
        if _allow_steps(request, folder):
            with announcing(display.remark, signals):
                experiment = BENCHES[kind](request, **own)
        results = experiment.results_in(folder)
        try:
            with _stoppable(folder, results, display, signals), announcing(display.remark, signals):
                experiment.run(results, folder, display, signals)
        finally:
            if results.trials:
                bench_plot.save(results, folder / "bench.png")
                display.remark(f"Saved in {folder}")
    return Result(folder, msgspec.to_builtins(results))


def run_search(
    request: Request, vary: Mapping[str, Any], trials: int, seeds: int, signals: Signals
) -> Result:
    """Run a search, or go on with it."""
    out, display = request.out, Display(request.progress)
    if out is not None and kind_of(Path(out)) == "search":  # measured anew, sizes might differ
        request.paces.known.update(read_tuning(Path(out, "tune.json")).paces)
    tuner = Tuner(request, vary, display, signals)
    with claimed(out, f"tune-{tuner.tuning.env}", "search", request.trust) as folder:
        if _allow_steps(request, folder):
            tuner = Tuner(request, vary, display, signals)
        with _stoppable(folder, tuner.tuning, display, signals):
            tuner.run(folder, trials, seeds)
    return Result(folder, msgspec.to_builtins(tuner.tuning))


def _allow_steps(request: Request, folder: Path) -> bool:
    """Let a checked command step environments. Returns whether to plan again, with their paces.

    A folder that holds runs has its paces already, unless those runs are another experiment's.
    """
    request.paces.may_step = True
    return request.paces.is_incomplete and not any(folder.glob("*/*/config.toml"))


@contextlib.contextmanager
def _stoppable(folder: Path, record: Any, display: Display, signals: Signals) -> Iterator[None]:
    """Have an interruption carry the experiment's `record`, in place of one run's summary."""
    try:
        yield
    except KeyboardInterrupt:
        display.remark(f"Interrupted. To go on, repeat the command with --out {folder}")
        partial = msgspec.to_builtins(record) if record.trials else None
        raise Interrupted(signals.number or signal.SIGINT, partial) from None


def _call_text(function: str, *arguments: Any, **keywords: Any) -> str:
    """A Python call as text, for results to cite."""

    def text(value: Any) -> str:
        return getattr(value, "__name__", None) or repr(value)

    words = list(map(text, arguments))
    words += [f"{name}={text(value)}" for name, value in keywords.items() if value is not None]
    return f"yimpala.{function}({', '.join(words)})"
