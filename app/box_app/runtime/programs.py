"""Runs the programs of `in_box` in a guest."""

import asyncio
import contextlib
import errno
import inspect
from collections.abc import AsyncIterable, AsyncIterator
from types import ModuleType

from box_app.runtime.in_box import archives, basics, contents, paths
from box_app.vms.tools import LOADER
from box_client import tars, trees, walking
from box_client.errors import VmFailed
from box_hypervisor.errors import GuestRefused
from box_hypervisor.guest import Channel, Guest
from box_hypervisor.guest_messages import Exec, Exit

MAX_COMPLAINT = 2000
PYTHON = [*LOADER, "/.box/usr/bin/python3", "-I", "-S", "-B", "-X", "utf8"]
LOAD = """
import sys
for name, source in {!r}:
    module = sys.modules[name] = type(sys)(name)
    exec(source, vars(module))
module.main(*sys.argv[1:])
"""


class Program:
    def __init__(self, *modules: ModuleType) -> None:
        """Each may import those before it. The last has the function `main`."""
        self._source = LOAD.format([(each.__name__, inspect.getsource(each)) for each in modules]).encode()

    @contextlib.asynccontextmanager
    async def output(
        self, guest: Guest, user: str | None, arguments: list[str]
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """A failure that comes before any output is raised at once, and any other at the output's end."""

        async def all_of_it() -> AsyncIterator[bytes]:
            yield first
            async for data in rest:
                yield data

        async with self.started(guest, user, arguments) as channel:
            first = await anext(rest := _output(channel), b"")
            yield all_of_it()

    async def run(
        self, guest: Guest, user: str | None, arguments: list[str], given: AsyncIterable[bytes] | None = None
    ) -> None:
        async with self.started(guest, user, arguments) as channel:
            refusal = None
            async with asyncio.TaskGroup() as tasks:
                if given:
                    tasks.create_task(feed(channel, given))
                try:
                    async for _ in _output(channel):
                        pass
                except (GuestRefused, VmFailed) as error:
                    refusal = error  # The group would wrap it in another.
            if refusal:
                raise refusal

    @contextlib.asynccontextmanager
    async def started(self, guest: Guest, user: str | None, arguments: list[str]) -> AsyncIterator[Channel]:
        # The source comes ahead of the input, which keeps it out of `ps` and the trail.
        start = f"import sys; exec(sys.stdin.buffer.read({len(self._source)}))"
        channel, _ = await guest.exec(Exec([*PYTHON, "-c", start, *arguments], user))
        with contextlib.closing(channel):
            await channel.write(self._source)
            yield channel


CONTENTS = Program(contents)
PATHS = Program(basics, paths)
ARCHIVES = Program(basics, tars, trees, walking, archives)


async def feed(channel: Channel, content: AsyncIterable[bytes]) -> None:
    channel.expect_bulk()
    async for data in content:
        if not await channel.write(data):
            break
    channel.write_eof()


async def _output(channel: Channel) -> AsyncIterator[bytes]:
    said = b""
    while chunk := await channel.read():
        if chunk.is_stderr:
            said = (said + chunk.data)[:MAX_COMPLAINT]
        else:
            yield chunk.data
    if (ending := await channel.receive(Exit)).code != 0:
        complaint = said.decode(errors="replace").strip()
        code, _, message = complaint.partition(" ")
        if code in errno.errorcode.values():
            raise GuestRefused(code, message)
        raise VmFailed(f"The work on the box's files ended with status {ending.code}. {complaint}".strip())
