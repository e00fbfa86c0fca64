"""Reports as one HTML file each, with the style, the script and the data inside."""

import base64
import dataclasses
import html
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from ..actors.envs.factory import EnvSource
from ..core.errors import InputError, RunError
from ..core.files import check_target, scratch_folder, write_whole
from ..experiments.folders import open_folder
from ..experiments.request import label_of, value_text
from ..experiments.results import Results
from ..experiments.tuning.tuner import Tuning
from ..experiments.verdict import details
from ..learner.algorithm import algorithm_named
from ..trainer.display import brief
from ..trainer.storage.folder import kind_of
from . import bench_table
from .clips import milestone_clips
from .colours import colours
from .comparing import compared
from .lines import Columns, with_bands
from .outcome import outcome
from .paths import without_paths
from .plots import bench_plot, run_plot
from .runs import RunRecord, read_runs
from .settings import Setting, differing_options, grouped
from .video import Clip

MAX_RUNS, MAX_SETTINGS = 1000, 30

# Beside the return, and before the user's own. A chart with nothing to show is left out.
_CHARTS = {
    "policy_loss": "Policy loss",
    "value_loss": "Value loss",
    "entropy": "Entropy",
    "steps_per_second": "Steps a second",
    "staleness_mean": "Staleness, in versions",
    "replay_staleness": "Age of replayed data, in versions",
    "queue_depth": "Queue depth, in trajectories",
}

_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "page"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    finalize=lambda value: without_paths(value) if type(value) is str else value,
)
_templates.filters |= {"brief": brief, "typed": value_text}


@dataclasses.dataclass(frozen=True, repr=False)
class Page:
    """A report, which a notebook shows in place."""

    html: str

    def _repr_html_(self) -> str:
        frame = 'sandbox="allow-scripts" style="width: 100%; height: 780px; border: 0"'
        return f'<iframe {frame} srcdoc="{html.escape(self.html)}"></iframe>'


class _Line(NamedTuple):
    """A run or a setting in the charts."""

    name: str
    columns: Columns
    target: float | None
    goal: str = "mean_return"  # the column that is held against the target


def _line(name: str, run: RunRecord, columns: Columns) -> _Line:
    goal = run.summary.target_of if run.has_wrappers else "mean_return"
    return _Line(name, columns, run.summary.target_return, goal)


def report(
    paths: Sequence[Path],
    out: Path | None,
    env: EnvSource | None = None,
    videos: bool = True,
    remark: Callable[[str], None] = lambda _: None,
    trust: bool = False,
) -> Page:
    """The report of one or more runs, a bench or a search. `out` is an HTML or a PNG file."""
    picture = out is not None and check_target(out, ".html", ".png") == ".png"
    if not 0 < len(paths) <= MAX_RUNS:
        raise InputError(f"A report takes 1 to {MAX_RUNS} runs, not {len(paths)}.")
    if studies := [path for path in paths if kind_of(path) in ("bench", "search")]:
        if len(paths) > 1:
            raise InputError(f"{studies[0]} is a bench, which gets a report of its own.")
        results, tuning = _experiment(paths[0])
        page = _bench_page(results, tuning)
        if out and picture:
            bench_plot.save(results, out)
    else:
        runs = read_runs(list(paths))
        if len(settings := grouped(runs)) > MAX_SETTINGS:
            raise InputError(
                f"These runs have {len(settings)} different settings, and a report takes up to "
                f"{MAX_SETTINGS}. Runs that differ only in their seed count as one."
            )
        if len(runs) > 1:
            page = _comparison_page(runs, settings)
        else:
            clips = _clips(runs[0], env, remark, trust) if videos and not picture else ({}, None)
            page = _run_page(runs[0], *clips)
        if out and picture:
            run_plot.save(settings, out)
    if out and not picture:
        write_whole(out, page.encode(errors="replace"))
    return Page(page)


def _experiment(folder: Path) -> tuple[Results, Tuning | None]:
    """A bench, or a search with the bench that checked its winner."""
    match open_folder(folder):
        case Tuning(check=str(check)) as tuning:
            return _experiment(folder / check)[0], tuning
        case Tuning():
            raise InputError(f"The search in {folder} has not ended. Repeat its command.")
        case Results() as results if results.trials:
            return results, None
    raise InputError(f"No run of the bench in {folder} has finished yet.")


def _clips(
    run: RunRecord, env: EnvSource | None, remark: Callable[[str], None], trust: bool
) -> tuple[dict[int, Clip], str | None]:
    """The videos, or why there are none."""
    try:
        return milestone_clips(run.folder, env, remark, trust), None
    except (InputError, RunError) as error:
        remark(f"The report has no replay. {error}")
        return {}, str(error).splitlines()[-1]


def _run_page(run: RunRecord, clips: dict[int, Clip], no_video: str | None) -> str:
    columns = with_bands(run.columns(clips))
    played = [
        vars(clip)
        | {"version": version, "video": clip.video and _data_url("video/mp4", clip.video)}
        for version, clip in clips.items()
    ]
    return _render(
        "run.html",
        [_line(run.name, run, columns)],
        run=run,
        findings=outcome(run, columns),
        clips=played,
        no_video=no_video,
        unsaved=run.folder.unsaved() if clips else None,
    )


def _comparison_page(runs: list[RunRecord], settings: list[Setting]) -> str:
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
    return _render(
        "comparison.html",
        [_line(setting.name, setting.runs[0], setting.columns) for setting in settings],
        scored_by=scored_by if any(run.has_wrappers for run in runs) else "mean_return",
        runs=runs,
        settings=settings,
        findings=findings,
        differing=differing_options(runs),
        figures=bench_table.compared_columns(found) if alike else [],
        interval=bench_table.interval_name(min(len(setting.runs) for setting in settings)),
    )


def _bench_page(results: Results, tuning: Tuning | None) -> str:
    with scratch_folder() as folder:
        bench_plot.save(results, file := Path(folder, "bench.png"))
        picture = _data_url("image/png", file.read_bytes())
    sheet, labels = bench_table.sheet(results), [row.label for row in results.rows]
    if tuning:
        options = label_of(tuning.options) or "the defaults"
        sheet.findings.insert(1, f"After {len(tuning.trials)} trials, best.toml has {options}.")
    return _render(
        "bench.html",
        [_Line(x, bench_plot.return_curves(results, x), results.target_on_curves) for x in labels],
        kind="tune" if tuning else results.kind,
        sheet=sheet,
        self_play=bench_table.is_self_play(results),
        findings=sheet.findings,
        figures=bench_table.columns_of(results),
        times=bench_table.time_shares(results.rows[0]) if len(labels) == 1 else {},
        picture=picture,
    )


def _render(template: str, drawn: Sequence[_Line], **rest: Any) -> str:
    """A page whose charts have these lines."""
    shades = colours(len(drawn)) if len(drawn) > 1 else ["var(--accent)"]
    lines = [
        line._asdict() | {"name": without_paths(line.name), "colour": colour}
        for line, colour in zip(drawn, shades, strict=True)
    ]
    known = dict.fromkeys(
        name
        for line in drawn
        for name, values in line.columns.items()
        if any(value is not None for value in values)
    )
    own = (name for name in known if "/" in name and name.rpartition(":")[0] not in known)
    titles = {"mean_length": "Episode length"} | {x: x.partition("/")[2] for x in own} | _CHARTS
    for run in rest.get("runs") or filter(None, [rest.get("run")]):
        titles |= {name: name.capitalize() for name in algorithm_named(run.summary.algo).figures}
    if any(line.columns.get("task_return") != line.columns.get("mean_return") for line in drawn):
        shown = rest.get("scored_by") == "task_return"  # in the large chart
        other = ("mean_return", "Return with") if shown else ("task_return", "Return without")
        titles = {other[0]: f"{other[1]} wrappers"} | titles
    charts = {name: title for name, title in titles.items() if name in known}
    return _templates.get_template(template).render(lines=lines, charts=charts, **rest)


def _data_url(kind: str, data: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"
