"""The page of one run, and that of several side by side."""

from collections.abc import Callable, Sequence
from typing import Any

from ...experiments.analysis.verdict import details
from ...trainer.display import brief
from ...trainer.options.texts import value_text
from ..colours import colours
from ..content import bench_table, meanings, stored_scores
from ..content.comparing import are_comparable, compared
from ..content.curves import Columns, curves_note, evaluation_name, with_bands
from ..content.outcome import outcome
from ..content.run_record import RATING, RunRecord
from ..content.settings import Setting, differing_options
from ..video.recorder import Clip
from .charts import ACCENT, GREEN, ORANGE, Line
from .rendering import data_url, render, small_charts


def run_page(run: RunRecord, clips: dict[int, Clip], no_video: str | None) -> str:
    """One run's page as HTML, with `clips` of some versions, or `no_video` to say why not."""
    columns, objective, large = with_bands(run.columns(clips)), run.objective, run.return_key
    lines = [_line("training", run, columns, ACCENT)]
    if has_evaluations := bool(run.evaluations["env_steps"]):
        how = run.newest.last_eval and run.newest.last_eval.conditions
        name = evaluation_name(objective) + (f", {how.episodes:,} episodes each" if how else "")
        lines.append(Line(name, run.evaluations, ORANGE, style="dashed"))
    cards = {"steps": "Steps", "mean": "Training return", "episodes": "Episodes"}
    if not objective.training_counts:
        cards = {"steps": "Steps", "evaluation": objective.label.capitalize(), "rating": "Rating"}
    elif has_evaluations:
        cards = {"steps": "Steps", "mean": "Training return"}
        cards["evaluation"] = evaluation_name(objective).capitalize()
    cards |= {"speed": "Speed"}
    cards |= {"age": "Age of replayed data"} if run.is_off_policy else {"staleness": "Staleness"}
    played = [
        vars(clip) | {"version": version, "video": clip.video and data_url("video/mp4", clip.video)}
        for version, clip in clips.items()
    ]
    return render(
        "run.html",
        [*lines, *_best_mark(run, columns)],
        run.changes,
        run=run,
        large=large,
        rating=RATING,
        curves=curves_note(objective, has_evaluations),
        charts=small_charts(lines, [run], large),
        cards=cards,
        **_score_table([run]),
        findings=outcome(run, columns),
        staleness=meanings.staleness(run, columns),
        time=meanings.time_use(run),
        clips=played,
        no_video=no_video,
        unsaved=run.folder.unsaved() if clips else None,
    )


def comparison_page(runs: list[RunRecord], settings: list[Setting]) -> str:
    """The page of several runs as HTML. Runs that differ only in their seed are one line."""
    found, scored_by, cautions, method = compared(settings)
    if not (alike := are_comparable(runs)):
        findings = [
            "These runs have different environments or opponents, so none can be called better."
        ]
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
    evaluated = []
    for own, colour in coloured:
        if own.evaluations["env_steps"]:
            name = f"{own.name}, {evaluation_name(own.runs[0].objective)}"
            evaluated.append(Line(name, own.evaluations, colour, style="dashed"))

    def texts(of: Callable[[RunRecord], Any]) -> list[str]:
        return [", ".join(dict.fromkeys(value_text(of(run)) for run in s.runs)) for s in settings]

    facts = {
        "Status": texts(lambda run: run.status),
        "Note": texts(lambda run: run.settings["note"]),
        "Simulated": texts(lambda run: run.summary.simulated or ""),
        "Steps": texts(lambda run: brief(run.latest.env_steps)),
        "Changed": texts(_changes_text),
        "Mean staleness": list(map(_staleness_text, settings)),
        "Runs": texts(lambda run: run.name) if len(runs) > len(settings) else [],
    }
    return render(
        "comparison.html",
        lines + evaluated,
        curves=curves_note(runs[0].objective, bool(evaluated)) if alike else "",
        scored_by=large,
        charts=small_charts(lines + evaluated, runs, large),
        runs=runs,
        settings=settings,
        findings=findings,
        method=method,
        **_score_table(runs),
        facts={title: row for title, row in facts.items() if any(row)},
        differing={x: texts(lambda r: r.settings[x]) for x in differing_options(runs)},  # noqa: B023
        figures=bench_table.compared_columns(found) if alike else [],
        interval=bench_table.interval_name(min(len(setting.runs) for setting in settings)),
    )


def _line(name: str, run: RunRecord, columns: Columns, colour: str) -> Line:
    goal = run.summary.target_of if run.has_wrappers else "mean_return"
    return Line(name, columns, colour, target=run.summary.target_return, goal=goal)


def _best_mark(run: RunRecord, training: Columns) -> list[Line]:
    """A mark on a curve for the policy that `--best` takes, unless that is the last."""
    steps, key = run.summary.best.env_steps, run.return_key
    curve = run.evaluations if run.evaluations["env_steps"] else training
    known = [n for n, value in enumerate(curve[key]) if value is not None]
    if steps == run.summary.env_steps or not known:
        return []
    nearest = min(known, key=lambda n: abs(curve["env_steps"][n] - steps))
    columns = {name: [curve[name][nearest]] for name in ("env_steps", "train_seconds", key)}
    return [Line(f"best policy, after {brief(steps)} steps", columns, GREEN, style="best")]


def _score_table(runs: Sequence[RunRecord]) -> dict[str, Any]:
    rows = stored_scores.table_rows(runs)
    shown = rows[: stored_scores.MOST_ROWS]
    return {"scores": (stored_scores.HEADINGS, shown), "scores_left_out": len(rows) - len(shown)}


def _changes_text(run: RunRecord) -> str:
    return "; ".join(f"{x['text']} at step {x['env_steps']:,}" for x in run.changes)


def _staleness_text(setting: Setting) -> str:
    means = [run.summary.staleness.mean for run in setting.runs if not run.is_off_policy]
    return f"{sum(means) / len(means):.2f}" if means else ""
