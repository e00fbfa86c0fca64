import contextlib
import multiprocessing
import os
import signal
import socket
import time
from multiprocessing import resource_tracker

import pytest

from yimpala import RunError
from yimpala.core.processes.child import Child, ChildError


def resident():
    """A class that travels by value, since a child cannot import this module."""

    class Resident:
        def __init__(self, heartbeat):
            pass

        def die_while_answering(self):
            def send_half(end, data):
                end.send(data[: len(data) // 2])
                os.kill(os.getpid(), signal.SIGKILL)

            socket.socket.sendall = send_half

        def die_and_leave_a_fork(self):
            time.sleep(60) if os.fork() == 0 else os._exit(3)

        def inherited(self):
            key = bytes(multiprocessing.current_process().authkey)
            tracker = os.fstat(resource_tracker.getfd()).st_ino
            return key, tracker, multiprocessing.get_start_method()

        def fail(self):
            class OddError(Exception):
                def __init__(self, *, code):
                    super().__init__(f"code {code}")

            raise OddError(code=7)

    return Resident


def test_a_child_that_dies_halfway_through_an_answer_is_noticed():
    child = Child(resident())
    child.send("die_while_answering")
    with pytest.raises(ChildError, match="died of SIGKILL"):
        child.result()
    child.close()


def test_an_exception_that_cannot_be_unpickled_still_gives_its_traceback():
    child = Child(resident())
    child.send("fail")
    with pytest.raises(RunError, match="OddError: code 7"):
        child.result()
    child.close()


def test_a_death_is_noticed_while_a_fork_holds_the_link_open():
    with contextlib.closing(Child(resident())) as child:
        child.send("die_and_leave_a_fork")
        with pytest.raises(ChildError, match="died of exit status 3"):
            child.result()


def test_a_long_message_to_a_hung_child_blocks_neither_the_caller_nor_the_close():
    with contextlib.closing(Child(lambda _heartbeat: time.sleep(60))) as child:
        child.send("anything", bytes(10**7))
        assert not child.done(0.05)


def test_a_child_shares_the_parents_key_resource_tracker_and_start_method():
    with contextlib.closing(Child(resident())) as child:
        child.send("inherited")
        assert child.result() == resident()(None).inherited()


def test_long_messages_arrive_whole_and_in_order():
    with contextlib.closing(Child(lambda _heartbeat: bytearray())) as child:
        parts = [os.urandom(size) for size in (10**7, 3, 10**6)]
        for part in parts:
            child.send("extend", part)
        child.send("copy")
        assert child.result() == b"".join(parts)


def test_an_argument_that_cannot_be_pickled_fails_only_its_own_call():
    with contextlib.closing(Child(lambda _heartbeat: [])) as child:
        child.send("append", (n for n in range(3)))
        with pytest.raises(TypeError, match="cannot pickle"):
            child.result()
        child.send("copy")
        assert child.result() == []
