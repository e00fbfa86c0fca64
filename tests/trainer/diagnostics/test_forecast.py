import subprocess
import sys
import time
import types

import msgspec
import pytest

from yimpala.actors.status import ActorUsage
from yimpala.learner.loop import LearnerTime
from yimpala.trainer.diagnostics import forecast, machine
from yimpala.trainer.diagnostics.machine import Load, LoadMeter
from yimpala.trainer.options.config import Config

# For 1,000 steps: 10 ms a step to an actor, 1 ms to the learner, and 0.5 ms of calls.
COSTS = forecast.Costs.of(
    ActorUsage(1000, environment=9.6, transport=0.4, waiting=50),
    LearnerTime(gradient=0.9, transport=0.1, waiting=70),
    1000,
    2.3e-3,
    forecast.LocalKernels(threads=2),
)


def test_each_limit_is_an_actors_cost_over_its_own(monkeypatch):
    monkeypatch.setattr(forecast, "cores", lambda: 8)
    here = forecast.forecast(COSTS, Config(), Load(own=2, others=2), rate=200)
    assert (here.learner, here.transport, here.cores) == pytest.approx((10, 20, 6))
    away = forecast.forecast(COSTS, Config(engine="ray", address="auto"), Load(1, 0), 200)
    assert (away.learner, away.transport, away.cores) == pytest.approx((10, 20, None))


def advice(actors={}, learner={}, saturation={}, **changes):  # noqa: B006
    times = {
        "actors": {"environment": 8, "transport": 1, "waiting": 1} | actors,
        "learner": {"gradient": 2, "transport": 1, "waiting": 7} | learner,
    }
    run = {"actors": 2, "mode": "async", "native": False, "cores_busy": 2.2, "cores_taken": 0}
    run |= {"algo": "impala", "envs_per_actor": 2, "overlap": False, "model": "mlp", "pace": None}
    run |= {"epochs": 1}
    run |= {"time": times, "saturation": {"learner": 7, "transport": 20, "cores": 7.3} | saturation}
    return " ".join(forecast.advice(msgspec.convert(run | changes, forecast.Usage), 8))


def test_more_actors_are_advised_only_where_there_is_room():
    assert "Try more --actors" in advice()
    assert "near 7 actors, where the learner saturates" in advice()
    full = advice(saturation={"cores": 2}, cores_busy=7.8)
    assert "More actors would not help" in full
    assert "near 2 actors, where the cores run out" in full


def test_steps_that_wait_are_told_to_overlap_and_then_to_add_copies():
    assert "try --overlap --envs-per-actor 16" in advice(cores_busy=0.1)
    assert "a compiled one" in advice()
    assert "a compiled one" not in advice(native=True)
    overlapped = {"overlap": True, "envs_per_actor": 30}
    assert (
        "try --actors 4 --envs-per-actor 30. In async, speed should level off near 210 copies"
        in advice(**overlapped)
    )
    limited = advice(pace={"waiting": 1, "computing": 0, "limit": "simulator"}, **overlapped)
    assert "More copies would not help" in limited


def test_calls_are_named_where_they_are_the_cost():
    busy = {"gradient": 21, "transport": 79, "waiting": 0}
    said = advice(learner=busy, saturation={"learner": 1.5})
    assert "passing weights and trajectories, which takes 79% of the time of the learner" in said
    assert "bottleneck is passing weights" in advice(saturation={"transport": 2})
    heavy = advice(learner={"gradient": 90, "waiting": 0}, saturation={"learner": 1})
    assert "computing gradients" in heavy
    assert "--learner-threads" in heavy


@pytest.mark.parametrize(("epochs", "advised"), [(1, False), (None, False), (3, True)])
def test_fewer_epochs_are_advised_only_where_there_can_be_fewer(epochs, advised):
    heavy = {"learner": {"gradient": 90, "waiting": 0}, "saturation": {"learner": 1}}
    assert ("--epochs" in advice(**heavy, epochs=epochs)) == advised


def test_other_programs_are_noticed():
    assert "Other programs" not in advice()
    said = advice(cores_taken=5.5, saturation={"cores": 2.2})
    assert "Other programs took 5.5 of the 8 cores" in said
    assert "more --actors" not in said


def test_the_meter_counts_a_child_as_the_runs_own(monkeypatch):
    times = iter([10.0, 14.0])
    monkeypatch.setattr(machine, "time", types.SimpleNamespace(perf_counter=lambda: next(times)))
    meter = LoadMeter()
    subprocess.run([sys.executable, "-c", "import time\nwhile time.process_time() < 0.5: pass"])
    assert 0.4 < meter.read().own * 4 < 1.5


def test_a_run_forecasts_from_its_own_costs(train):
    """An actor that sleeps 40 ms for each 512 steps, and a learner that sleeps 5 ms for as many."""
    options = {"actors": 1, "batch_size": 512, "unroll": 4, "envs_per_actor": 128, "mode": "sync"}
    pauses = []

    def pause(_):
        began = time.perf_counter()
        time.sleep(0.005)
        pauses.append(time.perf_counter() - began)

    summary = train(steps=20_000, step_delay=0.01, on_update=pause, **options).summary
    # A busy machine only adds to either side, and neither can spend more than the run's time.
    seconds, slept = summary["train_seconds"], 0.04 * summary["updates"]
    assert slept / seconds < summary["saturation"]["learner"] < seconds / sum(pauses)
