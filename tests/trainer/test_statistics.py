import numpy as np
import pytest

from yimpala.trainer.experiments.differences import differences, least_seeds
from yimpala.trainer.experiments.estimates import spread
from yimpala.trainer.experiments.results import Trial
from yimpala.trainer.experiments.verdict import compare

LOW, HIGH = [1, 2, 3, 4, 5, 6], [11, 12, 13, 14, 15, 16]


def verdict(target=1.0, **settings):
    """Each run is a score, or a score and the seconds to the target."""
    trials = [
        Trial(label, 0, dict(zip(("final_score", "seconds_to_target"), run, strict=False)), [])
        for label, runs in settings.items()
        for run in (run if isinstance(run, tuple) else (run,) for run in runs)
    ]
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


@pytest.mark.parametrize(("settings", "seeds"), [(2, 20), (4, 10)])
def test_equal_settings_are_seldom_called_different(settings, seeds):
    rng, alarms = np.random.default_rng(0), 0
    pairs = [(a, b) for b in range(settings) for a in range(b)]
    for _ in range(200):
        values = [
            {
                "final_score": np.minimum(rng.normal(480, 40, seeds), 500),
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
        ({"a": LOW, "b": [None] * 6}, "a", "a is better than b"),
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
