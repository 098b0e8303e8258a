"""The host's end of the guest link. Nothing that arrives on it is trusted."""

import asyncio
import contextlib
import itertools
import os
import time
from collections.abc import Callable

from box_guest.wire.frames import PADDING, SESSION_SIZE, SYNC_MARK, Decoder, Kind, encode
from box_guest.wire.streams import WINDOW, ProtocolViolation, Stream, Streams
from box_hypervisor.errors import GuestRefused, GuestUnreachable

BROKEN = "The link to the box's agent broke."
MAX_STREAMS = 512
MAX_WIDE_STREAMS = 4
# Bulk data joins the connection's queue a piece at a time, so that anything else has little ahead of it.
MIN_BULK, BULK_PIECE = 32 * 1024, 256 * 1024
# For this long after a user's request, bulk data keeps to a narrow window, which leaves the guest time.
COURTESY_SECONDS, COURTEOUS_WINDOW = 0.2, 256 * 1024
# An honest guest's windows keep it far below this.
MAX_UNSENT = 256 * 1024 * 1024


class Link:
    """One session. It can be paused, and carried on over another connection with its streams intact."""

    def __init__(self) -> None:
        self._session = os.urandom(SESSION_SIZE)
        self._streams = Streams(self._transmit)
        self._numbers = itertools.count(1)
        self._reader: asyncio.StreamReader | None = None
        self._writer: asyncio.StreamWriter | None = None
        self._reading: asyncio.Task[None] | None = None
        self._synced = asyncio.Event()
        self._guest_paused = asyncio.Event()
        self._bulk_turn = asyncio.Lock()
        self._can_widen = False
        self._last_opened = (0, 0.0)  # Which stream, and when.
        self.ended = False
        self.disk_waited_at: Callable[[], float] = lambda: float("-inf")

    def attach(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.detach()
        self._reader, self._writer = reader, writer

    async def sync(self) -> None:
        """Starts the session, or carries it on. What a pause held back stays held until `resume`."""
        if self._reading:
            self._reading.cancel()
            await asyncio.wait([self._reading])
        if self._reader is None:
            raise GuestUnreachable(BROKEN)
        # After a pause that both ends saw, no frame can be half sent.
        padding = b"" if self._guest_paused.is_set() else PADDING
        self._synced.clear()
        self._guest_paused.clear()
        self._reading = asyncio.create_task(self._read(self._reader))
        self._transmit(padding + SYNC_MARK + self._session)
        if padding:  # The agent may not have booted yet, and the time that `hello` gives it must be fresh.
            await self._synced.wait()
        if self.ended:
            raise GuestUnreachable(BROKEN)

    def resume(self, agents_version: int) -> None:
        self._can_widen = agents_version >= 2
        self._streams.resume()

    def open(self, first_message: bytes, *, ahead_of_held: bool = False, is_limited: bool = False) -> Stream:
        if self.ended:
            raise GuestUnreachable(BROKEN)
        if is_limited and len(self._streams.open) >= MAX_STREAMS:
            raise GuestRefused("EAGAIN", f"The box already has {MAX_STREAMS} commands and connections open.")
        stream = self._streams.add(next(self._numbers))
        if is_limited:
            self._last_opened = stream.number, time.monotonic()
        paused = self._streams.paused
        self._streams.paused = paused and not ahead_of_held
        self._streams.send(encode(Kind.OPEN, stream.number))
        stream.send_message(first_message)
        self._streams.paused = paused
        return stream

    def widen(self, stream: Stream) -> None:
        """Only a few at a time, since a window is memory: here during a pause, and in the guest."""
        wide = sum(each.sending_window > WINDOW for each in self._streams.open.values())
        if self._can_widen and wide < MAX_WIDE_STREAMS:
            stream.widen_sending()

    async def write(self, stream: Stream, data: bytes) -> None:
        if len(data) < MIN_BULK:
            return await stream.write(data)
        for start in range(0, len(data), BULK_PIECE):
            async with self._bulk_turn:
                with contextlib.suppress(OSError):  # The stream knows whether it outlives the connection.
                    if self._writer:
                        await self._writer.drain()
            newest, opened_at = self._last_opened
            gives_way = newest != stream.number and time.monotonic() - opened_at < COURTESY_SECONDS
            spare = stream.sending_window - COURTEOUS_WINDOW if gives_way else 0
            await stream.write(memoryview(data)[start : start + BULK_PIECE], spare=spare)

    async def pause(self) -> None:
        """Returns once nothing is on its way in either direction."""
        self._streams.pause()
        await self._guest_paused.wait()
        if self.ended:
            raise GuestUnreachable(BROKEN)

    def detach(self) -> None:
        if self._reading:
            self._reading.cancel()
        if self._writer:
            self._writer.transport.abort()
        self._reading = self._reader = self._writer = None

    def end(self) -> None:
        self.ended = True
        self.detach()
        self._streams.end_all()
        self._synced.set()
        self._guest_paused.set()

    def _transmit(self, data: bytes) -> None:
        if self._writer is None or self._writer.is_closing():
            return
        self._writer.write(data)
        if self._writer.transport.get_write_buffer_size() > MAX_UNSENT:
            self.end()

    async def _read(self, reader: asyncio.StreamReader) -> None:
        decoder = Decoder(self._session)
        try:
            while data := await reader.read(1 << 18):
                for frame in decoder.feed(data):
                    if frame.kind == Kind.SYNC:
                        if self._synced.is_set():
                            raise ProtocolViolation("a second sync")
                        self._synced.set()
                    elif frame.kind == Kind.PAUSE:
                        self._guest_paused.set()
                    else:
                        self._streams.deliver(frame)
                if self._synced.is_set() and not decoder.in_sync:
                    raise ProtocolViolation("a malformed frame")
                await asyncio.sleep(0)  # A flood from one guest must not hold up the service.
        except (ProtocolViolation, OSError):
            pass
        if not (self._streams.paused and self._guest_paused.is_set()):
            self.end()
