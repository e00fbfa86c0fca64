"""The page of a bench."""

from pathlib import Path
from typing import Any

from ...core.files import scratch_folder
from ...experiments.analysis.findings import swept_option
from ...experiments.analysis.results import Results
from ..colours import colours
from ..content import bench_table
from ..content.curves import curves_note, evaluation_name, merged_curves
from ..plots import bench_plot
from .charts import ACCENT, SOFT, Line, Plot, Point, Series
from .rendering import data_url, render

_QUESTIONS = {
    "throughput": "How fast is it?",
    "scaling": "What do more workers buy?",
    "modes": "Is async worth it?",
    "compare": "Which setting is better?",
}


def bench_page(results: Results, template: str = "bench.html", **more: Any) -> str:
    """A bench's page as HTML. `more` adds to or replaces the template's variables."""
    with scratch_folder() as folder:
        bench_plot.save(results, file := Path(folder, "bench.png"))
        picture = data_url("image/png", file.read_bytes())
    sheet = bench_table.sheet(results)
    if results.best_run:
        best_run = f"The leader's best run is {results.best_run}, in the bench's folder."
        sheet.findings.append(best_run)
    given: dict[str, Any] = {
        "question": _QUESTIONS[results.kind],
        "sheet": sheet,
        "curves": curves_note(results.objective, any(t.evaluations for t in results.trials)),
        "findings": sheet.findings,
        "figures": bench_table.columns_of(results),
        "plots": [_scaling_plot(results)] if results.kind == "scaling" else [],
        "times": bench_table.time_shares(results.rows[0]) if results.kind == "throughput" else {},
        "picture": picture,
    }
    return render(template, _lines(results), **given | more)


def _lines(results: Results) -> list[Line]:
    trained, evaluated = [], []
    for row, colour in zip(results.rows, colours(len(results.rows)), strict=True):
        trials = results.trials_of(row.label)
        curves = merged_curves([trial.curve for trial in trials])
        trained.append(Line(row.label, curves, colour, target=results.target_on_curves))
        if (curves := merged_curves([trial.evaluations for trial in trials]))["env_steps"]:
            name = f"{row.label}, {evaluation_name(results.objective)}"
            evaluated.append(Line(name, curves, colour, style="dashed"))
    return trained + evaluated


def _scaling_plot(results: Results) -> Plot:
    """Speed against workers. If both actors and threads vary, each number of threads has a line."""
    swept, series = swept_option(results), list[Series]()
    name, timed = swept or "actors", results.timed_rows
    thread_counts = dict.fromkeys(None if swept else row.config["learner_threads"] for row in timed)
    for threads, colour in zip(thread_counts, colours(len(thread_counts)), strict=True):
        rows = (row for row in timed if swept or row.config["learner_threads"] == threads)
        speeds = ((row, row.figures["steps_per_second"]) for row in rows)
        points = [
            Point(row.config[name], speed.median or 0, f"with {row.label}", speed.low, speed.high)
            for row, speed in speeds
        ]
        label = "measured" if swept else f"{threads} learner thread{'' if threads == 1 else 's'}"
        series.append(Series(label, ACCENT if swept else colour, "joined", points))
    counts = sorted({row.config[name] for row in timed})
    first = series[0].points[0]
    each = first.y / first.x  # the speed of one worker
    unit = name.replace("_", " ")
    ideal = [Point(n, each * n, f"if each of {n} were as fast as with {first.x}") for n in counts]
    return Plot(
        f"Steps a second, against {unit}",
        f"on {results.machine['cores']} cores",
        [*series, Series("ideal", SOFT, "dashed", ideal)],
        {count: str(count) for count in counts},
        from_zero=True,
    )
