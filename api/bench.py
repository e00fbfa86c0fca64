"""`yimpala bench`."""

import signal
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click
import msgspec

from .console import json_flag, perform, quiet_flag
from .flags import Command, GroupedCommand, given, training_flags
from .trainer.supervision.signals import Interrupted, Signals

if TYPE_CHECKING:
    from .trainer.experiments.runner import Experiment


@click.group()
def bench() -> None:
    """Measure speed, scaling or the modes, over several seeds.

    Each writes a table, and bench.json, bench.csv and bench.png in its folder.
    """


def _shared(seeds: int, *without: str) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in (
            training_flags(*without),
            quiet_flag,
            json_flag,
            click.option("--out", metavar="DIR", help="A new folder.  [runs/bench-KIND-ENV-TIME]"),
            click.option(
                "--seeds",
                type=click.IntRange(1, 1000),
                default=seeds,
                show_default=True,
                help="Runs of each variant, counting up from --seed.",
            ),
            click.argument("env"),
        ):
            command = option(command)
        return command

    return decorate


@bench.command(cls=GroupedCommand)
@_shared(3)
def throughput(**arguments: Any) -> None:
    """How fast is it, and what holds it back? Runs last 5 s unless told otherwise."""
    _run("throughput", **arguments)


def _counts(_context: object, _option: object, text: str | None) -> list[int] | None:
    if text is None:
        return None
    parts = [part.strip() for part in text.split(",") if part.strip()]
    if not parts or not all(part.isdecimal() and int(part) > 0 for part in parts):
        raise click.BadParameter(f"write counts like 1,2,4, not {text!r}")
    return [int(part) for part in parts]


@bench.command(cls=GroupedCommand)
@click.option(
    "--actors",
    metavar="N,N",
    callback=_counts,
    help="The numbers of actors to compare.  [1,2,4,8,16, unless threads are compared]",
)
@click.option(
    "--learner-threads", metavar="N,N", help="One number for all runs, or several to compare."
)
@_shared(3, "actors", "learner_threads")
def scaling(actors: list[int] | None, learner_threads: str | None, **arguments: Any) -> None:
    """What do more actors or learner threads buy? Runs last 5 s unless told otherwise."""
    if "," in (learner_threads or ""):
        _run("scaling", actors, _counts(None, None, learner_threads), **arguments)
    else:
        _run(
            "scaling",
            actors or [1, 2, 4, 8, 16],
            None,
            learner_threads=learner_threads,
            **arguments,
        )


@bench.command(cls=GroupedCommand)
@click.option(
    "--tuned",
    metavar="MODE=FILE",
    multiple=True,
    help="An extra, labelled row: this mode with the options in a TOML file. Repeatable.",
)
@_shared(10, "mode")
def modes(tuned: tuple[str, ...], **arguments: Any) -> None:
    """Is async worth it? All three modes get the same settings and their whole budget."""
    _run("modes", dict(item.partition("=")[::2] for item in tuned), **arguments)


def _run(kind: str, *particular: Any, env: str, seeds: int, as_json: bool, **flags: Any) -> None:
    from rich.console import Console

    from .report import bench_plot, bench_table
    from .trainer.display import Display
    from .trainer.experiments import benches
    from .trainer.experiments.results import Results
    from .trainer.storage.folder import claim
    from .trainer.supervision.compiling import announcing

    out, quiet, preset, file = (flags.pop(name) for name in ("out", "quiet", "preset", "file"))
    request, display = benches.Request(env, given(flags), preset, file), Display(not quiet)

    def work(signals: Signals) -> dict[str, Any]:
        with announcing(display.remark, signals):
            experiment: Experiment = getattr(benches, kind)(request, seeds, *particular)
        results, folder = experiment.blank_results(), claim(out, f"bench-{kind}-{env}")
        try:
            with announcing(display.remark, signals):
                experiment.run(results, folder, display, signals)
        except KeyboardInterrupt:
            partial = msgspec.to_builtins(results) if results.trials else None
            raise Interrupted(signals.number or signal.SIGINT, partial) from None
        finally:
            if results.trials:
                bench_plot.save(results, folder / "bench.png")
                display.remark(f"Saved in {folder}")
        found: dict[str, Any] = msgspec.to_builtins(results)
        return found

    def show(found: dict[str, Any]) -> None:
        console = Console()
        console.width = console.width if console.is_terminal else 120
        console.print(bench_table.render(msgspec.convert(found, Results)))

    perform(work, as_json, show)
