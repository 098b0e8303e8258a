"""The guest's end of the link, on a virtio-serial port."""

import asyncio
import os
import select
from collections.abc import Callable

from box_guest.wire.frames import SYNC_MARK, Decoder, Frame, Kind
from box_guest.wire.streams import Stream, Streams

# The driver allocates each buffer of a write in one piece, and takes no more than this.
WRITE_BUFFER, WRITE_SIZE = 32 * 1024, 512 * 1024
# It gives one page for each buffer of a read, so a read has many.
PAGE, READ_SIZE = 4096, 512 * 1024
# After reading this much, it lets the rest of the agent run.
TURN_SIZE = 1024 * 1024
# News of a closed connection travels apart from data, and may come after the next connection's first.
LOSS_DELAY = 1.0
OF_THE_LINK = frozenset((Kind.SYNC, Kind.OPEN, Kind.PAUSE, Kind.WIDEN))


class Port:
    def __init__(self, fd: int, on_open: Callable[[Stream], None], on_lost: Callable[[], None]) -> None:
        self._fd = fd
        self._on_open = on_open
        self._on_lost = on_lost
        self._decoder = Decoder()
        self._session = b""
        self._streams = Streams(self._transmit)
        self._inbox = memoryview(bytearray(READ_SIZE))
        self._pages = [self._inbox[start : start + PAGE] for start in range(0, READ_SIZE, PAGE)]
        self._unsent: list[bytes] = []
        self._sending = memoryview(b"")
        self._flush_is_due = self._read_is_due = False
        self._loss_timer: asyncio.TimerHandle | None = None
        self._loop = asyncio.get_running_loop()
        # With no host attached the port is always "ready", so wait for edges.
        self._edges = select.epoll()
        self._edges.register(fd, select.EPOLLIN | select.EPOLLOUT | select.EPOLLET)
        self._hang_ups = select.poll()
        self._hang_ups.register(fd, select.POLLHUP)
        self._loop.add_reader(self._edges.fileno(), self._on_edge)

    def _on_edge(self) -> None:
        self._edges.poll(0)
        if not self._read_is_due:
            self._read()

    def _read(self) -> None:
        self._read_is_due = False
        # Each buffer costs time even if it stays empty, so one comes first.
        pages, total = self._pages[:1], 0
        while total < TURN_SIZE:
            try:
                count = os.readv(self._fd, pages)
            except BlockingIOError:
                break
            if not count:
                self._loss_timer = self._loss_timer or self._loop.call_later(LOSS_DELAY, self._on_host_gone)
                break
            for frame in self._decoder.feed(self._inbox[:count]):
                self._receive(frame)
            pages = self._pages if count == len(pages) * PAGE else self._pages[:1]
            total += count
        else:
            self._read_is_due = True
            self._loop.call_soon(self._read)
        self._flush()

    def _on_host_gone(self) -> None:
        self._loss_timer = None
        is_gone = any(events & select.POLLHUP for _, events in self._hang_ups.poll(0))
        # A paused session outlives the connection: that is how streams survive sleep.
        if is_gone and not self._streams.paused:
            self._end_session()

    def _receive(self, frame: Frame) -> None:
        if frame.kind not in OF_THE_LINK:
            self._streams.deliver(frame)
        elif frame.kind == Kind.SYNC:
            if frame.payload != self._session:
                self._end_session()
                self._session = frame.payload
            self._transmit(SYNC_MARK + self._session)
            self._streams.resume()
        elif frame.kind == Kind.OPEN:
            self._on_open(self._streams.add(frame.stream))
        elif frame.kind == Kind.PAUSE:
            self._streams.pause()
        elif stream := self._streams.open.get(frame.stream):
            stream.widen_receiving()

    def _end_session(self) -> None:
        self._session = b""
        self._unsent.clear()
        self._sending = memoryview(b"")
        self._streams.end_all()
        self._on_lost()

    def _transmit(self, data: bytes) -> None:
        self._unsent.append(data)
        if not self._flush_is_due:  # One write for all that this turn of the loop sends.
            self._flush_is_due = True
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        self._flush_is_due = False
        try:
            while self._sending or self._unsent:
                if not self._sending:
                    self._sending = memoryview(b"".join(self._unsent))
                    self._unsent.clear()
                part = self._sending[:WRITE_SIZE]
                buffers = [part[start : start + WRITE_BUFFER] for start in range(0, len(part), WRITE_BUFFER)]
                # Even an empty view would keep the bytes.
                self._sending = self._sending[os.writev(self._fd, buffers) :] or memoryview(b"")
        except BlockingIOError:
            pass
