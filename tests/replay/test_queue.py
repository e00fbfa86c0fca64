import naive
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from yimpala.replay.buffer import ReplayBuffer, Versioned
from yimpala.replay.queue import Ledger, TrajectoryQueue
from yimpala.replay.schedule import Schedule
from yimpala.replay.trajectory import CUT, Parcel, Stamp


def queue_of(capacity, drop_oldest=False, max_staleness=None, inherited=None):
    schedule = Schedule("async", 4, 20, 10, 0)
    return TrajectoryQueue(schedule, capacity, drop_oldest, max_staleness, inherited or Ledger())


def parcel(sequence, version=0, actor=0):
    return Parcel(Stamp(actor, 0, sequence, version, 10, 10 * (sequence + 1)), b"")


def test_a_full_queue_refuses_until_there_is_room():
    queue = queue_of(2)
    assert [queue.push(parcel(n)).accepted for n in range(3)] == [True, True, False]
    assert [p.stamp.sequence for p in queue.pop(1, 0, 10).parcels] == [0]
    assert queue.push(parcel(2)).accepted
    assert (queue.ledger().sent, queue.ledger().queued, queue.ledger().max_depth) == (30, 20, 2)


def test_or_it_drops_the_oldest():
    queue = queue_of(2, drop_oldest=True)
    assert all(queue.push(parcel(n, version=n)).accepted for n in range(5))
    delivery = queue.pop(1, 4, 20)
    assert [p.stamp.version for p in delivery.parcels] == [3, 4]
    assert delivery.ledger.dropped == 30


def test_a_repeat_is_ignored_and_a_gap_is_lost():
    queue = queue_of(9)
    for sequence in (0, 0, 3, 0):
        queue.push(parcel(sequence))
    ledger = queue.close()
    assert (ledger.sent, ledger.queued, ledger.lost) == (40, 20, 20)


def test_a_repeated_or_late_pop_takes_nothing_more():
    queue = queue_of(9)
    for sequence in range(4):
        queue.push(parcel(sequence))
    popped = [queue.pop(number, 0, 10).parcels[0].stamp.sequence for number in (1, 1, 2, 1, 3)]
    assert (popped, queue.ledger().queued) == ([0, 0, 1, 1, 2], 10)


def test_a_retired_actor_that_comes_back_is_shut_out():
    queue = queue_of(9)
    queue.push(parcel(0))
    assert queue.retire(0, 0) == queue.retire(0, 0) == [parcel(0).stamp]
    assert not queue.push(parcel(1)).accepted
    assert [queue.admit(0, incarnation).admitted for incarnation in (0, 1)] == [False, True]


def test_a_new_queue_books_what_went_with_the_old_one():
    old = queue_of(9)
    for sequence in range(3):
        old.push(parcel(sequence))
    known = old.pop(1, 0, 10).ledger
    old.push(parcel(3))  # which the learner never hears of
    new = queue_of(9, inherited=known.written_off(held=0))
    new.push(parcel(4))
    assert (new.ledger().sent, new.ledger().lost, new.ledger().queued) == (50, 30, 10)


def test_pacing_admits_only_what_can_be_trained_in_time():
    queue = queue_of(9, max_staleness=0)
    queue.pop(1, 0, 20)
    assert [queue.admit(actor, 0).admitted for actor in range(3)] == [True, True, False]
    queue.retire(1, 0)
    assert queue.admit(2, 0).admitted


def test_what_is_too_stale_is_dropped_and_counted():
    queue = queue_of(9, max_staleness=1)
    queue.push(parcel(0, version=3))
    queue.push(parcel(0, version=4, actor=1))
    delivery = queue.pop(1, 5, 10)
    assert ([p.stamp.version for p in delivery.parcels], delivery.ledger.dropped) == ([4], 10)


@given(st.integers(1, 9), st.integers(1, 500), st.integers(1, 60), st.integers(0, 20), st.data())
def test_a_barrier_batch_is_as_large_as_an_async_one(actors, batch, steps, update, data):
    absent = data.draw(st.frozensets(st.integers(0, actors - 1), max_size=actors - 1))
    schedule = Schedule("sync", actors, batch, steps, 0, absent)
    assert not any(schedule.share(actor, update) for actor in absent)
    shares = [schedule.share(actor, update) for actor in set(range(actors)) - absent]
    assert sum(shares) == -(-batch // steps) * steps
    assert max(shares) - min(shares) <= steps


def test_replay_is_bounded_and_gives_exactly_its_share():
    rng, buffer = np.random.default_rng(0), ReplayBuffer(250)
    for version in range(9):
        buffer.add(Versioned(version, naive.random_steps(rng, 100)))
    assert len(buffer) == 200
    sample = buffer.sample(130, 0, rng)
    assert sorted(item.version for item in sample) == [7, 8]
    assert [len(item.steps) for item in sample] == [100, 30]
    assert all(len(item.steps.final_obs) == np.sum(item.steps.ends == CUT) for item in sample)
    assert [item.version for item in buffer.sample(130, 8, rng)] == [8]
