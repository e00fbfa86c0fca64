import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import wait_until
from hypothesis import given
from hypothesis import strategies as st

from yimpala.actors.shared_calls import SharedPushes
from yimpala.replay.queue import QueueCounts, QueueRules, TrajectoryQueue
from yimpala.replay.schedule import Schedule
from yimpala.replay.trajectory import EncodedTrajectory, Header


def queue_of(capacity, drop_oldest=False, max_staleness=None, inherited=None):
    schedule = Schedule("async", 4, 20, 10, 0)
    return TrajectoryQueue(
        schedule, QueueRules(capacity, drop_oldest, max_staleness), inherited or QueueCounts()
    )


def item(sequence, version=0, actor=0):
    return EncodedTrajectory(Header(actor, 0, sequence, version, 10, 10 * (sequence + 1)), b"")


def test_a_full_queue_refuses_until_there_is_room():
    queue = queue_of(2)
    assert [queue.push(item(n)).accepted for n in range(3)] == [True, True, False]
    assert [p.header.sequence for p in queue.pop(1, 0, 10).items] == [0]
    assert queue.push(item(2)).accepted
    assert (queue.counts().sent, queue.counts().queued, queue.counts().max_depth) == (30, 20, 2)


def test_shared_pushes_each_arrive_once_through_a_queue_that_is_often_full():
    queue, taken = queue_of(3), []
    shared = SharedPushes(queue)

    def act(actor):
        for sequence in range(10):
            while not shared.push(item(sequence, actor=actor)).accepted:
                pass

    with ThreadPoolExecutor(4) as pool:
        actors = [pool.submit(act, actor) for actor in range(4)]
        numbers = itertools.count(1)
        while len(taken) < 40:
            popped = queue.pop(next(numbers), 0, 10).items
            taken += [(p.header.actor, p.header.sequence) for p in popped]
    assert [actor.exception() for actor in actors] == [None] * 4
    assert sorted(taken) == list(itertools.product(range(4), range(10)))
    assert (queue.counts().sent, queue.counts().lost) == (400, 0)


def test_a_full_queue_can_drop_the_oldest():
    queue = queue_of(2, drop_oldest=True)
    assert all(queue.push(item(n, version=n)).accepted for n in range(5))
    delivery = queue.pop(1, 4, 20)
    assert [p.header.version for p in delivery.items] == [3, 4]
    assert delivery.counts.dropped == 30


def test_a_repeat_is_ignored_and_a_gap_is_lost():
    queue = queue_of(9)
    for sequence in (0, 0, 3, 0):
        queue.push(item(sequence))
    counts = queue.close()
    assert (counts.sent, counts.queued, counts.lost) == (40, 20, 20)


def test_a_late_repeat_of_a_push_takes_no_place_in_the_batch():
    queue = queue_of(9, max_staleness=0)
    queue.pop(1, 0, 20)
    queue.push(item(0))
    assert queue.push(item(1)).admitted == 2
    queue.pop(2, 0, 20)
    queue.pop(3, 1, 20)
    queue.push(item(0))  # again
    assert queue.push(item(0, version=1, actor=1)).admitted == 2


def test_a_repeated_or_late_pop_takes_nothing_more():
    queue = queue_of(9)
    for sequence in range(4):
        queue.push(item(sequence))
    popped = [queue.pop(number, 0, 10).items[0].header.sequence for number in (1, 1, 2, 1, 3)]
    assert (popped, queue.counts().queued) == ([0, 0, 1, 1, 2], 10)


def test_a_retired_actor_that_comes_back_is_shut_out():
    queue = queue_of(9)
    queue.push(item(0))
    assert queue.retire(0, 0) == queue.retire(0, 0) == [item(0).header]
    assert not queue.push(item(1)).accepted
    assert [queue.admit(0, incarnation, 1).admitted for incarnation in (0, 1)] == [1, 2]


def test_a_new_queue_books_what_went_with_the_old_one():
    old = queue_of(9)
    for sequence in range(3):
        old.push(item(sequence))
    known = old.pop(1, 0, 10).counts
    old.push(item(3))  # which the learner never hears of
    new = queue_of(9, inherited=known.after_loss(held=0))
    new.push(item(4))
    assert (new.counts().sent, new.counts().lost, new.counts().queued) == (50, 30, 10)


def test_a_pop_ahead_admits_one_batch_and_then_nobody_until_the_next_pop():
    queue = queue_of(9)
    assert not queue.pop(1, 1, 20, ahead=1e-3).items
    assert [queue.admit(actor, 0, 0).admitted for actor in range(2)] == [1, 1]
    assert [queue.push(item(0, 1, actor)).admitted for actor in range(2)][1] == 1
    assert len(queue.pop(2, 1, 20, ahead=1).items) == 2
    assert queue.admit(3, 0, 0).admitted == 0
    queue.pop(3, 2, 0)
    assert [queue.admit(actor, 0, 1).admitted for actor in range(4)] == [2] * 4


def test_pacing_admits_only_what_can_be_trained_in_time():
    queue = queue_of(9, max_staleness=0)
    queue.pop(1, 0, 20)
    assert [queue.admit(actor, 0, 0).admitted for actor in range(3)] == [1, 1, 0]
    queue.retire(1, 0)
    assert queue.admit(2, 0, 0).admitted


@pytest.mark.parametrize(("overdue", "taken"), [(False, []), (True, [1])])
def test_a_place_is_kept_for_a_late_trajectory_until_it_is_overdue(monkeypatch, overdue, taken):
    clock = [0.0]
    monkeypatch.setattr("yimpala.replay.pacing.time.monotonic", lambda: clock[0])
    queue = queue_of(9, max_staleness=1)
    queue.pop(1, 0, 20)
    assert queue.admit(0, 0, 0).admitted  # under version 0, so version 1 is its last chance
    queue.push(item(0, version=1, actor=1))
    clock[0] += overdue
    assert [p.header.actor for p in queue.pop(2, 1, 10).items] == taken
    queue.push(item(0, version=0, actor=0))
    popped = queue.pop(3, 1 + overdue, 10)
    assert [p.header.actor for p in popped.items] == ([] if overdue else [0])
    assert popped.counts.dropped == 10 * overdue


def test_a_second_trajectory_is_admitted_early_only_where_it_takes_nobodys_place():
    free, paced, roomy = queue_of(9), queue_of(9, max_staleness=1), queue_of(9, max_staleness=2)
    for queue in (free, paced, roomy):
        queue.pop(1, 0, 20)
    assert [free.admit(actor, 0, 0, True).admitted for actor in range(4)] == [2, 2, 2, 2]
    assert [paced.admit(actor, 0, 0, True).admitted for actor in range(4)] == [1, 1, 1, 1]
    assert [roomy.admit(actor, 0, 0, True).admitted for actor in range(4)] == [2, 2, 1, 1]


def test_a_pop_reports_only_the_actors_that_have_pushed_since_the_last():
    queue = queue_of(9)
    for number, actor in enumerate((2, 1), 1):
        queue.push(item(0, actor=actor))
        assert list(queue.pop(number, 0, 10).counts.latest) == [actor]
    assert set(queue.counts().latest) == {1, 2}


def test_a_free_place_wakes_few_of_many_waiting_actors_and_all_get_their_turn(monkeypatch):
    rules, looks = QueueRules(1, False, None, patience=60), []
    queue = TrajectoryQueue(Schedule("async", 64, 10, 10, 0), rules, QueueCounts())
    accepts = queue._accepts
    monkeypatch.setattr(queue, "_accepts", lambda *who: looks.append(who) or accepts(*who))
    with ThreadPoolExecutor(64) as pool:
        for actor in range(64):
            pool.submit(queue.push, item(0, actor=actor))
        wait_until(lambda: len(set(looks)) == 64)
        numbers, taken = itertools.count(1), []
        while len(taken) < 64:
            taken += queue.pop(next(numbers), 0, 10).items
        queue.close()
    assert len({trajectory.header.actor for trajectory in taken}) == 64
    assert len(looks) < 64 * 12  # waking all of them each time would take over 2,000


def test_what_is_too_stale_is_dropped_and_counted():
    queue = queue_of(9, max_staleness=1)
    queue.push(item(0, version=3))
    queue.push(item(0, version=4, actor=1))
    delivery = queue.pop(1, 5, 10)
    assert ([p.header.version for p in delivery.items], delivery.counts.dropped) == ([4], 10)


@given(st.integers(1, 9), st.integers(1, 500), st.integers(1, 60), st.integers(0, 20), st.data())
def test_a_barrier_batch_is_as_large_as_an_async_one(actors, batch, steps, update, data):
    absent = data.draw(st.frozensets(st.integers(0, actors - 1), max_size=actors - 1))
    schedule = Schedule("sync", actors, batch, steps, 0, absent)
    assert not any(schedule.share(actor, update) for actor in absent)
    shares = [schedule.share(actor, update) for actor in set(range(actors)) - absent]
    assert sum(shares) == -(-batch // steps) * steps
    assert max(shares) - min(shares) <= steps
