"""What a benchmark's figures mean, in plain sentences."""

from ..display import brief
from .estimates import MIN_SEEDS, differ
from .results import Results, Row

# A run that keeps this share of the cores busy has none to spare.
_FULL = 0.8


def _median(row: Row, figure: str) -> float:
    return row.figures[figure].median or 0.0


def _out_of_cores(results: Results, row: Row) -> bool:
    return bool(_median(row, "cores_busy") >= _FULL * results.machine["cores"])


def too_short(results: Results) -> list[str]:
    """Name the variants whose time was up before their first update."""
    return [
        f"{row.label}: no batch was trained in the time. Raise --seconds or lower --batch-size."
        for row in results.rows
        if not _median(row, "env_steps")
    ]


def bottleneck(results: Results) -> list[str]:
    """The side that waits less sets the pace, and its largest part is the bottleneck."""
    row = results.rows[0]
    waits = {role: _median(row, f"{role}_waiting") for role in ("actors", "learner")}
    spare = not _out_of_cores(results, row)
    more = "more --actors" if spare else "more cores (these are all busy) with more --actors"
    compiling = "" if results.stepped.startswith("compiled") else ", or a compiled environment"
    smaller = "more --learner-threads, " * spare + "a smaller --hidden, or fewer --epochs"
    calls = "a larger --batch-size, which makes fewer calls"
    parts = {
        "actors": {
            "environment": ("stepping the environment", more + compiling),
            "simulated": ("the simulated delay", "more --actors"),
            "inference": ("choosing actions", f"a smaller --hidden, or {more}"),
            "transport": ("passing weights and trajectories", calls),
        },
        "learner": {
            "gradient": ("computing gradients", smaller),
            "transport": ("passing weights and trajectories", calls),
        },
    }
    role = min(waits, key=waits.__getitem__)
    part = max(parts[role], key=lambda name: _median(row, f"{role}_{name}"))
    cause, remedy = parts[role][part]
    sentences = [
        f"The bottleneck is {cause}, which takes {_median(row, f'{role}_{part}'):.0%} of the "
        f"time of the {role}. To relieve it, try {remedy}."
    ]
    if row.config["mode"] != "async" and min(waits.values()) > 0.2:
        sentences.append(
            f"The barrier costs too: actors wait {waits['actors']:.0%} of the time and the "
            f"learner {waits['learner']:.0%}. With --mode async they would overlap."
        )
    return sentences


def swept_option(results: Results) -> str | None:
    """What a scaling bench varies. None if that is both the actors and the learner's threads."""
    names = ("actors", "learner_threads")
    varied = [name for name in names if len({row.config.get(name) for row in results.rows}) > 1]
    return None if len(varied) > 1 else next(iter(varied), "actors")


def efficiency(results: Results, row: Row) -> float | None:
    """A row's speed per actor, or per thread if only those vary, as a share of the first row's."""
    count = swept_option(results) or "actors"
    first, own = (_median(r, "steps_per_second") / r.config[count] for r in (results.rows[0], row))
    return own / first if first else None


def saturation(results: Results) -> list[str]:
    """The fastest count, and the first at which no core was spare."""
    cores = results.machine["cores"]
    best = max(results.rows, key=lambda row: _median(row, "steps_per_second"))
    sentences = [f"Fastest: {best.label}, at {brief(_median(best, 'steps_per_second'))} steps/s."]
    if full := next((row for row in results.rows if _out_of_cores(results, row)), None):
        return [
            *sentences,
            f"The machine ran out of cores at {full.label}: with the learner, "
            f"{_median(full, 'cores_busy'):.1f} of {cores} were busy. More only share them.",
        ]
    last = results.rows[-1]
    sentences.append(
        f"The machine did not run out of cores: {last.label} kept "
        f"{_median(last, 'cores_busy'):.1f} of {cores} busy."
    )
    if _median(last, "actors_waiting") > _median(last, "learner_waiting"):
        sentences.append("The actors wait for the learner there, so more of them would not help.")
    return sentences


def against_sync(results: Results) -> list[str]:
    """Each other row against sync, with every difference that could be noise called so."""
    base, *others = results.rows
    if others and min(row.runs for row in results.rows) < MIN_SEEDS:
        return [f"With fewer than {MIN_SEEDS} seeds, every difference is within the noise."]
    figures = {"steps_per_second": "speed"}
    if results.target_return is not None:
        figures |= {"seconds_to_target": "time to target", "steps_to_target": "steps to target"}
    figures["final_score"] = "final score"
    sentences = []
    for row in others:
        verdicts = (f"{name} {_verdict(results, row, base, key)}" for key, name in figures.items())
        sentences.append(f"{row.label} against {base.label}: {'; '.join(verdicts)}.")
    return sentences


def _verdict(results: Results, row: Row, base: Row, figure: str) -> str:
    ours, theirs = row.figures[figure].median, base.figures[figure].median
    real = differ(results.values(row.label, figure), results.values(base.label, figure))
    if ours is None or theirs is None:
        size = f"unknown, with {row.solved} of {row.runs} solved against {base.solved}"
        return size if real else f"{size} (within the noise)"
    size = f"{ours - theirs:+.1f}" if figure == "final_score" else f"x{ours / (theirs or 1):.2f}"
    return size if real else f"{size} (within the noise)"
