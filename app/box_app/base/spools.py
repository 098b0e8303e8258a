"""Holds replies until their clients have read them: in memory within one bound for all, and then on disk."""

import asyncio
import contextlib
import tempfile
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import IO

from box_client.errors import Overloaded
from box_client.units import format_size

MAX_IN_MEMORY = 32 << 20
# For each account, so that one that reads nothing can neither fill the disk nor hold up another.
MAX_PER_ACCOUNT = 1 << 30
# Up to six times as much in JSON, which is what a stalled connection then holds.
PIECE = 16 * 1024


class Spools:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.in_memory = 0
        self.held: Counter[str] = Counter()

    def has_room(self, account: str, size: int) -> bool:
        return self.held[account] + size <= MAX_PER_ACCOUNT

    def require_room(self, account: str, size: int) -> None:
        if not self.has_room(account, size):
            raise Overloaded(
                f"You have about {format_size(MAX_PER_ACCOUNT)} of replies that are not read yet, which is "
                "the most. Try again when one has been."
            )

    @contextlib.contextmanager
    def opened(self, account: str) -> Iterator["Spool"]:
        with contextlib.closing(Spool(self, account)) as spool:
            yield spool


class Spool:
    """Written to its end, and then read once."""

    def __init__(self, spools: Spools, account: str) -> None:
        self.size = 0
        self._spools = spools
        self._account = account
        self._head = bytearray()
        self._tail: IO[bytes] | None = None

    async def write(self, data: bytes) -> bool:
        """Returns False, having kept none of it, if the account has no room."""
        spools = self._spools
        if not spools.has_room(self._account, len(data)):
            return False
        self.size += len(data)
        spools.held[self._account] += len(data)
        if self._tail is None and spools.in_memory + len(data) <= MAX_IN_MEMORY:
            spools.in_memory += len(data)
            self._head += data
        else:
            # It has no name, so a crash leaves nothing behind.
            self._tail = self._tail or tempfile.TemporaryFile(dir=spools.folder)  # noqa: SIM115
            await asyncio.to_thread(_append, self._tail, data)
        return True

    async def pieces(self) -> AsyncIterator[bytes]:
        for start in range(0, len(self._head), PIECE):
            yield bytes(self._head[start : start + PIECE])
        if self._tail:
            self._tail.seek(0)
            while piece := await asyncio.to_thread(self._tail.read, PIECE):
                yield piece

    def close(self) -> None:
        self._spools.in_memory -= len(self._head)
        self._spools.held -= Counter({self._account: self.size})  # Also drops an account that is at zero.
        self._head.clear()
        if self._tail:
            with contextlib.suppress(OSError):  # It tries again to write what a full disk has refused.
                self._tail.close()


def _append(file: IO[bytes], data: bytes) -> None:
    file.write(data)
    file.flush()
