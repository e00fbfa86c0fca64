import csv
import sys

import pytest
from helpers import metrics

import yimpala


def test_the_logs_equal_the_metrics_across_a_resume(train):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    result = train(steps=20_000, tensorboard=True, csv=True)
    yimpala.resume(result, steps=40_000, progress=False)
    rows = metrics(result)

    events = reader.EventAccumulator(str(result.path / "tensorboard")).Reload()
    assert [(point.step, point.value) for point in events.Scalars("mean_return")] == [
        (row["env_steps"], pytest.approx(row["mean_return"])) for row in rows
    ]
    with (result.path / "metrics.csv").open() as file:
        gradient = [float(line["time/learner/gradient"]) for line in csv.DictReader(file)]
    assert gradient == [row["time"]["learner"]["gradient"] for row in rows]


def test_a_missing_extra_is_named_before_the_run(train, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard.summary.writer.record_writer", None)
    with pytest.raises(yimpala.InputError, match="--extra tensorboard"):
        train(tensorboard=True)
    assert not any(tmp_path.iterdir())


def test_a_callback_sees_every_row_and_can_stop_the_run(train):
    seen = []
    result = train(callback=lambda row: seen.append(row) or row["updates"] == 3)
    assert (result.summary["updates"], result.summary["status"]) == (3, "finished")
    yimpala.resume(result, steps=4096 * 61, callback=seen.append, progress=False)
    assert seen == metrics(result)


def test_a_callback_that_is_no_function_is_refused_at_once(train, tmp_path):
    with pytest.raises(yimpala.InputError, match="Bad callback 3"):
        train(callback=3)
    assert not any(tmp_path.iterdir())


def test_a_callback_that_raises_loses_nothing(train, tmp_path):
    with pytest.raises(ZeroDivisionError):
        train(out=tmp_path / "a", callback=lambda row: 0 / (2 - row["updates"]))
    assert yimpala.resume(tmp_path / "a", steps=1, progress=False).summary["updates"] == 2
