import os
import signal
import struct
from concurrent.futures import BrokenExecutor
from multiprocessing.connection import Connection

import pytest

from yimpala import RunError
from yimpala.actors.child import Child


def resident():
    """A class that travels by value, since a child cannot import this module."""

    class Resident:
        def __init__(self, pulse):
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
    child.built.result(120)
    assert isinstance(child.call("die_while_answering").exception(60), BrokenExecutor)
    assert child.death() == "SIGKILL"
    child.close(grace=0)


def test_an_exception_that_cannot_be_unpickled_still_gives_its_traceback():
    child = Child(resident())
    with pytest.raises(RunError, match="OddError: code 7"):
        child.call("fail").result(120)
    child.close(grace=0)
