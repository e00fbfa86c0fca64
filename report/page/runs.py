"""The page of one run, and that of several side by side."""

from collections.abc import Callable, Sequence
from typing import Any

from ...experiments.verdict import details
from ...trainer.display import brief
from ...trainer.options.texts import value_text
from .. import bench_table, meanings
from ..colours import colours
from ..comparing import compared, shares_held_out
from ..lines import Columns, with_bands
from ..outcome import outcome
from ..runs import RunRecord
from ..settings import Setting, differing_options
from ..video import Clip
from .charts import ACCENT, GREEN, ORANGE, Line
from .rendering import data_url, render, small_charts


def run_page(run: RunRecord, clips: dict[int, Clip], no_video: str | None) -> str:
    """With a video of some versions, or the reason why there is none."""
    columns, evaluations = with_bands(run.columns(clips)), run.evaluations()
    lines = [
        _line(
            "against a random player" if run.settings["self_play"] else "training",
            run,
            columns,
            ACCENT,
        )
    ]
    charts = small_charts(lines, [run], "mean_return")
    cards = {"steps": "Steps", "mean": "Mean return", "best": "Best return"}
    if evaluations["env_steps"]:
        lines.append(Line(_evaluation_name(run), evaluations, ORANGE, style="dashed"))
        cards = {"steps": "Steps", "mean": "Mean return", "evaluation": lines[-1].name.capitalize()}
    elif run.settings["self_play"]:
        cards = {"steps": "Steps", "mean": "Mean return", "rating": "Rating"}
    cards |= {"speed": "Speed"}
    cards |= {"age": "Age of replayed data"} if run.is_off_policy else {"staleness": "Staleness"}
    played = [
        vars(clip) | {"version": version, "video": clip.video and data_url("video/mp4", clip.video)}
        for version, clip in clips.items()
    ]
    return render(
        "run.html",
        [*lines, *_best(run)],
        _baselines([run]),
        run.changes(),
        run=run,
        charts=charts,
        cards=cards | {"stage": "Stage"},
        findings=outcome(run, columns),
        staleness=meanings.staleness(run, columns),
        time=meanings.time_use(run),
        clips=played,
        no_video=no_video,
        unsaved=run.folder.unsaved() if clips else None,
    )


def comparison_page(runs: list[RunRecord], settings: list[Setting]) -> str:
    """Runs that differ only in their seed are one line."""
    found, scored_by, cautions = compared(settings)
    names = {run.summary.task.name for run in runs} - {None}
    alike = len({run.summary.env for run in runs}) == 1 and len(names) < 2
    if not alike:
        findings = ["These runs are on different environments, so none can be called better."]
    elif len(settings) == 1:
        solved = sum(run.summary.solved for run in runs)
        reached = f", and {solved} reached the target" if runs[0].summary.target_return else ""
        findings = [f"These {len(runs)} runs have the same settings{reached}."]
    else:
        findings = [found.verdict, *details(found)]
    findings[1:1] = cautions
    coloured = list(zip(settings, colours(len(settings)), strict=True))
    lines = [_line(own.name, own.runs[0], own.columns, colour) for own, colour in coloured]
    large = scored_by if any(run.has_wrappers for run in runs) else "mean_return"
    evaluated = [
        Line(
            f"{own.name}, {_evaluation_name(own.runs[0])}", own.evaluations, colour, style="dashed"
        )
        for own, colour in coloured
        if own.evaluations["env_steps"]
    ]

    def texts(of: Callable[[RunRecord], Any]) -> list[str]:
        return [", ".join(dict.fromkeys(value_text(of(run)) for run in s.runs)) for s in settings]

    facts = {
        "Status": texts(lambda run: run.status),
        "Note": texts(lambda run: run.settings["note"]),
        "Simulated": texts(lambda run: run.summary.simulated or ""),
        "Steps": texts(lambda run: brief(run.latest.env_steps)),
        "Changed": texts(_changes),
        "Mean staleness": list(map(_staleness, settings)),
        "Runs": texts(lambda run: run.name) if len(runs) > len(settings) else [],
    }
    return render(
        "comparison.html",
        lines + evaluated,
        _baselines(runs) if alike else [],
        scored_by=large,
        charts=small_charts(lines, runs, large),
        runs=runs,
        settings=settings,
        findings=findings,
        held_out=shares_held_out(runs),
        facts={title: row for title, row in facts.items() if any(row)},
        differing={x: texts(lambda r: r.settings[x]) for x in differing_options(runs)},  # noqa: B023
        figures=bench_table.compared_columns(found) if alike else [],
        interval=bench_table.interval_name(min(len(setting.runs) for setting in settings)),
    )


def _line(name: str, run: RunRecord, columns: Columns, colour: str) -> Line:
    goal = run.summary.target_of if run.has_wrappers else "mean_return"
    return Line(name, columns, colour, run.summary.target_return, goal)


def _evaluation_name(run: RunRecord) -> str:
    return "held out" if run.settings["eval_env_args"] else "evaluation"


def _best(run: RunRecord) -> list[Line]:
    """The policy that `--best` takes."""
    if not (best := run.summary.best_eval or run.summary.peak):
        return []
    name = f"best policy: {best.mean_return:.4g} after {brief(best.env_steps)} steps"
    columns: Columns = {"env_steps": [best.env_steps], "mean_return": [best.mean_return]}
    columns["train_seconds"] = [run.seconds_at(best.env_steps)]
    return [Line(name, columns, GREEN, style="best")]


def _baselines(runs: Sequence[RunRecord]) -> list[dict[str, Any]]:
    """One line for each name, on each task that all the runs share."""
    found = {}
    for run in runs:
        for own in run.baselines():
            if any(
                own.task not in (r.summary.task.fingerprint, r.summary.task.held_out) for r in runs
            ):
                continue
            name = ", ".join(filter(None, (own.name, run.data_of(own))))
            returns = {"mean_return": own.mean_return, "task_return": own.task_return}
            found[own.name, own.task] = {"name": name, **returns}
    return list(found.values())


def _changes(run: RunRecord) -> str:
    return "; ".join(f"{x['text']} at step {x['env_steps']:,}" for x in run.changes())


def _staleness(setting: Setting) -> str:
    means = [run.summary.staleness.mean for run in setting.runs if not run.is_off_policy]
    return f"{sum(means) / len(means):.2f}" if means else ""
