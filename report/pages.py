"""Reports as one HTML file each, with the style, the script and the data inside."""

import base64
import dataclasses
import html
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jinja2

from ..actors.envs.factory import EnvSource
from ..core.errors import InputError, RunError
from ..core.files import check_target, scratch_folder, write_whole
from ..trainer.display import brief
from ..trainer.experiments.results import Results, read_results
from . import bench_plot, bench_table, run_plot
from .clips import milestone_clips
from .runs import RunRecord, read_runs
from .video import Clip

MAX_RUNS = 30

_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "page"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
)
_templates.filters["brief"] = brief


@dataclasses.dataclass(frozen=True, repr=False)
class Page:
    """A report, which a notebook shows in place."""

    html: str

    def _repr_html_(self) -> str:
        frame = 'sandbox="allow-scripts" style="width: 100%; height: 780px; border: 0"'
        return f'<iframe {frame} srcdoc="{html.escape(self.html)}"></iframe>'


def report(
    paths: Sequence[Path],
    out: Path | None,
    env: EnvSource | None = None,
    replay: bool = True,
    remark: Callable[[str], None] = lambda _: None,
) -> Page:
    """The report of a run, of several, or of a bench. `out` is an HTML or a PNG file."""
    picture = out is not None and check_target(out, ".html", ".png") == ".png"
    if not 0 < len(paths) <= MAX_RUNS:
        raise InputError(f"A report takes 1 to {MAX_RUNS} runs, not {len(paths)}.")
    if benches := [path for path in paths if (path / "bench.json").exists()]:
        if len(paths) > 1:
            raise InputError(f"{benches[0]} is a bench, which gets a report of its own.")
        results = read_results(benches[0] / "bench.json")
        page = _bench_page(results)
        if out and picture:
            bench_plot.save(results, out)
    else:
        runs = read_runs(list(paths))
        clips, no_replay = {}, None
        if replay and len(runs) == 1 and not picture:
            try:
                clips = milestone_clips(runs[0].folder, env, remark)
            except (InputError, RunError) as error:
                no_replay = str(error).splitlines()[-1]
                remark(f"The report has no replay. {error}")
        page = _runs_page(runs, clips, no_replay)
        if out and picture:
            run_plot.save(runs, out)
    if out and not picture:
        write_whole(out, page.encode(errors="replace"))
    return Page(page)


def _data_url(kind: str, data: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"


def _runs_page(runs: list[RunRecord], clips: dict[int, Clip], no_replay: str | None) -> str:
    settings = {name: [_setting(run.settings[name]) for run in runs] for name in runs[0].settings}
    if len(runs) > 1:
        settings = {name: values for name, values in settings.items() if len(set(values)) > 1}
    data = {
        "runs": [
            {"name": run.name, "target": run.summary["target_return"], **run.columns(clips)}
            for run in runs
        ],
        "clips": [
            vars(clip)
            | {"version": version, "video": clip.video and _data_url("video/mp4", clip.video)}
            for version, clip in clips.items()
        ],
    }
    template = _templates.get_template("run.html" if len(runs) == 1 else "comparison.html")
    unsaved = runs[0].folder.unsaved() if clips else None
    return template.render(
        runs=runs, settings=settings, data=data, no_replay=no_replay, unsaved=unsaved
    )


def _setting(value: Any) -> str:
    if isinstance(value, tuple):
        return ", ".join(map(str, value)) or "none"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def _bench_page(results: Results) -> str:
    with scratch_folder() as folder:
        bench_plot.save(results, file := Path(folder, "bench.png"))
        picture = _data_url("image/png", file.read_bytes())
    return _templates.get_template("bench.html").render(
        kind=results.kind, sheet=bench_table.sheet(results), picture=picture
    )
