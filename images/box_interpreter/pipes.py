"""A kernel's standard output and error, and a third pipe for Jupyter messages as lines of JSON.

Unlike Jupyter's broadcasts, a pipe carries what child processes write, loses nothing, and holds up a writer
whose client is slow.
"""

import asyncio
import codecs
import json
import os
from typing import NamedTuple

from box_interpreter.replies import Reply

# The most that a pipe can be made to hold, so one read takes all that was written before it.
READ_SIZE = 1 << 20
# Lines that are printed together then mostly arrive together, as they do in Jupyter.
GATHERING_TIME, TORRENT = 0.05, 16 << 10
LAST_WORDS = 2000


class _Pipe(NamedTuple):
    name: str
    reader: int
    # Kept open here too, so that the pipe never ends, whatever the kernel closes.
    writer: int
    decoder: codecs.IncrementalDecoder

    def read(self) -> str:
        try:
            return self.decoder.decode(os.read(self.reader, READ_SIZE))
        except BlockingIOError:
            return ""


class Pipes:
    def __init__(self) -> None:
        self._pipes: list[_Pipe] = []
        self._reply: Reply | None = None
        self._unread: list[tuple[str, str]] = []
        self._unfinished: list[str] = []
        self._unheard_errors = ""
        self._draining = asyncio.Lock()
        self._released = asyncio.Event()
        self._released.set()
        self._pumping: asyncio.Task[None] | None = None

    @property
    def messages_fd(self) -> int:
        return self._pipes[-1].writer

    def open(self) -> list[int]:
        """Returns the kernel's ends."""
        for name in ("stdout", "stderr", "messages"):
            reader, writer = os.pipe()
            os.set_blocking(reader, False)
            self._pipes.append(_Pipe(name, reader, writer, codecs.getincrementaldecoder("utf-8")("replace")))
        self._pumping = asyncio.create_task(self._pump())
        return [pipe.writer for pipe in self._pipes]

    def attach(self, reply: Reply | None) -> None:
        """Output waits for `release` or `drain`, so as to follow the count. With no reply it is dropped."""
        self._reply = reply
        (self._released.clear if reply else self._released.set)()

    def release(self) -> None:
        self._released.set()

    async def drain(self) -> int:
        """Passes on all that has been written so far, and returns its length."""
        return await asyncio.shield(self._drain())  # The kernel's end must not lose what has been read.

    async def _drain(self) -> int:
        async with self._draining:
            self._read()
            length = 0
            while self._unread:
                name, text = self._unread.pop(0)
                length += len(text)
                await self._deliver(name, text)
            return length

    def last_words(self) -> str:
        """Of a kernel that never ran anything."""
        self._read()
        unread = "".join(text for name, text in self._unread if name == "stderr")
        return (self._unheard_errors + unread)[-LAST_WORDS:]

    def close(self) -> None:
        """What they hold can still be drained."""
        self._read()
        if self._pumping:
            self._pumping.cancel()
        while self._pipes:
            pipe = self._pipes.pop()
            asyncio.get_running_loop().remove_reader(pipe.reader)
            os.close(pipe.reader)
            os.close(pipe.writer)

    def _read(self) -> None:
        self._unread += [(pipe.name, text) for pipe in self._pipes if (text := pipe.read())]

    async def _pump(self) -> None:
        loop, readable, length = asyncio.get_running_loop(), asyncio.Event(), 0
        while True:
            for pipe in self._pipes:
                loop.add_reader(pipe.reader, readable.set)
            await readable.wait()
            for pipe in self._pipes:
                loop.remove_reader(pipe.reader)
            readable.clear()
            if length < TORRENT:
                await asyncio.sleep(GATHERING_TIME)
            await self._released.wait()
            length = await self.drain()

    async def _deliver(self, name: str, text: str) -> None:
        if name == "messages":
            *ends, rest = text.split("\n")
            for end in ends:
                line, self._unfinished = "".join([*self._unfinished, end]), []
                if self._reply:
                    await self._relay(self._reply, line)
            self._unfinished.append(rest)
        elif self._reply:
            await self._reply.stream(name, text)
        elif name == "stderr":
            self._unheard_errors = (self._unheard_errors + text)[-LAST_WORDS:]

    async def _relay(self, reply: Reply, line: str) -> None:
        if not line:
            return
        try:
            await reply.relay(*json.loads(line))
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            # An interrupt can cut a line short, and the user's code can broadcast anything.
            await reply.stream("stderr", f"A display was left out, since it is malformed: {error!r}\n")
