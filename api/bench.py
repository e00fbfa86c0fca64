"""`yimpala bench` and `yimpala tune`."""

import os
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from .console import json_flag, perform, quiet_flag
from .core.files import readable
from .flags import Command, GroupedCommand, given, training_flags, vary_flag
from .trainer.supervision.signals import Signals

if TYPE_CHECKING:
    from .experiments.analysis.results import Results
    from .experiments.running.request import Request


jobs_flag = click.option(
    "--jobs",
    metavar="N",
    type=click.IntRange(1),
    help="Runs at a time.  [as many as the cores can carry, or 1 where time is compared]",
)


@click.group()
def bench() -> None:
    """Compare settings, or measure speed, scaling or the modes, over several seeds.

    Each writes a table, and bench.json, bench.csv and bench.png in its folder.
    """


def _experiment_flags(
    seeds: int, *without: str, seeds_help: str = "Runs of each variant, counting up from --seed."
) -> Callable[[Command], Command]:
    """Give a command ENV, the flags of all experiments, and those of `train` `without` some."""

    def decorate(command: Command) -> Command:
        for option in (
            training_flags(*without),
            quiet_flag,
            json_flag,
            click.option(
                "--out", metavar="DIR", help="A new folder, or one to go on in.  [under runs/]"
            ),
            click.option(
                "--seeds",
                type=click.IntRange(1, 1000),
                default=seeds,
                show_default=True,
                help=seeds_help,
            ),
            click.argument("env", required=False),
        ):
            command = option(command)
        return command

    return decorate


@bench.command(cls=GroupedCommand)
@_experiment_flags(3)
def throughput(**arguments: Any) -> None:
    """How fast is it, and what holds it back? Runs last 5 s unless told otherwise."""
    _run_bench("throughput", {}, **arguments)


def _parse_counts(_context: object, _option: object, text: str | None) -> list[int] | None:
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
    callback=_parse_counts,
    help="The numbers of actors to compare.  [1,2,4,8,16, unless threads are compared]",
)
@click.option(
    "--learner-threads", metavar="N,N", help="One number for all runs, or several to compare."
)
@_experiment_flags(3, "actors", "learner_threads")
def scaling(actors: list[int] | None, learner_threads: str | None, **arguments: Any) -> None:
    """What do more actors or learner threads buy? Runs last 5 s unless told otherwise."""
    if "," in (learner_threads or ""):
        own = {"actors": actors, "threads": _parse_counts(None, None, learner_threads)}
        _run_bench("scaling", own, **arguments)
    else:
        _run_bench("scaling", {"actors": actors}, learner_threads=learner_threads, **arguments)


@bench.command(cls=GroupedCommand)
@click.option(
    "--tuned",
    metavar="MODE=FILE",
    multiple=True,
    help="An extra, labelled row: this mode with the options in a TOML file. Repeatable.",
)
@_experiment_flags(10, "mode")
def modes(tuned: tuple[str, ...], **arguments: Any) -> None:
    """Is async worth it? All three modes get the same settings and their whole budget."""
    _run_bench("modes", {"tuned": dict(item.partition("=")[::2] for item in tuned)}, **arguments)


@bench.command(cls=GroupedCommand)
@vary_flag("An option and the values to compare, such as lr=0.001,0.003 or env_args.g=3,9.")
@click.option(
    "--baseline",
    metavar="RUN|random|module:function",
    help="Let this play the episodes of each final score, and give the differences.",
)
@jobs_flag
@_experiment_flags(10)
def compare(vary: dict[str, list[Any]], baseline: str | None, **arguments: Any) -> None:
    """Which setting is better? Every combination of the values gets the same budget."""
    _run_bench("compare", {"vary": vary, "baseline": baseline}, **arguments)


@click.command(cls=GroupedCommand)
@click.option(
    "--trials", type=click.IntRange(1, 2000), default=40, help="Runs of the search, in all.  [40]"
)
@vary_flag("An option and its values in order, beside or in place of those that are searched.")
@jobs_flag
@_experiment_flags(8, seeds_help="Fresh seeds on which the winner meets the defaults.")
def tune(trials: int, seeds: int, vary: dict[str, list[Any]], as_json: bool, **flags: Any) -> None:
    """Search for good options on ENV, and write them to DIR/best.toml for `train --config`.

    Each trial gets --steps or --seconds, or else the budget. Options that you give stay as given.
    """
    from .experiments.analysis.results import read_results
    from .studies import run_search
    from .trainer.options.texts import arguments_text

    def work(signals: Signals) -> dict[str, Any]:
        result = run_search(_request(**flags), vary, trials, seeds, signals)
        return result.summary | {"folder": str(result.path)}

    def show(found: dict[str, Any]) -> None:
        if "folder" in found:  # an interrupted search may still hold an earlier one's check
            check = Path(found["folder"], found["check"])
            _print_bench(read_results(check / "bench.json"), check)
            best = shlex.quote(readable(Path(found["folder"], "best.toml")))
            click.echo(f"\nBest options: {arguments_text(found['options']) or 'the defaults'}")
            click.echo(f"Train with them: yimpala train --config {best}")

    perform(work, as_json, show)


def _request(
    env: str | None,
    preset: str | None,
    file: str | None,
    trust: bool,
    out: str | None,
    quiet: bool,
    jobs: int | None = None,
    **flags: Any,
) -> "Request":
    from .experiments.running.request import Request

    command = readable(shlex.join(["yimpala", *sys.argv[1:]]))
    return Request(
        env,
        given(flags),
        preset,
        file,
        command,
        trust=trust,
        jobs=jobs,
        out=out,
        progress=not quiet,
    )


def _run_bench(kind: str, own: dict[str, Any], seeds: int, as_json: bool, **flags: Any) -> None:
    """Run a bench of this kind with its `own` arguments, and print the result."""
    from .experiments.analysis.results import Results
    from .studies import run_bench

    request = _request(**flags)
    folder = Path(request.out) if request.out else None

    def work(signals: Signals) -> dict[str, Any]:
        nonlocal folder
        result = run_bench(kind, request, own | {"seeds": seeds}, signals)
        folder = folder or Path(os.path.relpath(result.path))
        return result.summary

    perform(work, as_json, lambda found: _print_bench(msgspec.convert(found, Results), folder))


def _print_bench(results: "Results", folder: Path | None) -> None:
    from rich.console import Console

    from .report.terminal.benches import render
    from .trainer.options.masking import without_credentials

    console = Console()
    console.width = console.width if console.is_terminal else 120
    console.print(render(without_credentials(results), folder))
