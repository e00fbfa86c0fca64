"""What a benchmark's figures mean, in plain sentences."""

from collections.abc import Sequence
from typing import Any

from ...trainer.diagnostics import forecast
from ...trainer.diagnostics.forecast import Saturation, Usage, advice, first_limit, outlook
from ...trainer.display import brief, score_text
from . import evidence
from .differences import Difference, differences, is_higher, least_seeds
from .results import Results, Row, Trial
from .verdict import details, target_text

_WORKERS = {"actors": "actors", "learner_threads": "threads"}
_UNMEASURED = "No batch was trained in the time, so the speed is unknown."


def _median(row: Row, figure: str) -> float:
    return row.figures[figure].median or 0.0


def too_short(results: Results) -> list[str]:
    """Name the variants whose time was up before their first update."""
    return [
        f"{row.label}: no batch was trained in the time. Raise --seconds or lower --batch-size."
        for row in results.rows
        if row.too_short
    ]


def failures(results: Results) -> list[str]:
    """Name the runs that failed, with the first cause in each variant."""
    failed: dict[tuple[str, bool], list[Trial]] = {}
    for trial in results.trials:
        if trial.error:
            failed.setdefault((trial.label, trial.diverged), []).append(trial)
    sentences = []
    for (label, diverged), trials in failed.items():
        seeds = ", ".join(str(trial.seed) for trial in trials)
        if diverged:
            fate = f"diverged with seed {seeds}, which counts as the worst result"
        else:
            fate = f"failed with seed {seeds}, which is left out. The same command tries it again"
        sentences.append(f"{label} {fate}: {trials[0].error}")
    return sentences


def compared(results: Results, remarks: Sequence[str] = ()) -> list[str]:
    """The verdict, and the figures behind it."""
    if not (found := results.comparison):
        return []
    budgets = {config["steps"] for config in results.variants.values()}
    trained = sorted((_median(r, "env_steps"), r.label) for r in results.rows if r.figures)
    uneven = []
    if (
        len(budgets) == 1
        and None not in budgets
        and trained
        and trained[-1][0] > 1.1 * trained[0][0]
    ):
        (least, first), (most, last) = trained[0], trained[-1]
        uneven.append(
            f"Runs end on a whole batch, so {last} got {brief(most)} steps and {first} "
            f"{brief(least)}. Give more --steps to even that out."
        )
    chosen, unfair = [], evidence.timing_cautions(results.trials)
    if found.score is not None and results.target_return is None:
        chosen.append(
            f"With no --target-return, {target_text(found.score)} is 80% up the typical curve."
        )
    verdicts = [found.verdict] if len(results.variants) != 1 else []
    if (baseline := results.baseline) and found.leader in baseline.differences:
        theirs = baseline.scores.get(found.leader)
        score = "" if theirs is None else f" The baseline scores {theirs:.4g}."
        paired = baseline.differences[found.leader]
        leader = found.leader if verdicts else "The agent"
        verdicts.append(paired.sentence(leader, baseline.name) + score)
    return [*verdicts, *uneven, *details(found), *chosen, *remarks, *unfair]


def _typical_run(results: Results, row: Row) -> Usage | None:
    """A row's medians. None if its runs made no update."""

    def group(prefix: str) -> dict[str, Any]:
        pairs = ((name.partition("_"), found.median) for name, found in row.figures.items())
        return {part: median for (first, _, part), median in pairs if first == prefix}

    if not group("saturation").get("learner"):
        return None
    return Usage(
        **{name: row.config[name] for name in ("algo", "mode", "actors", "envs_per_actor")},
        overlap=row.config.get("overlap"),
        model=row.config.get("model"),
        epochs=row.config.get("epochs"),
        pace=next(iter(results.paces.values())) if len(results.paces) == 1 else None,
        native=results.stepped.startswith("compiled"),
        game=results.stepped.startswith("PettingZoo"),
        cores_busy=_median(row, "cores_busy"),
        cores_taken=_median(row, "cores_taken"),
        saturation=Saturation(**group("saturation")),
        time={role: group(role) for role in ("actors", "learner")},
    )


def bottleneck(results: Results) -> list[str]:
    """What holds the one variant back, and how far more actors would take it."""
    run = _typical_run(results, results.rows[0])
    return [answer(results), *(advice(run, results.machine["cores"]) if run else [])]


def answer(results: Results) -> str:
    """The answer to a bench's own question."""
    if results.comparison:
        return results.findings[0]
    return {"throughput": _speed, "scaling": _gain, "modes": _worth}[results.kind](results)


def _speed(results: Results) -> str:
    row = results.rows[0]
    if row.too_short:
        return _UNMEASURED
    speed, share = _median(row, "steps_per_second"), _median(row, "trained_share_of_bare")
    return (
        f"It trains {brief(speed)} steps a second, which is {share:.0%} of the bare environment's "
        "rate on the same cores."
    )


def _gain(results: Results) -> str:
    rows = results.timed_rows
    first, best = rows[0], max(rows, key=lambda row: _median(row, "steps_per_second"))
    least, most = _median(first, "steps_per_second"), _median(best, "steps_per_second")
    if not least:
        return _UNMEASURED
    base = f"With {first.label}, it trains {brief(least)} steps a second."
    if len(rows) == 1:
        return base
    if min(first.runs, best.runs) < 2:
        return (
            f"One run of each setting cannot show what more workers buy: give more --seeds. {base}"
        )
    if not _is_faster(results, best, first):
        swept = _WORKERS.get(swept_option(results) or "", "workers")
        return f"More {swept} buy no clear speed here. {base}"
    helping = (word for name, word in _WORKERS.items() if _helps(results, best, name))
    return (
        f"More {' and '.join(helping) or 'workers'} buy up to {most / least:.2f} times the speed: "
        f"{brief(most)} steps a second with {best.label}, and {brief(least)} with {first.label}."
    )


def _is_faster(results: Results, row: Row, other: Row) -> bool:
    ours, theirs = (
        [speed for speed in results.values(own.label, "steps_per_second") if speed]
        for own in (row, other)
    )
    return is_higher(ours, theirs, among=len(results.rows) - 1)


def _helps(results: Results, best: Row, option: str) -> bool:
    """Whether the best row is faster than the one with the fewest of these, and all else equal."""
    kept = _WORKERS.keys() - {option}
    alike = (r for r in results.timed_rows if all(r.config[x] == best.config[x] for x in kept))
    return _is_faster(results, best, next(alike))


def _worth(results: Results) -> str:
    """Speed is worth nothing if it costs score, or reaches the target later."""
    rows = {row.label: row for row in results.rows}
    if not {"sync", "async"} <= rows.keys():
        return "Too few runs have finished to tell whether async is worth it."
    if rows["sync"].too_short or rows["async"].too_short:
        return _UNMEASURED
    speed = _size(rows["async"], rows["sync"], "steps_per_second").removeprefix("x")
    if (tests := _mode_tests(results)) is None:
        return (
            f"Too few seeds to tell whether async is worth it. It ran at {speed} times the speed "
            "of sync."
        )
    real = {t.figure: t.first_is_ahead for t in tests if t.real and t.first == "async"}
    for figure, better, worse in (
        ("final_score", "ends with a higher score", "ends with a lower score"),
        ("seconds_to_target", "reaches the target sooner", "reaches the target later"),
    ):
        if figure in real:
            verdict, reason = ("is", better) if real[figure] else ("is not", worse)
            return (
                f"Async {verdict} worth it here: it {reason} than sync, at {speed} times the speed."
            )
    if "steps_per_second" not in real and not evidence.times_are_fair(results.trials):
        return "The times are unfair, so they can't tell whether async is worth it."
    if real.get("steps_per_second"):
        return (
            f"Async is {speed} times as fast as sync here, and these seeds show no loss of score."
        )
    if "steps_per_second" in real:
        return f"Async is not worth it here: it runs at {speed} times the speed of sync."
    return "These seeds show no gain from async here, in speed or in score."


def swept_option(results: Results) -> str | None:
    """What a scaling bench varies. None if that is both the actors and the learner's threads."""
    varied = [name for name in _WORKERS if len({row.config.get(name) for row in results.rows}) > 1]
    return None if len(varied) > 1 else next(iter(varied), "actors")


def efficiency(results: Results, row: Row) -> float | None:
    """A row's speed per actor, or per thread if only those vary, as a share of the first row's."""
    count, fewest = swept_option(results) or "actors", results.timed_rows[0]
    first, own = (_median(r, "steps_per_second") / r.config[count] for r in (fewest, row))
    return own / first if first and own else None


def saturation(results: Results) -> list[str]:
    """The fastest count, what holds it back, and where more actors stop paying."""
    best = max(results.rows, key=lambda row: _median(row, "steps_per_second"))
    sentences = [answer(results)]
    sentences += evidence.timing_cautions(results.trials)
    runs = list(filter(None, (_typical_run(results, row) for row in results.rows)))
    if not (fastest := _typical_run(results, best)):
        return sentences
    if swept_option(results) == "actors":
        # Past a limit, queueing inflates the costs. Far below it, idle polling does.
        below = [run for run in runs if run.actors < first_limit(run.saturation)[1]]
        basis = (below or runs[:1])[-1]
    else:
        basis = fastest
    # The table shows what more workers buy, so no remedy is guessed at.
    cause, _ = forecast.bottleneck(fastest, results.machine["cores"])
    return [*sentences, cause, outlook(basis)]


def _mode_figures(results: Results) -> dict[str, str]:
    figures = {"steps_per_second": "steps a second"}
    if results.target_return is not None:
        figures |= {"seconds_to_target": "time to target", "steps_to_target": "steps to target"}
    return figures | {"final_score": "final score"}


def _seeds_for_modes(results: Results) -> int:
    return least_seeds((len(results.rows) - 1) * len(_mode_figures(results)))


def _mode_tests(results: Results) -> list[Difference] | None:
    """Each other row against sync. None if the seeds are too few to show anything."""
    (base, *others), figures = results.rows, _mode_figures(results)
    if others and min(row.runs for row in results.rows) < _seeds_for_modes(results):
        return None
    values = {
        row.label: {name: evidence.fair_values(results.trials, row.label, name) for name in figures}
        for row in results.rows
    }
    return differences(values, ((row.label, base.label) for row in others))


def against_sync(results: Results) -> list[str]:
    """Each other row against sync, with every difference that could be noise called so."""
    (base, *others), figures = results.rows, _mode_figures(results)
    sentences = [answer(results)]
    if (found := _mode_tests(results)) is None:
        needed = _seeds_for_modes(results)
        return [
            *sentences,
            f"With fewer than {needed} seeds, every difference is within the noise.",
            *evidence.cautions(results.trials),
        ]
    for row in others:
        verdicts = (
            f"{figures[test.figure]} {_size(row, base, test.figure)}"
            + ("" if test.real else " (within the noise)")
            for test in found
            if test.first == row.label
        )
        sentences.append(f"{row.label} against {base.label}: {'; '.join(verdicts)}.")
    return sentences + evidence.cautions(results.trials) + evidence.timing_cautions(results.trials)


def _size(row: Row, base: Row, figure: str) -> str:
    ours, theirs = row.figures[figure].median, base.figures[figure].median
    if ours is None or theirs is None:
        solved = f", with {row.solved} of {row.runs} solved against {base.solved}"
        return f"unknown{solved}" if figure.endswith("_to_target") else "unknown"
    if figure == "final_score":
        return ("+" if ours >= theirs else "") + score_text(ours - theirs, 1)
    return f"x{ours / (theirs or 1):.2f}"
