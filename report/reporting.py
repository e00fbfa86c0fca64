"""The `report` command: from folders to a page or a picture."""

import dataclasses
import html
from collections.abc import Callable, Sequence
from pathlib import Path

from ..actors.envs.factory import EnvSource
from ..core.errors import InputError, RunError
from ..core.files import check_target, write_whole
from ..experiments.analysis.results import Results, read_results
from ..experiments.tuning.tuner import read_tuning
from ..trainer.options.masking import Mask, shareable
from ..trainer.storage.kinds import kind_of
from .content.run_record import RunRecord, read_runs
from .content.settings import grouped
from .page.benches import bench_page
from .page.runs import comparison_page, run_page
from .page.searches import search_page
from .plots import bench_plot, run_plot
from .video.clips import milestone_clips
from .video.recorder import Clip

MAX_RUNS, MAX_SETTINGS = 1000, 30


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
    videos: bool = True,
    remark: Callable[[str], None] = lambda _: None,
    trust: bool = False,
) -> Page:
    """The page of one or more runs, a bench or a search. It is also written to any `out`.

    `out` is an HTML file, or a PNG file for the curves alone. Only a single run gets `videos`.
    """
    is_picture = out is not None and check_target(out, ".html", ".png") == ".png"
    if not 0 < len(paths) <= MAX_RUNS:
        raise InputError(f"A report takes 1 to {MAX_RUNS} runs, not {len(paths)}.")
    if studies := [path for path in paths if kind_of(path) in ("bench", "search")]:
        if len(paths) > 1:
            raise InputError(f"{studies[0]} is a bench, which gets a report of its own.")
        results, page = _experiment_page(paths[0])
        if out and is_picture:
            if not results:
                raise InputError(f"The search in {paths[0]} has not ended. Repeat its command.")
            bench_plot.save(results, out)
    else:
        runs = read_runs(list(paths))
        if len(settings := grouped(runs)) > MAX_SETTINGS:
            raise InputError(
                f"These runs have {len(settings)} different settings, and a report takes up to "
                f"{MAX_SETTINGS}. Runs that differ only in their seed count as one."
            )
        if len(runs) > 1:
            page = comparison_page(runs, settings)
        else:
            clips = _clips(runs[0], env, remark, trust) if videos and not is_picture else ({}, None)
            page = run_page(runs[0], *clips)
        if out and is_picture:
            run_plot.save(settings, out)
    if out and not is_picture:
        write_whole(out, page.encode(errors="replace"))
    return Page(page)


def _experiment_page(folder: Path) -> tuple[Results | None, str]:
    """A bench's results and page. For a search, the results are those of its winner's check."""
    if kind_of(folder) == "bench":
        if (results := read_results(folder / "bench.json")).trials:
            return results, bench_page(shareable(results))
    elif (tuning := read_tuning(folder / "tune.json")).trials:
        check = read_results(folder / tuning.check / "bench.json") if tuning.check else None
        return check, search_page(*shareable((tuning, check)))
    raise InputError(f"No run in {folder} has finished yet.")


def _clips(
    run: RunRecord, env: EnvSource | None, remark: Callable[[str], None], trust: bool
) -> tuple[dict[int, Clip], str | None]:
    """A run's videos by version or, if there can be none, the reason."""
    try:
        return milestone_clips(run, env, remark, trust), None
    except (InputError, RunError) as error:
        remark(f"The report has no video. {error}")
        return {}, Mask([run.folder.settings(), str(error)])(str(error).splitlines()[-1])
