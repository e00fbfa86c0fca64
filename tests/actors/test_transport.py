import threading

import pytest

from yimpala.actors.status import ActorStatus, ActorUsage
from yimpala.actors.transport import BackgroundTransport, Binding
from yimpala.learner.server import ParameterServer
from yimpala.replay.queue import QueueCounts, QueueRules, TrajectoryQueue
from yimpala.replay.schedule import Schedule
from yimpala.replay.trajectory import EncodedTrajectory, Header


class Held:
    """A role whose calls of one method arrive only once the gate is open."""

    def __init__(self, role, method):
        self.gate, self.calls, self._role, self._method = threading.Event(), 0, role, method

    def __getattr__(self, name):
        if name == self._method:
            return self._held
        return getattr(self._role, name)

    def _held(self, *arguments):
        self.calls += 1
        assert self.gate.wait(60)
        return getattr(self._role, self._method)(*arguments)


def item(sequence):
    return EncodedTrajectory(Header(0, 0, sequence, 0, 10, 10 * (sequence + 1)), b"")


@pytest.fixture
def connect():
    transports = []

    def connect(capacity):
        schedule, server = Schedule("async", 1, 10, 10, 0), ParameterServer(2)
        rules = QueueRules(capacity, False, None)
        queue = Held(TrajectoryQueue(schedule, rules, QueueCounts()), "push")
        server.publish(0, b"v0")
        binding, status = Binding(1, server, queue, schedule, 0), ActorStatus(ActorUsage())
        transports.append(BackgroundTransport(binding, (0, 0), status, lambda _: None))
        return transports[-1], server, queue

    yield connect
    for transport in transports:
        transport.close()


def test_the_next_rollout_starts_while_the_push_travels_but_no_second_push_does(connect):
    transport, _, queue = connect(9)
    assert transport.pull(-1, 0, 0).weights == b"v0"
    transport.push(item(0))
    assert transport.pull(0, 1, 0).version == 0
    second = threading.Thread(target=transport.push, args=[item(1)])
    second.start()
    second.join(0.2)
    assert (second.is_alive(), queue.calls, queue.counts().sent) == (True, 1, 0)
    queue.gate.set()
    second.join()
    assert queue.counts().sent >= 10


def test_weights_that_aged_behind_a_full_queue_are_pulled_again(connect):
    transport, server, queue = connect(1)
    queue.gate.set()
    queue.pop(1, 0, 0)  # the learner is busy
    for sequence in range(2):
        transport.pull(0, sequence, 0)
        transport._pulling.result()
        transport.push(item(sequence))
    server.publish(5, b"v5")
    taken = 0
    for number in range(2, 1000):
        if (taken := taken + len(queue.pop(number, 5, 10).items)) == 2:
            break
    assert transport.pull(0, 2, 0).weights == b"v5"
