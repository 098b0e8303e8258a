"""Frames on a byte stream that either end may abandon halfway through one."""

import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

VERSION = 1
MAX_PAYLOAD = 64 * 1024
SESSION_SIZE = 16

HEADER = struct.Struct("!BII")
TRAILER = 0xFF
SYNC_MARK = b"\xffbox-link-sync\xff"
# Enough zeros to finish any half-sent frame. They spoil its trailer, so it is dropped.
PADDING = bytes(HEADER.size + MAX_PAYLOAD + 1 + HEADER.size)


class Kind(IntEnum):
    SYNC = 0  # Never framed: the decoder reports the sync mark as this kind.
    OPEN = 1
    DATA = 2
    STDERR = 3
    MESSAGE = 4
    EOF = 5
    CREDIT = 6
    CLOSE = 7
    PAUSE = 8


class Frame(NamedTuple):
    kind: Kind
    stream: int
    payload: bytes


def encode(kind: Kind, stream: int, payload: bytes = b"") -> bytes:
    return HEADER.pack(kind, stream, len(payload)) + payload + b"\xff"


class Decoder:
    """Skips everything up to a sync mark, then yields frames until one is malformed.

    The host passes the `session` it expects, since output meant for its predecessor may hold anything.
    """

    def __init__(self, session: bytes = b"") -> None:
        self.in_sync = False
        self._mark = SYNC_MARK + session
        self._buffer = bytearray()

    def feed(self, data: bytes | memoryview) -> Iterator[Frame]:
        self._buffer += data
        while True:
            if self.in_sync and (frame := self._next_frame()):
                yield frame
            elif not self.in_sync and (session := self._next_session()):
                self.in_sync = True
                yield Frame(Kind.SYNC, 0, session)
            else:
                return

    def _next_frame(self) -> Frame | None:
        buffer = self._buffer
        if len(buffer) < HEADER.size:
            return None
        kind, stream, length = HEADER.unpack_from(buffer)
        end = HEADER.size + length
        if not Kind.OPEN <= kind <= Kind.PAUSE or length > MAX_PAYLOAD:
            self.in_sync = False
            return None
        if len(buffer) <= end:
            return None
        self.in_sync = buffer[end] == TRAILER
        frame = Frame(Kind(kind), stream, bytes(buffer[HEADER.size : end]))
        del buffer[: end + 1]
        return frame if self.in_sync else None

    def _next_session(self) -> bytes | None:
        buffer = self._buffer
        start = buffer.find(self._mark)
        if start < 0:
            del buffer[: -len(self._mark)]
            return None
        del buffer[:start]
        end = len(SYNC_MARK) + SESSION_SIZE
        if len(buffer) < end:
            return None
        session = bytes(buffer[len(SYNC_MARK) : end])
        del buffer[:end]
        return session
