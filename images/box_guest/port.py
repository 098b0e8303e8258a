"""The guest's end of the link, on a virtio-serial port."""

import asyncio
import os
import select
from collections.abc import Callable

from box_guest.wire.frames import SYNC_MARK, Decoder, Frame, Kind
from box_guest.wire.streams import Stream, Streams

# The driver allocates each write in one piece, and takes no more than this.
WRITE_SIZE = 32 * 1024
# It gives one page for each buffer of a read, so a read has many.
PAGE, READ_SIZE = 4096, 64 * 1024
# News of a closed connection travels apart from data, and may come after the next connection's first.
LOSS_DELAY = 1.0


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
        self._unsent = bytearray()
        self._flush_is_due = False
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
        while True:
            try:
                data = self._inbox[: os.readv(self._fd, self._pages)]
            except BlockingIOError:
                break
            if not data:
                self._loss_timer = self._loss_timer or self._loop.call_later(LOSS_DELAY, self._on_host_gone)
                break
            for frame in self._decoder.feed(data):
                self._receive(frame)
        self._flush()

    def _on_host_gone(self) -> None:
        self._loss_timer = None
        is_gone = any(events & select.POLLHUP for _, events in self._hang_ups.poll(0))
        # A paused session outlives the connection: that is how streams survive sleep.
        if is_gone and not self._streams.paused:
            self._end_session()

    def _receive(self, frame: Frame) -> None:
        if frame.kind == Kind.SYNC:
            if frame.payload != self._session:
                self._end_session()
                self._session = frame.payload
            self._transmit(SYNC_MARK + self._session)
            self._streams.resume()
        elif frame.kind == Kind.OPEN:
            self._on_open(self._streams.add(frame.stream))
        elif frame.kind == Kind.PAUSE:
            self._streams.pause()
        else:
            self._streams.deliver(frame)

    def _end_session(self) -> None:
        self._session = b""
        self._unsent.clear()
        self._streams.end_all()
        self._on_lost()

    def _transmit(self, data: bytes) -> None:
        self._unsent += data
        if not self._flush_is_due:  # One write for all that this turn of the loop sends.
            self._flush_is_due = True
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        self._flush_is_due = False
        try:
            while self._unsent:
                del self._unsent[: os.write(self._fd, self._unsent[:WRITE_SIZE])]
        except BlockingIOError:
            pass
