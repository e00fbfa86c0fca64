import itertools
import math

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st
from scipy import stats

from yimpala.experiments.analysis.differences import differences, least_seeds
from yimpala.experiments.analysis.estimates import spread
from yimpala.experiments.analysis.results import Trial
from yimpala.experiments.analysis.verdict import compare, seeds_needed

FIGURES = ("final_score", "seconds_to_target", "steps_to_target")
LOW, HIGH = [1, 2, 3, 4, 5, 6], [11, 12, 13, 14, 15, 16]


def verdict(target=1.0, **settings):
    """Each run is a score, a score and the seconds to the target, "diverged" or "cut"."""

    def trial(label, seed, run):
        if run == "diverged":
            return Trial(label, seed, {}, [], "NaN", diverged=True)
        if run == "cut":
            return Trial(label, seed, {"final_score": None, "cut_episodes": 1}, [])
        score, seconds = run if isinstance(run, tuple) else (run, None)
        return Trial(label, seed, {"final_score": score, "seconds_to_target": seconds}, [])

    trials = [trial(x, seed, run) for x, runs in settings.items() for seed, run in enumerate(runs)]
    return compare(list(settings), trials, target)


def test_the_interquartile_mean_ignores_outliers_but_not_many_failures():
    found = spread("final_score", [None, 2, 3, 4, 5, 6, 7, 1000])
    assert (found.iqm, found.low, found.high > 7) == (4.5, None, True)
    assert spread("final_score", [None, None, 3, 4]).iqm is None
    assert spread("steps_to_target", [1, 2, 4, None]).iqm == 3


def test_p_values_are_exact_and_allow_for_the_number_of_comparisons():
    values = {"a": {"x": HIGH}, "b": {"x": LOW}, "c": {"x": [x + 0.5 for x in LOW]}}
    [alone] = differences(values, [("a", "b")])
    assert (alone.probability, alone.p_value) == (1, pytest.approx(2 / 924))
    first, _, close = differences(values, [("a", "b"), ("a", "c"), ("b", "c")])
    assert first.p_value == pytest.approx(3 * 2 / 924)
    assert (close.probability, close.real) == (15 / 36, False)
    assert (least_seeds(1), least_seeds(23), least_seeds(24)) == (4, 6, 7)


@pytest.mark.parametrize("settings", [2, 5, 24])
def test_the_advised_seeds_are_just_enough(settings):
    pairs = [(a, b) for b in range(settings) for a in range(b)]
    for seeds in (enough := least_seeds(len(pairs)), enough - 1):
        values = {n: {"x": [n] * seeds} for n in range(settings)}
        assert {test.real for test in differences(values, pairs)} == {seeds == enough}


@pytest.mark.parametrize("settings", [2, 3, 5])
def test_the_warning_and_the_verdict_ask_for_the_same_seeds(settings):
    for seeds in (needed := seeds_needed(settings), needed - 1):
        trials = [
            Trial(str(x), n, dict.fromkeys(FIGURES, 10 * x + n), [])
            for x in range(settings)
            for n in range(seeds)
        ]
        words = compare(list(map(str, range(settings))), trials, 1.0).verdict
        assert ("is better than" if seeds == needed else f"each setting {needed} seeds") in words


@hypothesis.settings(max_examples=30)
@hypothesis.given(*[st.lists(st.integers(0, 3), min_size=2, max_size=6)] * 2)
def test_with_ties_the_p_value_is_the_share_of_all_deals(a, b):
    ranks, middle = stats.rankdata(a + b), len(a) * (len(a + b) + 1) / 2
    deals = [abs(sum(deal) - middle) for deal in itertools.combinations(ranks, len(a))]
    [test] = differences({"a": {"x": a}, "b": {"x": b}}, [("a", "b")])
    assert test.p_value == pytest.approx(np.mean(np.array(deals) >= deals[0]))


def test_a_difference_among_many_ties_is_found():
    [test] = differences({"a": {"x": [500] * 10}, "b": {"x": [500] * 5 + LOW[:5]}}, [("a", "b")])
    assert (test.p_value, test.real) == (
        pytest.approx(2 * math.comb(10, 5) / math.comb(20, 5)),
        True,
    )


@pytest.mark.parametrize("seeds", [10, 30, 51, 70])
@pytest.mark.parametrize("successes", [0.2, 0.5])
def test_with_two_outcomes_false_alarms_stay_within_5_percent(seeds, successes):
    """Exactly, over every way in which so many successes can fall to two equal settings."""
    total, alarms = round(2 * seeds * successes), 0.0
    for k in range(max(total - seeds, 0), min(total, seeds) + 1):
        values = {n: {"x": [1] * n + [0] * (seeds - n)} for n in (k, total - k)}
        [test] = differences(values, [(k, total - k)])
        alarms += test.real * stats.hypergeom.pmf(k, 2 * seeds, total, seeds)
    assert alarms <= 0.05


@pytest.mark.parametrize("top", [500, math.inf])
@pytest.mark.parametrize(("settings", "seeds"), [(2, 20), (4, 10)])
def test_equal_settings_are_seldom_called_different(settings, seeds, top):
    rng, alarms = np.random.default_rng(0), 0
    pairs = [(a, b) for b in range(settings) for a in range(b)]
    for _ in range(200):
        values = [
            {
                "final_score": np.minimum(rng.normal(480, 40, seeds), top),
                "seconds_to_target": [x if x < 2 else None for x in rng.lognormal(size=seeds)],
            }
            for _ in range(settings)
        ]
        alarms += any(test.real for test in differences(dict(enumerate(values)), pairs))
    assert 0 < alarms <= 16


@pytest.mark.parametrize(
    ("settings", "winner", "words"),
    [
        ({"a": LOW, "b": HIGH}, "b", "b is better than a: it ends with a higher score."),
        ({"a": LOW, "b": ["diverged"] * 6}, "a", "a is better than b"),
        ({"a": LOW, "b": ["cut"] * 6}, None, "6 runs of b had an episode cut"),
        ({"a": LOW, "b": [*HIGH, *["cut"] * 6]}, None, "can't tell"),
        ({"a": LOW * 2, "b": [*HIGH * 2, "cut"]}, "b", "1 run of b had an episode cut"),
        ({"a": [(9, x) for x in HIGH], "b": [(9, x) for x in LOW]}, "b", "it reaches 1 sooner"),
        ({"a": LOW, "b": HIGH, "c": [*HIGH[1:], 17]}, None, "These seeds can't tell it from b."),
        ({"a": LOW, "b": [*LOW[1:], 7]}, None, "These seeds can't tell which is better."),
        ({"a": list(zip([9] * 4 + [0] * 2, LOW, strict=True)), "b": [(9, 99)] * 6}, None, "But it"),
        ({"a": LOW[:3], "b": HIGH[:3]}, None, "give each setting 5 seeds"),
    ],
)
def test_the_verdict_names_a_winner_only_if_it_beats_all(settings, winner, words):
    found = verdict(**settings)
    assert found.winner == winner
    assert words in found.verdict


def test_without_a_target_the_curves_give_a_score_to_reach():
    def trial(label, returns):
        curve = [(10 * n, n / 10, value) for n, value in enumerate(returns, 1)]
        return Trial(label, 0, {"final_score": returns[-1]}, curve)

    found = compare("ab", [trial("a", [0, 90, 95, 100]), trial("b", [0, 85, 20, 100])], None)
    assert found.score == 80
    assert [found.settings[x]["steps_to_target"].iqm for x in "ab"] == [20, 40]
