"""Frames on a byte stream that either end may abandon halfway through one."""

import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

VERSION = 2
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
    WIDEN = 9  # Since version 2.


FRAMED = {kind.value: kind for kind in Kind if kind != Kind.SYNC}


class Frame(NamedTuple):
    kind: Kind
    stream: int
    payload: bytes


def encode(kind: Kind, stream: int, payload: bytes = b"") -> bytes:
    return HEADER.pack(kind, stream, len(payload)) + payload + b"\xff"


def encode_all(kind: Kind, stream: int, data: bytes | memoryview) -> bytes:
    """As many frames as `data` takes, for the price of one copy."""
    view = memoryview(data)
    parts: list[bytes | memoryview] = []
    for start in range(0, len(view), MAX_PAYLOAD):
        payload = view[start : start + MAX_PAYLOAD]
        parts += HEADER.pack(kind, stream, len(payload)), payload, b"\xff"
    return b"".join(parts)


class Decoder:
    """Skips everything up to a sync mark, then yields frames until one is malformed.

    The host passes the `session` it expects, since output meant for its predecessor may hold anything.
    """

    def __init__(self, session: bytes = b"") -> None:
        self.in_sync = False
        self._mark = SYNC_MARK + session
        self._unfinished = bytearray()
        self._missing = 0  # Of an unfinished header, or else of the frame.

    def feed(self, data: bytes | memoryview) -> Iterator[Frame]:
        """Frames are read where they lie. Only one that is cut off is kept, so `data` can be used again."""
        rest = memoryview(data)
        while rest:
            frames: list[Frame] = []
            if not self.in_sync:
                rest = self._find_session(rest, frames)
            elif self._unfinished:
                rest = self._finish_frame(rest, frames)
            else:
                rest = self._take_frames(rest, frames)
            yield from frames

    def _take_frames(self, data: memoryview, frames: list[Frame]) -> memoryview:
        """Returns what follows a malformed frame."""
        start, size = 0, len(data)
        while (end := start + HEADER.size) <= size:
            kind, stream, length = HEADER.unpack_from(data, start)
            if kind not in FRAMED or length > MAX_PAYLOAD:
                self.in_sync = False
                return data[start:]
            if (end := end + length) >= size:
                end += 1
                break
            if data[end] != TRAILER:
                self.in_sync = False
                return data[end + 1 :]
            frames.append(Frame(FRAMED[kind], stream, data[end - length : end].tobytes()))
            start = end + 1
        self._unfinished, self._missing = bytearray(data[start:]), end - size
        return data[:0]

    def _finish_frame(self, data: memoryview, frames: list[Frame]) -> memoryview:
        self._unfinished += (taken := data[: self._missing])
        self._missing -= len(taken)
        if not self._missing:
            whole, self._unfinished = self._unfinished, bytearray()
            if malformed := self._take_frames(memoryview(whole), frames):  # A sync mark may begin in it.
                self._unfinished += malformed
        return data[len(taken) :]

    def _find_session(self, data: memoryview, frames: list[Frame]) -> memoryview:
        seen = self._unfinished
        seen += data
        start = seen.find(self._mark)
        end = start + len(SYNC_MARK) + SESSION_SIZE
        if start < 0 or len(seen) < end:
            del seen[: -len(self._mark) if start < 0 else start]
            return data[:0]
        self.in_sync, self._unfinished = True, bytearray()
        frames.append(Frame(Kind.SYNC, 0, bytes(seen[end - SESSION_SIZE : end])))
        return memoryview(seen)[end:]
