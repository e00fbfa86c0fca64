"""The command line. Commands import their machinery late, so that `--help` is quick."""

import contextlib
import functools
import gc
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from .bench import bench, tune
from .console import json_flag, open_closed_streams, perform, perform_and_save, quiet_flag
from .core.errors import InputError, RunError, warn
from .core.files import readable
from .core.garbage import flush_files, gc_paused
from .core.processes import lifelines
from .flags import (
    Command,
    GroupedCommand,
    config_flags,
    given,
    resume_flags,
    training_flags,
    trust_flag,
)

best_flag = click.option(
    "--best", is_flag=True, help="Take the best policy: the last, unless an earlier one beat it."
)
episodes_flag = click.option(
    "--episodes", type=click.IntRange(1), default=100, help="Episodes to play.  [100]"
)
seed_flag = click.option(
    "--seed", type=click.IntRange(0), default=0, help="From which their seeds are drawn.  [0]"
)
max_steps_flag = click.option(
    "--max-steps",
    type=click.IntRange(1),
    help="Cut episodes here.  [each is played to its end]",
)
sample_flag = click.option(
    "--sample", is_flag=True, help="Sample actions, in place of the likeliest."
)


def environment_flags(command: Command) -> Command:
    """Give a command the options that change a run's environment."""
    for option in (
        trust_flag,
        click.option("--no-wrappers", is_flag=True, help="Leave out the run's own wrappers."),
        click.option("--wrapper", "wrappers", multiple=True, help="One more wrapper. Repeatable."),
        config_flags(["env_args"]),
        click.option("--env", metavar="ENV", help="Another environment, with its own arguments."),
    ):
        command = option(command)
    return command


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="yimpala")
def yimpala() -> None:
    """Asynchronous actor-learner reinforcement learning on openYuanrong."""


@yimpala.command(cls=GroupedCommand)
@click.argument("env", required=False)
@click.option("--out", metavar="RUN", help="A new folder for the run.  [runs/ENV-TIME]")
@click.option(
    "--dry-run/--no-dry-run",
    default=None,
    help="List every setting with its origin. Nothing is trained or written.",
)
@json_flag
@quiet_flag
@training_flags()
def train(env: str | None, out: str | None, as_json: bool, quiet: bool, **flags: Any) -> None:
    """Train an agent on ENV: an id, module:Id-v0, module:Class or module:function.

    With no stop option, the run ends at the environment's reward threshold or its budget.
    A preset for the environment or the algorithm may change the defaults in brackets.
    """
    with gc_paused():
        from .trainer import commands
        from .trainer.planning.dry_run import is_dry_run, listing_of, listing_text
        from .trainer.planning.resolving import resolve

    preset, file, trust, dry_run = (flags.pop(x) for x in ("preset", "file", "trust", "dry_run"))
    planned = functools.partial(resolve, env, given(flags), preset, file, trust)
    if is_dry_run(dry_run, file):
        perform(lambda _: listing_of(planned()), as_json, lambda x: click.echo(listing_text(x)))
    perform(lambda signals: commands.train(planned, out, not quiet, signals), as_json)


@contextlib.contextmanager
def _hosting_environments() -> Iterator[None]:
    """For commands that play in this process: leave the files whole, and no simulator running."""
    gc.freeze()  # or `flush_files` would walk all that has been imported
    with lifelines.guarded(keep_on_success=False):
        try:
            yield
        finally:
            flush_files()


@yimpala.command(cls=GroupedCommand)
@click.argument("run")
@resume_flags
@click.option(
    "--keep-buffer",
    is_flag=True,
    help="Go on with the replay buffer although the environment has changed, or take it back.",
)
@trust_flag
@json_flag
@quiet_flag
def resume(run: str, env: str | None, as_json: bool, quiet: bool, **flags: Any) -> None:
    """Go on from RUN's last checkpoint, with any changes to its options.

    --steps and --seconds are totals for the whole run. An option that you leave out stays as it
    was, and `none` unsets one.
    """
    from .trainer import commands

    own = {name: flags.pop(name) for name in ("trust", "keep_buffer")}
    resumed = functools.partial(commands.resume, run, env, given(flags), not quiet, **own)
    perform(resumed, as_json)


@yimpala.command("eval")
@click.argument("run")
@episodes_flag
@seed_flag
@best_flag
@sample_flag
@max_steps_flag
@click.option(
    "--envs",
    type=click.IntRange(1),
    help="Copies that share the episodes.  [1, or up to 16 of a stock environment]",
)
@click.option(
    "--against",
    metavar="RUN|random|module:function",
    help="In a game, take each side in turn against this opponent.",
)
@click.option(
    "--baseline",
    metavar="RUN|random|module:function",
    help="Let this play the same episodes, and give the difference.",
)
@click.option("--training-env", is_flag=True, help="Score a run on that, not on its held-out data.")
@environment_flags
@click.option("--video", metavar="FILE", help="Write the first episode as a .gif or an .mp4.")
@json_flag
def evaluate(run: str, as_json: bool, **options: Any) -> None:
    """Score RUN's policy on the stock environment, with its likeliest actions.

    A run with held-out data is scored on that. RUN may also be a policy file, random or
    module:function, with --env.
    """
    from . import functions
    from .report.terminal.scores import score_lines

    def show(score: dict[str, Any]) -> None:
        click.echo(score_lines(score, "The best policy of " * options["best"] + readable(run)))
        if options["video"]:
            click.echo(f"Saved {click.format_filename(options['video'])}")

    with _hosting_environments():
        perform(lambda _: functions.evaluate(run, **given(options)), as_json, show)


@yimpala.command()
@click.argument("runs", metavar="RUN...", nargs=-1, required=True, type=Path)
@click.option(
    "--out",
    metavar="FILE",
    type=Path,
    help="An .html file, or a .png for the curves alone.  [RUN/report.html, or report.html]",
)
@click.option("--replay/--no-replay", default=True, help="Film episodes of one run.  [true]")
@trust_flag
def report(runs: tuple[Path, ...], out: Path | None, replay: bool, trust: bool) -> None:
    """Make one self-contained page of a run, of several side by side, or of a bench or a search."""
    from .report import reporting
    from .trainer.display import Display

    file = out or Path(runs[0] if len(runs) == 1 and runs[0].is_dir() else "", "report.html")
    remark = Display(progress=True).remark
    perform_and_save(
        file, lambda: reporting.report(runs, file, videos=replay, remark=remark, trust=trust)
    )


@yimpala.command()
@click.argument("run")
@click.option("--onnx", metavar="FILE", required=True, type=Path, help="The .onnx file to write.")
@best_flag
@click.option("--agent", metavar="NAME", help="In a game, the agent that it is to act for.")
@click.option("--named-inputs", is_flag=True, help="An input for each key of a Dict observation.")
@trust_flag
def export(run: str, onnx: Path, **options: Any) -> None:
    """Write RUN's policy as a graph from the environment's observation to its action."""
    from . import functions

    perform_and_save(onnx, lambda: functions.export(run, onnx=onnx, **options))


@yimpala.command()
@click.argument("run")
@click.option("--dataset", metavar="ID", required=True, help="A new id, such as lander/expert-v0.")
@episodes_flag
@seed_flag
@best_flag
@sample_flag
@max_steps_flag
@environment_flags
@json_flag
@quiet_flag
def record(run: str, as_json: bool, quiet: bool, **options: Any) -> None:
    """Save episodes of RUN's policy as a Minari dataset. With --env, RUN may be module:function."""
    from . import functions
    from .report.terminal.scores import remarks
    from .trainer.display import score_text

    def show(found: dict[str, Any]) -> None:
        click.echo(
            f"Saved {found['episodes']:,} episodes, {found['steps']:,} steps, mean return "
            f"{score_text(found['mean_return'])}, in {readable(found['path'])}{remarks(found)}"
        )

    with _hosting_environments():
        perform(
            lambda _: functions.record(run, progress=not quiet, **given(options)), as_json, show
        )


@yimpala.command()
@click.argument("dataset")
@click.option("--out", metavar="RUN", help="A new folder for the policy.  [runs/DATASET-TIME]")
@click.option("--env", metavar="ENV", help="Where to score it.  [the dataset's environment]")
@episodes_flag
@click.option(
    "--epochs", metavar="N", help="Passes over the dataset.  [10, or more if it is small]"
)
@click.option("--lr", metavar="N", help="Adam's first learning rate.  [0.001]")
@config_flags(("model", "hidden", "activation", "device", "precision", "gamma", "seed"))
@config_flags(("env_args", "wrappers", "note"))
@trust_flag
@json_flag
@quiet_flag
def pretrain(dataset: str, trust: bool, as_json: bool, quiet: bool, **flags: Any) -> None:
    """Clone the behaviour in a Minari DATASET. `train --init RUN` goes on from the result."""
    from .trainer import pretraining
    from .trainer.display import score_text
    from .trainer.progress.records import CloneSummary

    def show(summary: CloneSummary) -> None:
        for key, words in (
            ("dataset_return", "Mean return in the dataset"),
            ("mean_return", "Mean return of the clone"),
            ("normalized_score", "Normalised score"),
        ):
            if (value := getattr(summary, key)) is not None:
                cut = " (cut short)" if key == "mean_return" and summary.cut_episodes else ""
                click.echo(f"{words}: {score_text(value)}{cut}")
        click.echo(f"Saved in {readable(summary.run)}")

    out, env, episodes = (flags.pop(name) for name in ("out", "env", "episodes"))
    options = given(flags)
    perform(
        lambda _: pretraining.pretrain(dataset, out, env, episodes, options, not quiet, trust),
        as_json,
        show,
    )


@yimpala.command("runs")
@click.argument("folder", metavar="[DIR]", default="runs", type=Path)
@click.option(
    "--sort",
    metavar="KEY",
    default="saved",
    help="score, steps, time, status, note, run or an option.  [saved: the newest comes last]",
)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list, and nothing else.")
def list_runs(folder: Path, sort: str, as_json: bool) -> None:
    """List the runs under DIR, or under runs/, with the options that differ among them."""
    from .experiments import listing
    from .report.terminal.run_list import render

    perform(lambda _: listing.runs(folder, sort=sort), as_json, lambda x: click.echo(render(x)))


@yimpala.command()
@json_flag
def doctor(as_json: bool) -> None:
    """Show what is installed and usable here, and the remedy for what is not."""
    from .report.terminal import doctor as doctor_table
    from .trainer.diagnostics.doctor import examine

    perform(lambda _: examine(), as_json, doctor_table.show)


yimpala.add_command(bench)
yimpala.add_command(tune)


def main() -> None:
    """The `yimpala` command."""
    open_closed_streams()
    try:
        yimpala(standalone_mode=False)
    except (InputError, RunError) as error:
        warn(f"Error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except click.Abort as abort:
        if isinstance(abort.__cause__, EOFError):  # which click takes for Ctrl-D at a prompt
            raise abort.__cause__ from None
        sys.exit(128 + signal.SIGINT)  # Ctrl-C with no run under way
    finally:
        gc.freeze()  # or Python would spend 0.3 s on collecting garbage as it exits
