"""Frames on a byte stream: one byte for the kind, four for the length, then the payload."""

import contextlib
import select
import socket
import struct
from enum import IntEnum

HEADER = struct.Struct("!BI")
MAX_MESSAGE_BYTES = 256 << 20
"""The most that a job can send at once."""


class Kind(IntEnum):
    JOB = 1
    """To a supervisor: a job, as JSON."""
    REPLY = 2
    """To a job: the answer to its last `LLM`, `PEER` or `START_CLOCK` frame."""
    LLM = 3
    """From a job: prompts for the model, as JSON."""
    PEER = 4
    """From a job: bytes for the job it is paired with."""
    VALUE = 5
    """From a job: its function's result, as JSON."""
    DONE = 6
    """From a supervisor: how the job ended, as JSON."""
    FAULT = 7
    """From a supervisor: why the job could not be run."""
    END = 8
    """To a supervisor: stop, as if the stream had ended. From its container: ready for the next."""
    START_CLOCK = 9
    """From a job: its setting up is done. Only the first counts."""


def frame(kind: Kind, payload: bytes) -> bytes:
    return HEADER.pack(kind, len(payload)) + payload


class Link:
    """One end of a stream of frames. Only `flush` and `receive` ever wait for the other end."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self.connection = connection
        self.inbox = bytearray()
        self.outbox = bytearray()
        self.closed = False

    def fileno(self) -> int:
        return self.connection.fileno()

    def put(self, kind: Kind, payload: bytes) -> None:
        # This must not read: a reply taken in here would never wake the caller's `select`.
        self.outbox += frame(kind, payload)
        self._send()

    def take(self) -> tuple[int, bytes] | None:
        """The next frame, if all of it has arrived."""
        if len(self.inbox) < HEADER.size:
            return None
        kind, length = HEADER.unpack_from(self.inbox)
        end = HEADER.size + length
        if len(self.inbox) < end:
            return None
        payload = bytes(self.inbox[HEADER.size : end])
        del self.inbox[:end]
        return kind, payload

    def transfer(self) -> None:
        """Send and read as much as can be done at once."""
        if self.outbox:
            self._send()
        try:
            received = self.connection.recv(1 << 20)
        except BlockingIOError:
            return
        except ConnectionError:
            received = b""
        self.inbox += received
        self.closed = not received

    def flush(self) -> None:
        while self.outbox:
            self._wait()

    def receive(self) -> tuple[int, bytes]:
        while (message := self.take()) is None:
            self._wait()
        return message

    def _send(self) -> None:
        with contextlib.suppress(BlockingIOError, ConnectionError):
            del self.outbox[: self.connection.send(self.outbox, socket.MSG_NOSIGNAL)]

    def _wait(self) -> None:
        if self.closed:
            raise EOFError
        select.select([self], [self] if self.outbox else [], [])
        self.transfer()
