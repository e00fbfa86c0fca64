import os
import signal
import struct
from multiprocessing.connection import Connection

import pytest

from yimpala import RunError
from yimpala.core.processes.child import Child, ChildError


def resident():
    """A class that travels by value, since a child cannot import this module."""

    class Resident:
        def __init__(self, heartbeat):
            pass

        def die_while_answering(self):
            def send_half(connection, data):
                connection._send(struct.pack("!i", len(data)) + bytes(data[:5]))
                os.kill(os.getpid(), signal.SIGKILL)

            Connection._send_bytes = send_half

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
