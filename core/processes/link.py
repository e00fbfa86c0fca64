"""Messages between a process and its child, which never block the parent for long."""

import contextlib
import select
import socket
import struct
import time
from concurrent.futures import Future, ThreadPoolExecutor

_LENGTH = struct.Struct("!Q")
_READ_BYTES = 1 << 18


class Link:
    """One end of a pair of sockets.

    It reads and writes in the caller's thread, since a turn in another would wait for the GIL.
    """

    def __init__(self, end: socket.socket) -> None:
        self._socket, self._received = end, bytearray()
        self._poll = select.poll()
        self._poll.register(end, select.POLLIN)
        self._carrier = ThreadPoolExecutor(1)
        self._carrying: Future[None] | None = None

    def send(self, message: bytes) -> None:
        """Send a message, and wait until the socket has taken all of it."""
        self._socket.sendall(_framed(message))

    def post(self, message: bytes) -> None:
        """Send a message without waiting. A thread carries what the socket has no room for."""
        rest = memoryview(_framed(message))
        if not self._carrying or self._carrying.done():
            with contextlib.suppress(OSError):  # it is full, or `receive` will find it closed
                rest = rest[self._socket.send(rest, socket.MSG_DONTWAIT) :]
        if rest:
            self._carrying = self._carrier.submit(self._socket.sendall, rest)

    def receive(self, seconds: float | None = None) -> bytearray | None:
        """The next message, or None if it takes over `seconds`. Raises `EOFError` once closed."""
        deadline = time.monotonic() + (seconds or 0)
        while (message := self._take()) is None:
            left = None if seconds is None else 1000 * max(deadline - time.monotonic(), 0)
            if not self._poll.poll(left):
                return None
            try:
                data = self._socket.recv(_READ_BYTES)
            except OSError as error:  # the other end has closed with a message unread
                raise EOFError from error
            if not data:
                raise EOFError
            self._received += data
        return message

    def close(self) -> None:
        """Close this end, and give up what is still to be sent."""
        with self._socket:
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)  # which wakes the carrier
            self._carrier.shutdown()

    def _take(self) -> bytearray | None:
        """Remove the first message from what has been received, if all of it has come."""
        received, start = self._received, _LENGTH.size
        if len(received) < start or len(received) < (
            stop := start + _LENGTH.unpack_from(received)[0]
        ):
            return None
        message, self._received = received, received[stop:]
        del message[stop:], message[:start]
        return message


def _framed(message: bytes) -> bytes:
    return _LENGTH.pack(len(message)) + message
