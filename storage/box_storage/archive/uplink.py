"""Shares the way to the bucket between uploads, and keeps no more on it than it can carry."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field

MIB = 1 << 20
# The window is what the link carries in this time, so that no request crawls and small ones get through.
TARGET_SECONDS = 8
SMALLEST_WINDOW, FIRST_WINDOW, LARGEST_WINDOW = MIB // 4, MIB, 24 * MIB
# An upload's first bytes may go beyond the window by this much, so a small one waits for no large one.
HEAD_START = MIB
# Chunks in memory, for one transfer and for all uploads together.
IN_FLIGHT, CHUNKS_IN_HAND = 8, 32

# Called whenever a chunk that this task or its children sent has arrived.
on_delivery: ContextVar[Callable[[], None]] = ContextVar("on_delivery", default=lambda: None)


@dataclass
class Flow:
    """One upload."""

    offered: int = 0
    finish_tag: int = 0


@dataclass(eq=False)
class _Transfer:
    size: int
    finish_tag: int
    has_head_start: bool
    admitted: asyncio.Event = field(default_factory=asyncio.Event)


class Uplink:
    """Fair queueing by bytes, before a window that follows the measured rate."""

    def __init__(self) -> None:
        self._window: float = FIRST_WINDOW
        self._waiting: list[_Transfer] = []
        self._in_flight: list[_Transfer] = []
        self._delivered = 0
        self._virtual_time = 0
        self._flows = 0

    @contextlib.contextmanager
    def flow(self) -> Iterator[Flow]:
        self._flows += 1
        try:
            yield Flow()
        finally:
            self._flows -= 1

    def share(self) -> int:
        """How many chunks each flow may hold."""
        return min(max(1, CHUNKS_IN_HAND // max(1, self._flows)), IN_FLIGHT)

    @contextlib.asynccontextmanager
    async def turn(self, flow: Flow, size: int) -> AsyncIterator[None]:
        flow.offered += size
        flow.finish_tag = max(flow.finish_tag, self._virtual_time) + size
        self._waiting.append(transfer := _Transfer(size, flow.finish_tag, flow.offered <= HEAD_START))
        try:
            self._admit()
            await transfer.admitted.wait()
            began, delivered_before = time.monotonic(), self._delivered
            yield
            self._delivered += size
            self._adapt(size, self._delivered - delivered_before, time.monotonic() - began)
            on_delivery.get()()
        except Exception:
            self._window = max(SMALLEST_WINDOW, self._window / 2)
            raise
        finally:
            (self._in_flight if transfer.admitted.is_set() else self._waiting).remove(transfer)
            self._admit()

    def _admit(self) -> None:
        is_full = False
        for transfer in sorted(self._waiting, key=lambda each: each.finish_tag):
            is_full = is_full or not _fits(transfer, self._in_flight, self._window)
            starting = [each for each in self._in_flight if each.has_head_start]
            if not is_full or (transfer.has_head_start and _fits(transfer, starting, HEAD_START)):
                self._waiting.remove(transfer)
                self._in_flight.append(transfer)
                self._virtual_time = max(self._virtual_time, transfer.finish_tag - transfer.size)
                transfer.admitted.set()

    def _adapt(self, size: int, delivered_meanwhile: int, seconds: float) -> None:
        fitting = delivered_meanwhile * TARGET_SECONDS / max(seconds, 1e-6)
        if seconds <= TARGET_SECONDS:  # It at most doubles in a round.
            fitting = max(self._window, min(fitting, self._window + size))
        self._window = min(max(fitting, SMALLEST_WINDOW), LARGEST_WINDOW)


def _fits(transfer: _Transfer, beside: list[_Transfer], room: float) -> bool:
    return not beside or sum(each.size for each in beside) + transfer.size <= room
