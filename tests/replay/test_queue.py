import naive
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from yimpala.replay.buffer import ReplayBuffer, Versioned
from yimpala.replay.queue import TrajectoryQueue
from yimpala.replay.schedule import Schedule
from yimpala.replay.trajectory import CUT, Parcel, Stamp


def queue_of(capacity, drop_oldest=False, max_staleness=None):
    return TrajectoryQueue(Schedule("async", 4, 20, 10, 0), capacity, drop_oldest, max_staleness)


def parcel(sequence, version=0, actor=0):
    return Parcel(Stamp(actor, 0, sequence, version, 10, 10 * (sequence + 1)), b"")


def test_a_full_queue_refuses_until_there_is_room():
    queue = queue_of(2)
    assert [queue.push(parcel(n)).accepted for n in range(3)] == [True, True, False]
    assert [p.stamp.sequence for p in queue.pop(0, 10).parcels] == [0]
    assert queue.push(parcel(2)).accepted
    assert (queue.ledger().sent, queue.ledger().queued, queue.ledger().max_depth) == (30, 20, 2)


def test_or_it_drops_the_oldest():
    queue = queue_of(2, drop_oldest=True)
    assert all(queue.push(parcel(n, version=n)).accepted for n in range(5))
    delivery = queue.pop(4, 20)
    assert [p.stamp.version for p in delivery.parcels] == [3, 4]
    assert delivery.ledger.dropped == 30


def test_a_repeat_is_ignored_and_a_gap_is_lost():
    queue = queue_of(9)
    for sequence in (0, 0, 3, 0):
        queue.push(parcel(sequence))
    ledger = queue.close()
    assert (ledger.sent, ledger.queued, ledger.lost) == (40, 20, 20)


def test_pacing_admits_only_what_can_be_trained_in_time():
    queue = queue_of(9, max_staleness=0)
    queue.pop(0, 20)
    assert [queue.admit(actor).admitted for actor in range(3)] == [True, True, False]
    queue.retire(1)
    assert queue.admit(2).admitted


def test_what_is_too_stale_is_dropped_and_counted():
    queue = queue_of(9, max_staleness=1)
    queue.push(parcel(0, version=3))
    queue.push(parcel(0, version=4, actor=1))
    delivery = queue.pop(5, 10)
    assert ([p.stamp.version for p in delivery.parcels], delivery.ledger.dropped) == ([4], 10)


@given(st.integers(1, 9), st.integers(1, 500), st.integers(1, 60), st.integers(0, 20))
def test_a_barrier_batch_is_as_large_as_an_async_one(actors, batch, steps, update):
    schedule = Schedule("sync", actors, batch, steps, 0)
    shares = [schedule.share(actor, update) for actor in range(actors)]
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
