"""A service's output: the last of it in two files on the box's disk, and the rest as it comes."""

import asyncio
import contextlib
import os

from box_guest import messages
from box_guest.inside import Inside
from box_guest.wire.streams import Chunk, Stream, StreamClosed

FOLDER = "/var/log/box"
FILE_SIZE = 1024 * 1024
# Chunks. A follower that falls further behind misses some: it must not hold the service up.
MAX_BEHIND = 64


class Log:
    def __init__(self, inside: Inside, name: str) -> None:
        self._inside = inside
        self._path = f"{FOLDER}/{name}.log"
        self._followers: set[asyncio.Queue[Chunk]] = set()
        self._in_order = asyncio.Lock()

    async def add(self, chunk: Chunk) -> None:
        async with self._in_order:
            for follower in self._followers:
                with contextlib.suppress(asyncio.QueueFull):
                    follower.put_nowait(chunk)
            with contextlib.suppress(OSError):  # A full disk must not stop the service.
                await self._inside.run("root", lambda _: self._append(chunk.data))

    async def note(self, text: str) -> None:
        await self.add(Chunk(f"box: {text}\n".encode(errors="replace"), is_stderr=True))

    async def show(self, stream: Stream, lines: int, follow: bool) -> None:
        async def send_news() -> None:
            with contextlib.suppress(StreamClosed):
                while chunk := await follower.get():
                    await stream.write(chunk.data, is_stderr=chunk.is_stderr)

        follower: asyncio.Queue[Chunk] = asyncio.Queue(MAX_BEHIND)
        async with self._in_order:
            past = await self._inside.run("root", lambda _: self._tail(lines))
            self._followers.add(follower)
        try:
            messages.send(stream)
            await stream.write(past)
            if follow:
                sending = asyncio.create_task(send_news())
                await stream.wait_closed()
                sending.cancel()
            stream.write_eof()
        finally:
            self._followers.discard(follower)

    def _append(self, data: bytes) -> None:
        os.makedirs(FOLDER, exist_ok=True)
        with open(self._path, "ab", opener=_open_without_waiting) as file:
            file.write(data)
            is_full = file.tell() >= FILE_SIZE
        if is_full:
            os.replace(self._path, f"{self._path}.1")

    def _tail(self, lines: int) -> bytes:
        kept = b""
        for path in (f"{self._path}.1", self._path):
            with contextlib.suppress(OSError), open(path, "rb", opener=_open_without_waiting) as file:
                kept += file.read(2 * FILE_SIZE) or b""
        start = len(kept.removesuffix(b"\n"))
        for _ in range(lines):
            if (start := kept.rfind(b"\n", 0, start)) < 0:
                break
        return kept[start + 1 :] if lines else b""


def _open_without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK, 0o644)
