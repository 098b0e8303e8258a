"""Commands that outlive their clients. Recent output is kept, for whoever attaches next."""

import asyncio
import contextlib
import errno
import shlex
import signal
import time
from collections import deque
from collections.abc import Awaitable, Callable

from box_guest import messages, process_table, spawn, terminals
from box_guest.messages import Message
from box_guest.news import News
from box_guest.process import Process, pid_in_box
from box_guest.wire.streams import FRAME_COST, Chunk, Stream, StreamClosed

REPLAY_SIZE = 256 * 1024
MAX_RUNNING, MAX_ENDED = 200, 20
MAX_TEXT = 200
# For a command that ignores the hang-up at the end of its time without a client.
HANG_UP_GRACE = 5


class Sessions:
    def __init__(self, before_exit: Callable[[], Awaitable[None]]) -> None:
        self._before_exit = before_exit
        self._by_id: dict[str, _Session] = {}

    def busy_commands(self) -> list[str]:
        """A terminal counts only by what is in its foreground."""
        return [each.command[:80] for each in self._running() if not each.process.is_terminal]

    def launches(self) -> dict[int, Message]:
        """How each that is running was started, by its process id."""
        return {each.pid: each.launch for each in self._running()}

    def require_room_for(self, session_id: str) -> None:
        if session_id in self._by_id:
            raise OSError(errno.EEXIST, f"there is already a session {session_id}")
        if len(self._running()) >= MAX_RUNNING:
            raise OSError(errno.EBUSY, f"the box already has {MAX_RUNNING} sessions. Kill some")

    async def run(self, stream: Stream, request: Message, child: spawn.Child) -> None:
        session = self._by_id[request["session"]["id"]] = _Session(request, child)
        messages.send(stream, pid=session.pid)
        if request["detach"]:
            if not (session.process.is_terminal or request["session"].get("keeps_input")):
                await session.process.close_stdin()
            stream.close()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(session.serve(stream))
            await session.finish(self._before_exit)
        # One whose own client saw it end has nothing more to tell.
        if session.was_reported and not request["detach"]:
            self._by_id.pop(session.id, None)
        for old in [each for each in self._by_id.values() if each.outcome][:-MAX_ENDED]:
            del self._by_id[old.id]
        await session.process.release()

    async def list_all(self, stream: Stream, _: Message) -> None:
        messages.send(stream, sessions=[session.describe() for session in self._by_id.values()])

    async def attach(self, stream: Stream, request: Message) -> None:
        session = self._find(request["id"])
        messages.send(stream, **session.describe())
        await session.serve(stream, replay=request.get("replay", True))

    async def feed(self, stream: Stream, request: Message) -> None:
        """Input from one who is not attached. The last answer comes once the command has been given it."""
        session = self._find(request["id"])
        process = session.process
        if request["close"] and process.is_terminal:
            raise ValueError("a terminal's input cannot be closed. Send it Ctrl-D instead")
        if terminal := request["terminal"]:
            process.resize(terminal["rows"], terminal["columns"])
        messages.send(stream)
        while chunk := await stream.read():
            session.touch()
            if not await process.write(chunk.data):
                raise ValueError("the command takes no input: it was started without any, or has closed it")
        if request["close"]:
            await process.close_stdin()
        messages.send(stream)

    async def kill(self, stream: Stream, request: Message) -> None:
        session = self._find(request["id"])
        # Interactive shells ignore SIGTERM.
        number = request["signal"] or (signal.SIGHUP if session.process.is_terminal else signal.SIGTERM)
        if request["grace"]:
            await session.process.terminate(number, request["grace"])
            await session.news.until(lambda: session.outcome, HANG_UP_GRACE)
        else:
            session.process.signal(number)
        messages.send(stream, **session.describe())

    def _running(self) -> list["_Session"]:
        return [session for session in self._by_id.values() if not session.process.exited.done()]

    def _find(self, session_id: str | int) -> "_Session":
        """A number is the process id of one that is running."""
        if isinstance(session_id, int):
            if found := [each for each in self._running() if each.pid == session_id]:
                return found[0]
            raise OSError(errno.ENOENT, f"no command is running as process {session_id}")
        if session_id not in self._by_id:
            raise OSError(errno.ENOENT, f"there is no session {session_id!r}. `box sessions` lists them")
        return self._by_id[session_id]


class _Session:
    def __init__(self, request: Message, child: spawn.Child) -> None:
        command = request["command"] or "login shell"
        self.id: str = request["session"]["id"]
        self.command = (command if isinstance(command, str) else shlex.join(command))[:MAX_TEXT]
        self.pid = pid_in_box(child)
        self.launch = {"id": self.id, **{name: request[name] for name in ("command", "cwd", "env")}}
        self.outcome: Message | None = None
        self.was_reported = False
        self.news = News()
        self.process = Process(child, self._record, request["timeout"])
        self._cwd = child.cwd.encode(errors="replace").decode()[:MAX_TEXT]
        self._linger: float | None = request["session"]["linger"]
        self._idle_linger: float | None = request["session"].get("idle_linger")
        self._created_at = self._active_at = time.time()
        self._recent = _Chunks()
        self._unsent: list[_Chunks] = []  # One for each client.

    def describe(self) -> Message:
        return {
            "id": self.id,
            "command": self.command,
            "cwd": self._cwd,
            "tty": self.process.is_terminal,
            "pid": self.pid,
            "created_at": self._created_at,
            "active_at": self._active_at,
            "clients": len(self._unsent),
            "exit": self.outcome,
        }

    async def finish(self, before_exit: Callable[[], Awaitable[None]]) -> None:
        timers = [asyncio.create_task(each) for each in (self._expire(), self._expire_at_prompt())]
        await self.process.exited
        for timer in timers:
            timer.cancel()
        await self.process.drain()
        await before_exit()
        self.outcome = self.process.outcome()
        self.news.announce()

    async def serve(self, stream: Stream, *, replay: bool = True) -> None:
        """Until the command ends or the client leaves."""
        self._unsent.append(unsent := _Chunks(self._recent if replay else None))
        self.news.announce()
        sending = asyncio.create_task(self._send(stream, unsent))
        feeding = asyncio.create_task(self.process.feed(stream, self.touch))
        await self.process.obey(stream)
        for task in (sending, feeding):
            task.cancel()
        self._unsent.remove(unsent)
        self.news.announce()
        await asyncio.wait([sending, feeding])

    async def _send(self, stream: Stream, unsent: "_Chunks") -> None:
        with contextlib.suppress(StreamClosed):
            while await self.news.until(lambda: unsent.size or self.outcome) and unsent.size:
                chunk = unsent.take()
                await stream.write(chunk.data, is_stderr=chunk.is_stderr)
                self.news.announce()
            stream.write_eof()
            messages.send(stream, **self.outcome or {})
            self.was_reported = not stream.closed
            stream.close()

    async def _record(self, chunk: Chunk) -> None:
        """A client that is attached misses nothing, so the slowest sets the pace."""
        self.touch()
        for chunks in (self._recent, *self._unsent):
            chunks.add(chunk)
        while self._recent.size > REPLAY_SIZE:
            self._recent.take()
        self.news.announce()
        await self.news.until(lambda: all(unsent.size <= REPLAY_SIZE for unsent in self._unsent))

    async def _expire(self) -> None:
        while self._linger is not None:
            await self.news.until(lambda: not self._unsent)
            if not await self.news.until(lambda: self._unsent, self._linger):
                return await self.process.terminate(signal.SIGHUP, HANG_UP_GRACE)

    async def _expire_at_prompt(self) -> None:
        while self._idle_linger is not None:
            await self.news.until(lambda: not self._unsent)
            before = _usage_at_prompt(self.process.pid)
            was_joined = await self.news.until(lambda: self._unsent, self._idle_linger)
            if before and not was_joined and before == _usage_at_prompt(self.process.pid):
                return await self.process.terminate(signal.SIGHUP, HANG_UP_GRACE)

    def touch(self) -> None:
        self._active_at = time.time()


def _usage_at_prompt(pid: int) -> list[bytes] | None:
    """Of a shell that has no job: its counts of faults and CPU time, which any work of its own changes."""
    table = process_table.scan()
    is_shell = pid in table and table[pid].name in terminals.SHELLS
    if is_shell and all(each.parent != pid for each in table.values()):
        with contextlib.suppress(OSError):
            return process_table.read(pid, "stat").rpartition(b") ")[2].split()[7:15]
    return None


class _Chunks:
    def __init__(self, copy_of: "_Chunks | None" = None) -> None:
        self.size: int = copy_of.size if copy_of else 0
        self._queue: deque[Chunk] = deque(copy_of._queue if copy_of else ())

    def add(self, chunk: Chunk) -> None:
        self._queue.append(chunk)
        self.size += len(chunk.data) + FRAME_COST

    def take(self) -> Chunk:
        chunk = self._queue.popleft()
        self.size -= len(chunk.data) + FRAME_COST
        return chunk
