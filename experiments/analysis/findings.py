"""What a bench's figures mean, in the sentences that its table, page and file show."""

from collections.abc import Sequence

from ...trainer.diagnostics import forecast
from ...trainer.diagnostics.forecast import Saturation, Usage, advice, outlook
from ...trainer.display import brief, score_text
from . import evidence
from .differences import Difference, differences, is_higher, least_seeds
from .results import Results, Row, Trial
from .verdict import details, target_text

_WORKERS = {"actors": "actors", "learner_threads": "threads"}
_UNMEASURED = "No batch was trained in the time, so the speed is unknown."


def untimed_settings(results: Results) -> list[str]:
    """A sentence for each setting whose time was up before its first update."""
    return [
        f"{row.label}: no batch was trained in the time. Raise --seconds or lower --batch-size."
        for row in results.rows
        if row.is_too_short
    ]


def failures(results: Results) -> list[str]:
    """Sentences that name the runs that failed, with the first cause in each setting."""
    failed: dict[tuple[str, bool], list[Trial]] = {}
    for trial in results.trials:
        if trial.error:
            failed.setdefault((trial.label, trial.diverged), []).append(trial)
    sentences = []
    for (label, diverged), trials in failed.items():
        seeds = ", ".join(str(trial.seed) for trial in trials)
        if diverged:
            outcome = f"diverged with seed {seeds}, which counts as the worst result"
        else:
            outcome = (
                f"failed with seed {seeds}, which is left out. The same command tries it again"
            )
        sentences.append(f"{label} {outcome}: {trials[0].error}")
    return sentences


def compared(results: Results, remarks: Sequence[str] = ()) -> list[str]:
    """The findings of `bench compare`: the verdict, the figures behind it, and any `remarks`."""
    if not (found := results.comparison):
        return []
    sentences = [found.verdict] if len(results.variants) != 1 else []
    if (baseline := results.baseline) and found.leader in baseline.differences:
        theirs = baseline.scores.get(found.leader)
        score = "" if theirs is None else f" The baseline scores {theirs:.4g}."
        leader = found.leader if sentences else "The agent"
        sentences.append(baseline.differences[found.leader].sentence(leader, baseline.name) + score)
    budgets = {config["steps"] for config in results.variants.values()}
    trained = sorted((row.median("env_steps"), row.label) for row in results.rows if row.figures)
    if trained and len(budgets) == 1 and None not in budgets:
        (least, first), (most, last) = trained[0], trained[-1]
        if most > 1.1 * least:
            sentences.append(
                f"Runs end on a whole batch, so {last} got {brief(most)} steps and {first} "
                f"{brief(least)}. Give more --steps to even that out."
            )
    sentences += details(found)
    if found.score is not None and results.target_return is None:
        sentences.append(
            f"With no --target-return, {target_text(found.score)} is 80% up the typical curve."
        )
    return [*sentences, *remarks, *evidence.timing_cautions(results.trials)]


def _typical_run(results: Results, row: Row) -> Usage | None:
    """Where a setting's time went, by the medians of its runs. None if they made no update."""
    if not row.medians("saturation").get("learner"):
        return None
    options = "algo", "mode", "actors", "envs_per_actor", "overlap", "model", "epochs"
    return Usage(
        **{name: row.config[name] for name in options},
        pace=next(iter(results.paces.values())) if len(results.paces) == 1 else None,
        native=results.stepped.startswith("compiled"),
        cores_busy=row.median("cores_busy"),
        cores_taken=row.median("cores_taken"),
        saturation=Saturation(**row.medians("saturation")),
        time={role: row.medians(role) for role in ("actors", "learner")},
    )


def bottleneck(results: Results) -> list[str]:
    """The findings of `bench throughput`: the speed, what holds it back, and what would help."""
    run = _typical_run(results, results.rows[0])
    return [answer(results), *(advice(run, results.machine["cores"]) if run else [])]


def answer(results: Results) -> str:
    """The answer to the question of this kind of bench, which is its first finding."""
    if results.comparison:
        return results.findings[0]
    answers = {"throughput": _speed_answer, "scaling": _scaling_answer, "modes": _modes_answer}
    return answers[results.kind](results)


def _speed_answer(results: Results) -> str:
    row = results.rows[0]
    if row.is_too_short:
        return _UNMEASURED
    speed, share = row.median("steps_per_second"), row.median("trained_share_of_bare")
    return (
        f"It trains {brief(speed)} steps a second, which is {share:.0%} of the bare environment's "
        "rate on the same cores."
    )


def _scaling_answer(results: Results) -> str:
    """What more workers buy, crediting only the kind of worker that clearly helped."""
    rows = results.timed_rows
    first, best = rows[0], max(rows, key=lambda row: row.median("steps_per_second"))
    least, most = first.median("steps_per_second"), best.median("steps_per_second")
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
    """Whether the best row is faster than the one that differs only by the least `option`."""
    kept = _WORKERS.keys() - {option}
    alike = (r for r in results.timed_rows if all(r.config[x] == best.config[x] for x in kept))
    return _is_faster(results, best, next(alike))


def _modes_answer(results: Results) -> str:
    """Whether async is worth it. Speed is worthless if it costs score or delays the target."""
    rows = {row.label: row for row in results.rows}
    if not {"sync", "async"} <= rows.keys():
        return "Too few runs have finished to tell whether async is worth it."
    if rows["sync"].is_too_short or rows["async"].is_too_short:
        return _UNMEASURED
    speed = _change_text(rows["async"], rows["sync"], "steps_per_second").removeprefix("x")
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
    """The option that a scaling bench varies. None if it varies both actors and threads."""
    varied = [name for name in _WORKERS if len({row.config.get(name) for row in results.rows}) > 1]
    return None if len(varied) > 1 else next(iter(varied), "actors")


def efficiency(results: Results, row: Row) -> float | None:
    """A row's speed per actor, or per thread if only those vary, as a share of the first row's."""
    count, fewest = swept_option(results) or "actors", results.timed_rows[0]
    first, own = (r.median("steps_per_second") / r.config[count] for r in (fewest, row))
    return own / first if first and own else None


def saturation(results: Results) -> list[str]:
    """The findings of `bench scaling`: the gain, its bottleneck, and where it levels off."""
    best = max(results.rows, key=lambda row: row.median("steps_per_second"))
    sentences = [answer(results), *evidence.timing_cautions(results.trials)]
    runs = list(filter(None, (_typical_run(results, row) for row in results.rows)))
    if not (fastest := _typical_run(results, best)):
        return sentences
    if swept_option(results) == "actors":
        # Past a limit, queueing inflates the costs. Far below it, idle polling does.
        below = [run for run in runs if run.actors < run.saturation.first()[1]]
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
    """The tests of each other row against sync. None if the seeds are too few to show anything."""
    (base, *others), figures = results.rows, _mode_figures(results)
    if others and min(row.runs for row in results.rows) < _seeds_for_modes(results):
        return None
    values = {
        row.label: {
            x: evidence.values(results.trials, row.label, x, only_fair=True) for x in figures
        }
        for row in results.rows
    }
    return differences(values, ((row.label, base.label) for row in others))


def against_sync(results: Results) -> list[str]:
    """The findings of `bench modes`: each other row against sync, with noise called noise."""
    (base, *others), figures = results.rows, _mode_figures(results)
    sentences, cautions = [answer(results)], evidence.cautions(results.trials)
    if (tests := _mode_tests(results)) is None:
        needed = _seeds_for_modes(results)
        sentences.append(f"With fewer than {needed} seeds, every difference is within the noise.")
        return sentences + cautions
    for row in others:
        verdicts = (
            f"{figures[test.figure]} {_change_text(row, base, test.figure)}"
            + ("" if test.real else " (within the noise)")
            for test in tests
            if test.first == row.label
        )
        sentences.append(f"{row.label} against {base.label}: {'; '.join(verdicts)}.")
    return sentences + cautions + evidence.timing_cautions(results.trials)


def _change_text(row: Row, base: Row, figure: str) -> str:
    """A row's figure against the base row's: a difference of scores, or else a ratio."""
    ours, theirs = row.figures[figure].median, base.figures[figure].median
    if ours is None or theirs is None:
        solved = f", with {row.solved} of {row.runs} solved against {base.solved}"
        return f"unknown{solved}" if figure.endswith("_to_target") else "unknown"
    if figure == "final_score":
        return ("+" if ours >= theirs else "") + score_text(ours - theirs, 1)
    return f"x{ours / (theirs or 1):.2f}"
