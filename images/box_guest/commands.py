"""Runs commands and carries their input, output and exit status."""

import asyncio
import contextlib
import errno
import os
import signal
from functools import partial

from box_guest import descriptors, messages, spawn
from box_guest.activity import out_of_memory_kills
from box_guest.inside import Inside
from box_guest.messages import Message
from box_guest.wire.streams import Stream, StreamClosed

# How long output may trail the command's exit. Children left in the background hold the pipes open.
OUTPUT_GRACE = 0.25
# No pipe holds more than this (fs.pipe-max-size), so it covers all that the command itself wrote.
PIPE_CAPACITY = 1024 * 1024


class Commands:
    def __init__(self, inside: Inside, environment: dict[str, str]) -> None:
        self.detached: dict[int, str] = {}
        self._inside = inside
        self._environment = environment

    async def run(self, stream: Stream, request: Message) -> None:
        kills_before = out_of_memory_kills.last_seen
        try:
            child = await self._inside.run(request["user"], partial(spawn.start, request, self._environment))
        except spawn.CannotExecute as error:
            if request["detach"]:
                raise
            messages.send(stream, pid=0)
            await stream.write(
                f"{error.filename}: {error.strerror}\n".encode(errors="replace"), is_stderr=True
            )
            stream.write_eof()
            messages.send(stream, code=127 if error.errno == errno.ENOENT else 126)
            return
        messages.send(stream, pid=_pid_in_box(child.pid) if request["detach"] else child.pid)
        process = _Process(child, request["timeout"])
        if request["detach"]:
            stream.close()
            command = request["command"]
            self.detached[child.pid] = (command if isinstance(command, str) else " ".join(command))[:80]
            await process.exited
            del self.detached[child.pid]
        else:
            await _Attachment(stream, process, bool(request["terminal"]), kills_before).serve()


class _Process:
    def __init__(self, child: spawn.Child, timeout: float | None) -> None:
        self.child = child
        self.timed_out = False
        self.exited = asyncio.create_task(descriptors.wait_for_child(child.pid))
        if timeout is not None:
            timer = asyncio.get_running_loop().call_later(timeout, self._time_out)
            self.exited.add_done_callback(lambda _: timer.cancel())

    def signal(self, number: int) -> None:
        if not self.exited.done():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.child.pid, number)

    def _time_out(self) -> None:
        self.timed_out = True
        self.signal(signal.SIGKILL)


class _Attachment:
    """A process joined to the stream of the client that started it."""

    def __init__(self, stream: Stream, process: _Process, is_terminal: bool, kills_before: int) -> None:
        self._stream = stream
        self._process = process
        self._is_terminal = is_terminal
        self._kills_before = kills_before
        self._stdin = process.child.stdin
        self._grace_is_over = False
        self._stdout_is_wanted = True
        self._ready = [asyncio.Event() for _ in process.child.outputs]

    async def serve(self) -> None:
        outputs = self._process.child.outputs
        feeding = asyncio.create_task(self._feed())
        obeying = asyncio.create_task(self._obey())
        relays = [asyncio.create_task(self._relay(index, fd)) for index, fd in enumerate(outputs)]
        await asyncio.wait([self._process.exited, obeying], return_when=asyncio.FIRST_COMPLETED)
        hung_up = not self._process.exited.done()
        if hung_up:
            self._process.signal(signal.SIGHUP)
            self._end_grace()
        timer = asyncio.get_running_loop().call_later(OUTPUT_GRACE, self._end_grace)
        reached_end = [await relay for relay in relays]
        timer.cancel()
        if not hung_up:
            self._report(self._process.exited.result())
        self._stream.close()
        feeding.cancel()
        await asyncio.wait([feeding, obeying])
        self._close_stdin()
        # Children in the background keep a pipe to write to, or SIGPIPE would end them.
        keep_reading = not self._is_terminal and not hung_up
        await asyncio.gather(
            *(
                _discard(fd, keep_reading and not ended)
                for fd, ended in zip(outputs, reached_end, strict=True)
            )
        )
        await self._process.exited

    def _report(self, status: int) -> None:
        timed_out = self._process.timed_out
        self._stream.write_eof()
        messages.send(
            self._stream,
            code=status if status >= 0 else 128 - status,
            signal=-status if status < 0 else None,
            timed_out=timed_out,
            out_of_memory=status != 0 and not timed_out and out_of_memory_kills.count() > self._kills_before,
        )

    def _end_grace(self) -> None:
        self._grace_is_over = True
        for ready in self._ready:
            ready.set()

    async def _relay(self, index: int, fd: int) -> bool:
        """Sends one output on. Returns whether it ended, as opposed to being left to background children."""
        loop, ready, allowance = asyncio.get_running_loop(), self._ready[index], PIPE_CAPACITY
        with contextlib.suppress(StreamClosed):
            while allowance > 0:
                if not self._grace_is_over:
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
                if data:
                    await self._stream.write(data, is_stderr=index == 1)
        return False

    async def _feed(self) -> None:
        with contextlib.suppress(StreamClosed):
            while chunk := await self._stream.read():
                with contextlib.suppress(OSError):  # The command may close its input at any time.
                    if self._stdin is not None:
                        await descriptors.write(self._stdin, chunk.data)
            if not self._is_terminal:
                self._close_stdin()

    def _close_stdin(self) -> None:
        if self._stdin is not None:
            os.close(self._stdin)
            self._stdin = None

    async def _obey(self) -> None:
        """Passes on signals and resizes until the stream closes."""
        with contextlib.suppress(StreamClosed):
            while True:
                message = await messages.receive(self._stream)
                if "signal" in message:
                    self._process.signal(message["signal"])
                elif "close_stdout" in message:
                    self._stdout_is_wanted = self._is_terminal
                    self._ready[0].set()
                elif self._is_terminal and self._stdin is not None:
                    spawn.resize_terminal(self._stdin, message["rows"], message["columns"])


async def _discard(fd: int, until_end: bool) -> None:
    while until_end and await descriptors.read(fd):
        pass
    os.close(fd)


def _pid_in_box(pid: int) -> int:
    with open(f"/proc/{pid}/status", "rb") as status:
        return int(status.read().partition(b"\nNSpid:")[2].partition(b"\n")[0].split()[-1])
