"""Streams multiplexed on the link. Each carries flow-controlled bytes, and messages that overtake them."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from box_guest.wire.frames import MAX_PAYLOAD, Frame, Kind, encode, encode_all

WINDOW = 512 * 1024
# For bulk data to the guest, which is then on its way while the guest works on what came before.
WIDE_WINDOW = 2 * 1024 * 1024
# Charged per frame, so that the window also bounds a flood of tiny ones.
FRAME_COST = 128
MAX_UNREAD_MESSAGES = 2 * 1024 * 1024


class StreamClosed(ConnectionError):
    """The other end closed the stream, or the link was lost."""


class ProtocolViolation(Exception):
    """The other end broke the link's rules."""


class Chunk(NamedTuple):
    data: bytes
    is_stderr: bool


class Stream:
    def __init__(self, streams: "Streams", number: int) -> None:
        self.number = number
        self.closed = False
        self._streams = streams
        self._chunks: deque[Chunk] = deque()
        self._messages = bytearray()
        self._at_eof = False
        self.sending_window = self._may_send = WINDOW
        self.receiving_window = self._may_receive = WINDOW
        self._owed_credit = 0
        self._changed = asyncio.Event()

    async def write(self, data: bytes | memoryview, *, is_stderr: bool = False, spare: int = 0) -> None:
        """Sends as many frames in one piece as leave `spare` of the window. It keeps no hold on `data`."""
        rest = memoryview(data)
        while rest:
            while self._may_send - spare < min(len(rest), MAX_PAYLOAD) + FRAME_COST or self.closed:
                await self._wait()
            part = rest[: max((self._may_send - spare) // (MAX_PAYLOAD + FRAME_COST), 1) * MAX_PAYLOAD]
            rest = rest[len(part) :]
            self._may_send -= len(part) + -(-len(part) // MAX_PAYLOAD) * FRAME_COST
            self._streams.send(encode_all(Kind.STDERR if is_stderr else Kind.DATA, self.number, part))

    def widen_sending(self) -> None:
        self._send(Kind.WIDEN)
        self._may_send += WIDE_WINDOW - self.sending_window
        self.sending_window = WIDE_WINDOW

    def widen_receiving(self) -> None:
        self._may_receive += WIDE_WINDOW - self.receiving_window
        self.receiving_window = WIDE_WINDOW

    def write_eof(self) -> None:
        self._send(Kind.EOF)

    async def read(self) -> Chunk | None:
        """The next chunk, or None at a clean end. Raises StreamClosed if the data was cut short."""
        while not self._chunks:
            if self._at_eof:
                return None
            await self._wait()
        chunk = self._chunks.popleft()
        self._owed_credit += len(chunk.data) + FRAME_COST
        if self._owed_credit >= WINDOW // 4:
            self._may_receive += self._owed_credit
            self._send(Kind.CREDIT, self._owed_credit.to_bytes(4))
            self._owed_credit = 0
        return chunk

    def send_message(self, line: bytes) -> None:
        line += b"\n"
        for start in range(0, len(line), MAX_PAYLOAD):
            self._send(Kind.MESSAGE, line[start : start + MAX_PAYLOAD])

    async def receive_message(self) -> bytes:
        while (end := self._messages.find(b"\n")) < 0:
            await self._wait()
        line = bytes(self._messages[:end])
        del self._messages[: end + 1]
        return line

    async def wait_closed(self) -> None:
        while not self.closed:
            await self._wait()

    def close(self) -> None:
        self._send(Kind.CLOSE)
        self.end()

    def end(self) -> None:
        """Marks the stream closed without telling the other end. What has arrived can still be read."""
        self.closed = True
        self._streams.open.pop(self.number, None)
        self._changed.set()

    def deliver(self, kind: Kind, payload: bytes) -> None:
        if kind in (Kind.DATA, Kind.STDERR):
            self._may_receive -= len(payload) + FRAME_COST
            if self._may_receive < 0:
                raise ProtocolViolation("data beyond the stream's window")
            self._chunks.append(Chunk(payload, kind == Kind.STDERR))
        elif kind == Kind.MESSAGE:
            if len(self._messages) + len(payload) > MAX_UNREAD_MESSAGES:
                raise ProtocolViolation("messages beyond the limit")
            self._messages += payload
        elif kind == Kind.CREDIT:
            self._may_send += int.from_bytes(payload[:4])
            if self._may_send > self.sending_window:
                raise ProtocolViolation("credit for data that was never sent")
        elif kind == Kind.EOF:
            self._at_eof = True
        elif kind == Kind.CLOSE:
            self.end()
        else:
            raise ProtocolViolation(f"a {kind.name} frame on an open stream")
        self._changed.set()

    async def _wait(self) -> None:
        if self.closed:
            raise StreamClosed
        self._changed.clear()
        await self._changed.wait()

    def _send(self, kind: Kind, payload: bytes = b"") -> None:
        if not self.closed:
            self._streams.send(encode(kind, self.number, payload))


class Streams:
    """The streams of one session. While paused, what they send is held back."""

    def __init__(self, transmit: Callable[[bytes], None]) -> None:
        self.open: dict[int, Stream] = {}
        self.paused = False
        self._transmit = transmit
        self._held: list[bytes] = []

    def add(self, number: int) -> Stream:
        self.open[number] = stream = Stream(self, number)
        return stream

    def deliver(self, frame: Frame) -> None:
        # Frames may cross a CLOSE on the way, so an unknown stream is no error.
        if stream := self.open.get(frame.stream):
            stream.deliver(frame.kind, frame.payload)

    def send(self, frame: bytes) -> None:
        if self.paused:
            self._held.append(frame)
        else:
            self._transmit(frame)

    def pause(self) -> None:
        """Sends PAUSE as the last frame before `resume`."""
        if not self.paused:
            self._transmit(encode(Kind.PAUSE, 0))
            self.paused = True

    def resume(self) -> None:
        self.paused = False
        held, self._held = self._held, []
        if held:
            self._transmit(b"".join(held))

    def end_all(self) -> None:
        self._held.clear()
        for stream in list(self.open.values()):
            stream.end()
