import types

from yimpala.core.processes import watchdog


def test_one_stall_of_the_watcher_is_no_hang_but_lasting_silence_is(monkeypatch):
    times = iter([0, 0.1, 60, 60.5, 61])
    monkeypatch.setattr(watchdog, "time", types.SimpleNamespace(monotonic=lambda: next(times)))
    dog = watchdog.Watchdog(2)
    assert [dog.too_long(0, "a step") for _ in range(4)] == [False, False, False, True]
