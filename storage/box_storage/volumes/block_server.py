"""Serves one volume's VM the blocks that are still in the bucket. A read waits for as long as that takes."""

import asyncio
import contextlib
import os
import socket
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from box_storage.volumes import layers, nbd
from box_storage.volumes.interface import RemoteDisk

FIRST_RETRY, LONGEST_RETRY = 0.25, 4
MAX_CONNECTIONS = 16
# What a VM reads first is noted by the MiB, up to so many, and for so many seconds.
NOTED_SIZE, MAX_NOTED, NOTED_FOR = 1 << 20, 256, 30


@dataclass(eq=False)
class Wait:
    """A read that has yet to be answered."""

    since: float
    error: Exception | None = None


class BlockServer:
    def __init__(self, folder: Path, remotes: Mapping[str, RemoteDisk]) -> None:
        """`remotes` has what lies under each stub, and may change."""
        self.waits: set[Wait] = set()
        self.first_reads: dict[int, None] = {}
        self._noting_until = self._answered_at = float("-inf")
        self._path = folder / layers.SOCKET
        self._remotes = remotes
        self._server: asyncio.Server | None = None
        self._connections: set[asyncio.Task[None]] = set()
        self._opening = asyncio.Lock()

    @property
    def waited_at(self) -> float:
        return time.monotonic() if self.waits else self._answered_at

    @property
    def is_noting(self) -> bool:
        return time.monotonic() < self._noting_until and len(self.first_reads) < MAX_NOTED

    def note_first_reads(self) -> None:
        self.first_reads, self._noting_until = {}, time.monotonic() + NOTED_FOR

    async def open(self) -> None:
        """Idempotent. A VM that was cut off when the last service ended connects again by itself."""
        async with self._opening:
            if self._server is None:
                self._path.unlink(missing_ok=True)
                with socket.socket(socket.AF_UNIX) as listener, nbd.address_of(self._path) as address:
                    listener.bind(address)
                    os.chmod(self._path, 0o666)  # The folder's mode and the jail decide who reaches it.
                    self._server = await asyncio.start_unix_server(self._accept, sock=listener.dup())

    async def close(self) -> None:
        async with self._opening:
            if self._server:
                self._server.close()
                self._server = None
                with contextlib.suppress(OSError):
                    self._path.unlink()
        for task in self._connections:
            task.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    async def read(self, remote: RemoteDisk, offset: int, length: int) -> bytes:
        if remote.is_hole(offset, offset + length):
            return bytes(length)
        if self.is_noting:
            self.first_reads[offset // NOTED_SIZE] = None
        self.waits.add(wait := Wait(time.monotonic()))
        try:
            delay = FIRST_RETRY
            while True:
                try:
                    return await remote.load(offset, length)
                except Exception as error:
                    wait.error = error
                await asyncio.sleep(delay)
                delay = min(2 * delay, LONGEST_RETRY)
        finally:
            self.waits.remove(wait)
            self._answered_at = time.monotonic()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        def find(stub: str) -> nbd.Export | None:
            return _Export(self, self._remotes[stub]) if stub in self._remotes else None

        if len(self._connections) >= MAX_CONNECTIONS:
            return writer.close()
        self._connections.add(task := asyncio.create_task(nbd.serve(reader, writer, find)))
        task.add_done_callback(self._connections.discard)


class _Export:
    def __init__(self, server: BlockServer, remote: RemoteDisk) -> None:
        self.size = remote.size
        self._server = server
        self._remote = remote

    async def read(self, offset: int, length: int) -> bytes:
        return await self._server.read(self._remote, offset, length)
