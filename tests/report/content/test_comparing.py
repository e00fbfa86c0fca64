"""A report's verdict, on copies of one run whose figures are rewritten to known ones."""

import itertools
import json
import shutil
import tomllib

import hypothesis
import numpy as np
import pytest
import tomli_w
from helpers import metrics, summary_of
from hypothesis import strategies as st

import yimpala
from yimpala.report.content.comparing import compared
from yimpala.report.content.run_record import read_runs
from yimpala.report.content.settings import grouped

STEPS = 1000  # of each row


@pytest.fixture(scope="module")
def fake(tmp_path_factory):
    home, numbers = tmp_path_factory.mktemp("comparing"), itertools.count()
    real = yimpala.train("Pendulum-v1", steps=1, out=home / "real", progress=False).path
    shutil.rmtree(real / "checkpoints")

    def fake(lr, seed, curve, scale=1.0, stop=None, pace=1.0, **summary):
        """A run whose task returned `curve`, and whose wrapper multiplied that by `scale`."""
        if stop is not None:
            curve = curve[: next(n for n, x in enumerate(curve, 1) if x >= stop)]
        rows = [
            metrics(real)[0]
            | {"env_steps": n * STEPS, "train_seconds": n * pace, "episodes": 100 * n}
            | {f"{name}_return": scale * x for name in ("mean", "min", "max")}
            | {"task_return": x}
            for n, x in enumerate(curve, 1)
        ]
        known = summary_of(real) | {"cores": 2, "cores_taken": 0.0, "env_steps": len(rows) * STEPS}
        known["task"]["fingerprint"] = repr(scale)
        if stop is not None:
            known |= {"solved": True, "target_return": stop, "steps_to_target": len(rows) * STEPS}
            known["seconds_to_target"] = len(rows) * pace
        folder = shutil.copytree(real, home / str(next(numbers)))
        config = tomllib.loads((folder / "config.toml").read_text())
        config |= {"lr": lr, "seed": seed, "target_return": stop or "none"}
        (folder / "config.toml").write_text(tomli_w.dumps(config))
        (folder / "summary.json").write_text(json.dumps(known | summary))
        (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return folder

    return fake


def judged(runs):
    found = compared(grouped(read_runs(runs)))
    return found.comparison, " ".join([found.comparison.verdict, *found.cautions])


def test_a_run_that_stopped_at_its_target_does_not_lose_by_that(fake):
    curve = [10, 200, 480, 500, 500]
    runs = [fake(1, n, curve, stop=475) for n in range(6)] + [fake(2, n, curve) for n in range(6)]
    comparison, words = judged(runs)
    assert not any(test.real for test in comparison.differences)
    assert "Some runs stopped at 475" in words
    worse = [fake(2, n, [10, 200, 300, 400, 450]) for n in range(6)]
    assert judged(runs[:6] + worse)[0].winner.startswith("lr=1")


def test_of_runs_with_one_seed_each_counts_and_all_as_one(fake):
    runs = [fake(1, n, [0, x]) for n in range(6) for x in (9, 9, 1)]
    comparison, words = judged(runs + [fake(2, n, [0, 5]) for n in range(6)])
    assert comparison.settings["lr=1.0"]["final_score"].values == [9] * 6
    assert (comparison.winner, "share a seed count as one" in words) == ("lr=1.0", True)


@pytest.mark.parametrize(
    ("machine", "winner"), [({}, "lr=1.0"), ({"cores_taken": 1.5}, None), ({"cores": 1}, None)]
)
def test_times_from_a_busy_or_a_smaller_machine_decide_nothing(fake, machine, winner):
    runs = [fake(1, n, [0, 9]) for n in range(6)]
    comparison, words = judged(runs + [fake(2, n, [0, 9], pace=2, **machine) for n in range(6)])
    assert (comparison.winner, "Times may be unfair" in words) == (winner, not winner)


@pytest.mark.parametrize(
    ("ending", "winner"),
    [
        ({"status": "interrupted"}, None),
        ({"status": "failed"}, None),
        ({"status": "failed", "diverged": True}, "lr=1.0"),
    ],
)
def test_only_divergence_counts_against_a_setting(fake, ending, winner):
    runs = [fake(1, n, [0, 9]) for n in range(6)] + [fake(2, n, [0], **ending) for n in range(6)]
    assert judged(runs)[0].winner == winner
    assert "These did not finish" in yimpala.view(*runs).html


@pytest.mark.slow
@hypothesis.settings(max_examples=12)
@hypothesis.given(
    st.integers(0, 2**32),
    st.lists(st.sampled_from([1e-9, 0.1, 1.0, 3.0, 1e6]), min_size=3, max_size=3),
    st.booleans(),
)
def test_no_order_and_no_scaling_by_a_wrapper_changes_the_verdict(fake, seed, scales, shared):
    rng = np.random.default_rng(seed)
    scales = [scales[0]] * 3 if shared else scales
    curves = {
        (lr, n): np.minimum(rng.integers(0, 2 + lr**2, 4).cumsum(), 12).tolist()
        for lr in (1, 2, 3)
        for n in range(7)
    }

    def outcome(scales):
        runs = [fake(lr, n, curve, scales[lr - 1]) for (lr, n), curve in curves.items()]
        found, _ = judged(rng.permutation(runs).tolist())
        tests = {(t.figure, *sorted([t.first, t.second])): t.p_value for t in found.differences}
        return found.leader, found.winner, tests, found.verdict.partition(": ")[0].split(". ")[0]

    plain, scaled = outcome([1.0] * 3), outcome(scales)
    assert plain[:3] == scaled[:3]
    assert plain[3].rstrip(".") == scaled[3].rstrip(".")
