"""Holds the chunks that VMs have asked for, until the download behind them catches up."""

import asyncio
import contextlib
import os
import tempfile
from collections import OrderedDict
from pathlib import Path
from typing import IO

from box_storage.archive.blobs import CHUNK_SIZE
from box_storage.threads import to_the_end

SLOTS = 512


class ChunkCache:
    """Its file has no name, so a crash leaves nothing to check or to remove."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file: IO[bytes] | None = None
        self._slots: OrderedDict[bytes, int] = OrderedDict()  # The last used last.
        self._turn = asyncio.Lock()

    def __contains__(self, digest: bytes) -> bool:
        return digest in self._slots

    async def read(self, digest: bytes, offset: int, length: int) -> bytes | None:
        async with self._turn:
            if self._file is None or digest not in self._slots:
                return None
            self._slots.move_to_end(digest)
            position = self._slots[digest] * CHUNK_SIZE + offset
            data = await to_the_end(os.pread, self._file.fileno(), length, position)
            return data if len(data) == length else None

    async def add(self, digest: bytes, data: bytes) -> None:
        """On a full disk, it is simply not kept."""
        async with self._turn:
            if digest in self._slots:
                return
            if len(self._slots) == SLOTS:
                self._slots.popitem(last=False)
            slot = min(set(range(SLOTS)).difference(self._slots.values()))
            with contextlib.suppress(OSError):
                self._file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
                if await to_the_end(os.pwrite, self._file.fileno(), data, slot * CHUNK_SIZE) == len(data):
                    self._slots[digest] = slot

    async def clear(self) -> None:
        async with self._turn:
            file, self._file = self._file, None
            self._slots.clear()
            if file:
                await asyncio.to_thread(file.close)
