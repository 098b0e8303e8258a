"""A started command: its input, its output and how it ends."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Awaitable, Callable

from box_guest import descriptors, messages, spawn
from box_guest.activity import out_of_memory_kills
from box_guest.messages import Message
from box_guest.wire.frames import MAX_PAYLOAD
from box_guest.wire.streams import Chunk, Stream, StreamClosed

# How long output may trail the command's exit. Children left in the background hold the pipes open.
OUTPUT_GRACE = 0.25
# No pipe holds more than this (fs.pipe-max-size), so it covers all that the command itself wrote.
PIPE_CAPACITY = 1024 * 1024

Sink = Callable[[Chunk], Awaitable[None]]


class Process:
    def __init__(self, child: spawn.Child, sink: Sink, timeout: float | None = None) -> None:
        self.pid = child.pid
        self.is_terminal = len(child.outputs) == 1
        self.exited = asyncio.create_task(descriptors.wait_for_child(child.pid))
        self._child = child
        self._sink = sink
        self._stdin: int | None = child.stdin
        self._writing = asyncio.Lock()
        self._kills_before = out_of_memory_kills.last_seen
        self._timed_out = self._is_hung_up = self._grace_is_over = False
        self._stdout_is_wanted = True
        self._ready = [asyncio.Event() for _ in child.outputs]
        self._relays = [asyncio.create_task(self._relay(index, fd)) for index, fd in enumerate(child.outputs)]
        if timeout is not None:
            timer = asyncio.get_running_loop().call_later(timeout, self._time_out)
            self.exited.add_done_callback(lambda _: timer.cancel())

    def signal(self, number: int) -> None:
        if not self.exited.done():
            self.signal_group(number)

    def signal_group(self, number: int) -> None:
        """Also reaches the children of a command that has just ended."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._child.pid, number)

    def hang_up(self) -> None:
        self._is_hung_up = True
        self.signal(signal.SIGHUP)
        self._end_grace()

    async def terminate(self, number: int, grace: float) -> None:
        """Signals, and kills what is still running after `grace`."""
        self.signal(number)
        if not (await asyncio.wait([self.exited], timeout=grace))[0]:
            self.signal(signal.SIGKILL)

    async def drain(self) -> None:
        """Once it has exited or been hung up: waits for the sink to have the last of its output."""
        timer = asyncio.get_running_loop().call_later(OUTPUT_GRACE, self._end_grace)
        for relay in self._relays:
            await relay
        timer.cancel()

    def outcome(self) -> Message:
        status = self.exited.result()
        may_be_killed = status != 0 and not self._timed_out
        return {
            "code": status if status >= 0 else 128 - status,
            "signal": -status if status < 0 else None,
            "timed_out": self._timed_out,
            "out_of_memory": may_be_killed and out_of_memory_kills.count() > self._kills_before,
        }

    async def release(self, *, keep_reading: bool = True) -> None:
        """After `drain`. Children in the background keep a pipe to write to, or SIGPIPE would end them."""
        keep_reading &= not self.is_terminal and not self._is_hung_up
        await asyncio.gather(
            self.close_stdin(),
            *(
                _discard(fd, keep_reading and not relay.result())
                for fd, relay in zip(self._child.outputs, self._relays, strict=True)
            ),
        )
        await self.exited

    async def feed(self, stream: Stream, on_input: Callable[[], None] = lambda: None) -> None:
        with contextlib.suppress(StreamClosed):
            while chunk := await stream.read():
                on_input()
                await self.write(chunk.data)
            if not self.is_terminal:
                await self.close_stdin()

    async def write(self, data: bytes) -> bool:
        """Returns False if its input is closed, which the command may do at any time."""
        async with self._writing:
            with contextlib.suppress(OSError):
                if self._stdin is not None:
                    await descriptors.write(self._stdin, data)
                    return True
        return False

    def resize(self, rows: int, columns: int) -> None:
        if self.is_terminal and self._stdin is not None:
            spawn.resize_terminal(self._stdin, rows, columns)

    async def close_stdin(self) -> None:
        async with self._writing:
            if self._stdin is not None:
                os.close(self._stdin)
                self._stdin = None

    async def obey(self, stream: Stream) -> None:
        """Passes on signals and resizes until the stream closes."""
        with contextlib.suppress(StreamClosed):
            while True:
                message = await messages.receive(stream)
                if "signal" in message:
                    self.signal(message["signal"])
                elif "close_stdout" in message:
                    self._stdout_is_wanted = self.is_terminal
                    self._ready[0].set()
                else:
                    self.resize(message["rows"], message["columns"])

    def _time_out(self) -> None:
        self._timed_out = True
        self.signal(signal.SIGKILL)

    def _end_grace(self) -> None:
        self._grace_is_over = True
        for ready in self._ready:
            ready.set()

    async def _relay(self, index: int, fd: int) -> bool:
        """Sends one output on. Returns whether it ended, as opposed to being left to background children."""
        loop, ready, allowance = asyncio.get_running_loop(), self._ready[index], PIPE_CAPACITY
        burst = 0  # What has been read without waiting, in chunks that were all full.
        with contextlib.suppress(StreamClosed):
            while allowance > 0:
                if not self._grace_is_over and not 0 < burst < descriptors.BULK_SIZE:
                    burst = 0
                    ready.clear()
                    loop.add_reader(fd, ready.set)
                    await ready.wait()
                    loop.remove_reader(fd)
                if index == 0 and not self._stdout_is_wanted:
                    # Closes the pipe, for the writer's SIGPIPE, but keeps its number ours.
                    with open(os.devnull, "rb") as nothing:
                        os.dup2(nothing.fileno(), fd, inheritable=False)
                data = descriptors.read_now(fd)
                if data == b"":
                    return True
                if self._grace_is_over:
                    allowance -= len(data) if data else allowance
                burst = burst + MAX_PAYLOAD if data and len(data) == MAX_PAYLOAD else 0
                if burst == MAX_PAYLOAD:
                    descriptors.widen(fd)
                if data:
                    await self._sink(Chunk(data, is_stderr=index == 1))
        return False


def pid_in_box(child: spawn.Child) -> int:
    """Call it before the child can have been waited for."""
    with open(f"/proc/{child.pid}/status", "rb") as status:
        return int(status.read().partition(b"\nNSpid:")[2].partition(b"\n")[0].split()[-1])


async def _discard(fd: int, until_end: bool) -> None:
    while until_end and await descriptors.read(fd):
        pass
    os.close(fd)
