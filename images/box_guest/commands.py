"""Runs the commands that the host asks for."""

import asyncio
import errno
from collections.abc import Awaitable, Callable

from box_guest import messages, reserves, spawn
from box_guest.inside import Inside
from box_guest.messages import Message
from box_guest.process import Process
from box_guest.profile_path import ProfilePaths
from box_guest.sessions import Sessions
from box_guest.users import User
from box_guest.wire.streams import Chunk, Stream

OWN_DEADLINE, MAX_OWN_OUTPUT = 10, 1 << 20


class Commands:
    def __init__(self, inside: Inside, before_exit: Callable[[], Awaitable[None]]) -> None:
        """`before_exit` is awaited between a command's end and the word of it."""
        self.environment: dict[str, str] = {}
        self.sessions = Sessions(before_exit)
        self._before_exit = before_exit
        self._inside = inside
        self._confinement = reserves.Confinement()
        self._profile_paths = ProfilePaths(self._confinement.add)

    def close(self) -> None:
        self._confinement.close()

    async def start(self, request: Message) -> spawn.Child:
        return await self._start(request, self.environment)

    async def _start(self, request: Message, environment: dict[str, str]) -> spawn.Child:
        def start(user: User) -> spawn.Child:
            child = spawn.start(request, environment, user, self._profile_paths)
            self._confinement.add(child.pid)
            return child

        return await self._inside.run(request["user"], start)

    async def output_of(self, *argv: str, env: dict[str, str] | None = None) -> str:
        """Runs a program of the box's for the agent, as root. Raises OSError if it fails."""

        async def keep(chunk: Chunk) -> None:
            if not chunk.is_stderr and len(output) < MAX_OWN_OUTPUT:
                output.extend(chunk.data)

        output = bytearray()
        request = {"command": list(argv), "user": "root", "cwd": "/", "env": env or {}, "for_agent": True}
        process = Process(await self._start(request, {}), keep, OWN_DEADLINE)
        status = await process.exited
        await process.drain()
        await process.release(keep_reading=False)
        if status:
            raise OSError(errno.EIO, f"{argv[0]} failed")
        return output.decode(errors="replace")

    async def run(self, stream: Stream, request: Message) -> None:
        if request["session"]:
            self.sessions.require_room_for(request["session"]["id"])
        try:
            child = await self.start(request)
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
        if request["session"]:
            await self.sessions.run(stream, request, child)
        else:
            await _run_attached(stream, child, request["timeout"], self._before_exit)


async def _run_attached(
    stream: Stream, child: spawn.Child, timeout: float | None, before_exit: Callable[[], Awaitable[None]]
) -> None:
    """The command lasts only as long as the client that started it."""
    messages.send(stream, pid=child.pid)
    process = Process(child, lambda chunk: stream.write(chunk.data, is_stderr=chunk.is_stderr), timeout)
    feeding, obeying = asyncio.create_task(process.feed(stream)), asyncio.create_task(process.obey(stream))
    await asyncio.wait([process.exited, obeying], return_when=asyncio.FIRST_COMPLETED)
    if hung_up := not process.exited.done():
        process.hang_up()
    await process.drain()
    if not hung_up:
        await before_exit()
        stream.write_eof()
        messages.send(stream, **process.outcome())
    stream.close()
    feeding.cancel()
    await asyncio.wait([feeding, obeying])
    await process.release()
