"""The agent's operations, as the service calls them."""

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator, Callable
from typing import TypeVar

import msgspec
from msgspec.structs import asdict

from box_guest.wire.frames import VERSION
from box_guest.wire.streams import Chunk as Chunk
from box_guest.wire.streams import Stream, StreamClosed
from box_hypervisor import guest_messages as messages
from box_hypervisor import started_programs, starvation
from box_hypervisor.driver import Vm
from box_hypervisor.errors import GuestRefused, GuestSilent, GuestUnreachable, HostOverloaded
from box_hypervisor.link import Link

T = TypeVar("T")

ANSWER_DEADLINE = 60
# A freeze first writes out all that the guest has cached.
FLUSH_DEADLINE = 110
# For work on a whole tree of files.
TREE_DEADLINE = 600
# Commands that all start at once share the guest's CPU, and would all miss their deadline together.
MAX_STARTING = 8
MAX_REQUEST = 1024 * 1024
MAX_PROCESS_LIST = 16 << 20
# However many of these are open, the service can still freeze and stop the box.
USERS_OPERATIONS = (
    *("exec", "attach", "service_log", "connect", "listen"),
    *("stat", "read", "write", "delete", "move", "set_mode"),
    *("feed", "processes", "start_watch", "read_watch"),
)
GONE = "The box stopped before it had finished."
MALFORMED = "The box's agent sent a malformed answer. Try `box restart`."


@contextlib.asynccontextmanager
async def _deadline(link: Link, seconds: float | None) -> AsyncIterator[None]:
    """The time runs from when the guest last had to wait for its disk."""
    timer: asyncio.TimerHandle | None

    def look() -> None:
        nonlocal timer
        assert seconds is not None
        if (left := link.disk_waited_at() + seconds - time.monotonic()) > 0:
            timer = loop.call_later(left, look)
        else:
            timeout.reschedule(0)

    loop = asyncio.get_running_loop()
    timer = None if seconds is None else loop.call_later(seconds, look)
    try:
        async with asyncio.timeout(None) as timeout:
            yield
    except TimeoutError:
        raise GuestSilent(f"The box did not answer in {seconds:g} s. Try `box restart`.") from None
    finally:
        if timer:
            timer.cancel()


class Channel:
    """One operation's stream."""

    def __init__(self, link: Link, stream: Stream) -> None:
        self._link = link
        self._stream = stream

    async def read(self) -> Chunk | None:
        try:
            return await self._stream.read()
        except StreamClosed:
            await self.receive(messages.Done)  # Raises the agent's own reason, if it gave one.
            raise GuestUnreachable(GONE) from None

    async def write(self, data: bytes) -> bool:
        """Returns False once the other end takes no more."""
        try:
            await self._link.write(self._stream, data)
        except StreamClosed:
            return False
        return True

    def expect_bulk(self) -> None:
        """Lets more be written ahead of the guest's reading."""
        self._link.widen(self._stream)

    def write_eof(self) -> None:
        self._stream.write_eof()

    def send(self, **fields: object) -> None:
        self._stream.send_message(msgspec.json.encode(fields))

    async def receive(self, kind: type[T], deadline: float | None = None) -> T:
        try:
            async with _deadline(self._link, deadline):
                line = await self._stream.receive_message()
            refusal = msgspec.json.decode(line, type=messages.Refusal)
            if refusal.error:
                raise GuestRefused(refusal.error, refusal.message)
            return msgspec.json.decode(line, type=kind)
        except StreamClosed:
            raise GuestUnreachable(GONE) from None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise GuestUnreachable(MALFORMED) from None

    async def wait_closed(self) -> None:
        await self._stream.wait_closed()

    def close(self) -> None:
        self._stream.close()


class Guest:
    def __init__(self) -> None:
        self._link = Link()
        self._vm: Vm | None = None
        self._starting = asyncio.Semaphore(MAX_STARTING)

    @property
    def is_lost(self) -> bool:
        return self._link.ended

    def allow_for(self, disk_waited_at: Callable[[], float]) -> None:
        """For a disk whose reads can be slow. The function gives the monotonic time of its last one."""
        self._link.disk_waited_at = disk_waited_at

    async def connect(self, vm: Vm, deadline: float = ANSWER_DEADLINE) -> messages.Hello:
        self._vm = vm
        self._link.attach(*await vm.connect_link())
        return await self.resume(deadline)

    async def resume(self, deadline: float = ANSWER_DEADLINE) -> messages.Hello:
        """Sets the clock, reseeds randomness and thaws the disk, before any held input gets through."""
        async with self._blaming(), _deadline(self._link, deadline):
            await self._link.sync()
        request = {"op": "hello", "time": time.time(), "seed": os.urandom(64).hex()}
        stream = self._link.open(_encode(request), ahead_of_held=True)
        with contextlib.closing(Channel(self._link, stream)) as channel:
            async with self._blaming():
                hello = await channel.receive(messages.Hello, deadline)
        if hello.version > VERSION:
            raise GuestUnreachable("The box was started by a newer version of Box. Upgrade, or restart it.")
        self._link.resume(hello.version)
        return hello

    async def pause(self) -> None:
        """Open channels then wait, through any sleep, for the next `connect` or `resume`."""
        async with self._blaming(), _deadline(self._link, ANSWER_DEADLINE):
            await self._link.pause()

    def disconnect(self) -> None:
        """Ends every channel."""
        self._link.end()

    async def prepare(self, provision: messages.Provision) -> None:
        """Does ahead of time the part of `start` that runs nothing from the disk. Commands can then run."""
        await self._call("prepare", messages.Done, FLUSH_DEADLINE, **asdict(provision))

    async def eject(self) -> None:
        """Undoes `prepare`, so that the VM can be given another disk."""
        await self._call("eject", messages.Done, FLUSH_DEADLINE)

    async def start(self, provision: messages.Provision) -> None:
        await self._call("start", messages.Done, FLUSH_DEADLINE, **asdict(provision))

    async def rename(self, provision: messages.Provision) -> None:
        await self._call("rename", messages.Done, FLUSH_DEADLINE, **asdict(provision))

    async def configure(self, setup: messages.Setup) -> None:
        await self._call("configure", messages.Done, FLUSH_DEADLINE, **asdict(setup))

    async def list_files(self, folder: str) -> Channel:
        """Sorted entries of `./PATH//ATTRIBUTES`, each ending in a NUL."""
        return (await self._open("list", messages.Done, folder=folder))[0]

    async def stop(self) -> None:
        await self._call("stop", messages.Done, FLUSH_DEADLINE)

    async def wait_for_shutdown(self) -> messages.Shutdown:
        return await self._call("watch", messages.Shutdown, None)

    async def freeze(self, deadline: float = FLUSH_DEADLINE) -> bool:
        """Returns whether the disk has changed since the last freeze."""
        return (await self._call("freeze", messages.Frozen, deadline)).changed

    async def thaw(self) -> None:
        await self._call("thaw", messages.Done)

    async def drop_cache(self, least: int) -> bool:
        """Drops its page cache, if that holds at least so many bytes that no program has mapped."""
        return (await self._call("drop_cache", messages.Dropped, FLUSH_DEADLINE, least=least)).dropped

    async def grow_disk(self, size: int) -> None:
        await self._call("grow", messages.Done, FLUSH_DEADLINE, size=size)

    async def activity(self, *, with_gauges: bool = False, with_unflushed: bool = False) -> messages.Activity:
        return await self._call(
            "activity", messages.Activity, 10, with_gauges=with_gauges, with_unflushed=with_unflushed
        )

    async def agenda(self, is_falling_asleep: bool) -> messages.Agenda:
        """If it is falling asleep, the time until its wake will count for its sleeping jobs and timers."""
        return await self._call("agenda", messages.Agenda, 20, is_falling_asleep=is_falling_asleep)

    async def read_clock(self, deadline: float) -> tuple[Channel, messages.Clock]:
        """The channel takes `add`, in seconds, and answers once the clock is corrected."""
        return await self._open("clock", messages.Clock, deadline)

    async def process_report(
        self, deadline: float
    ) -> tuple[messages.ProcessReport, list[started_programs.Start]]:
        """What has happened since the last call that returned. One call at a time."""
        async with _deadline(self._link, deadline):
            channel, report = await self._open("doings", messages.ProcessReport, None)
            with contextlib.closing(channel):
                records = bytearray()
                while len(records) < report.size and (chunk := await channel.read()):
                    records += chunk.data
                starts, taken = started_programs.parse(bytes(records[: report.size]), report.now)
                channel.send(taken=taken)
        return report, starts

    async def stat(self, path: str, user: str | None) -> messages.FileStatus:
        return await self._call("stat", messages.FileStatus, path=path, user=user)

    async def entry(self, path: str, user: str | None, *, follow: bool) -> messages.Entry:
        return await self._call("entry", messages.Entry, path=path, user=user, follow=follow)

    async def exec(self, command: messages.Exec) -> tuple[Channel, messages.Started]:
        """The channel carries input and output, takes `signal` and `rows`/`columns`, and ends in an Exit."""
        async with self._turn_to_start():
            return await self._open("exec", messages.Started, FLUSH_DEADLINE, detach=False, **asdict(command))

    async def start_detached(self, command: messages.Exec) -> int:
        """Starts the command's session with no client. Returns its process id."""
        fields = asdict(command) | {"detach": True}
        async with self._turn_to_start():
            return (await self._call("exec", messages.Started, FLUSH_DEADLINE, **fields)).pid

    async def sessions(self) -> list[messages.SessionStatus]:
        return (await self._call("sessions", messages.SessionList)).sessions

    async def attach(
        self, session: str | int, *, replay: bool = True
    ) -> tuple[Channel, messages.SessionStatus]:
        """The channel is as for `exec`. With `replay`, it begins with the session's recent output.

        Here and below, a number stands for the session that is running as that process.
        """
        return await self._open("attach", messages.SessionStatus, id=session, replay=replay)

    async def feed(self, session: str | int, terminal: messages.Terminal | None, close: bool) -> Channel:
        """The channel takes input. It answers once the command has been given all of it."""
        return (await self._open("feed", messages.Done, id=session, terminal=terminal, close=close))[0]

    async def processes(self) -> list[messages.Process]:
        listing = bytearray()
        async with _deadline(self._link, ANSWER_DEADLINE):
            with contextlib.closing((await self._open("processes", messages.Done, None))[0]) as channel:
                while chunk := await channel.read():
                    listing += chunk.data
                    if len(listing) > MAX_PROCESS_LIST:
                        raise GuestRefused("EFBIG", "the list of processes comes to more than 16 MiB")
        try:
            return msgspec.json.decode(listing, type=list[messages.Process])
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise GuestUnreachable(MALFORMED) from None

    async def kill_session(
        self, session: str | int, signal: int | None, grace: float
    ) -> messages.SessionStatus:
        deadline = grace + ANSWER_DEADLINE
        return await self._call(
            "kill", messages.SessionStatus, deadline, id=session, signal=signal, grace=grace
        )

    async def services(self, deadline: float = ANSWER_DEADLINE) -> list[messages.ServiceStatus]:
        return (await self._call("services", messages.ServiceList, deadline)).services

    async def restart_service(self, name: str) -> None:
        await self._call("restart_service", messages.Done, FLUSH_DEADLINE, name=name)

    async def signal_service(self, name: str, signal: int) -> None:
        await self._call("signal_service", messages.Done, name=name, signal=signal)

    async def service_log(self, name: str, lines: int, follow: bool) -> Channel:
        return (await self._open("service_log", messages.Done, name=name, lines=lines, follow=follow))[0]

    async def read_file(self, path: str, user: str | None) -> tuple[Channel, messages.FileStatus]:
        return await self._open("read", messages.FileStatus, path=path, user=user)

    async def write_file(
        self, path: str, user: str | None, mode: int | None, owner: str | None = None
    ) -> Channel:
        """After the end of the data, the channel answers with a FileStatus."""
        fields = {"path": path, "user": user, "mode": mode, "owner": owner}
        return (await self._open("write", messages.Done, FLUSH_DEADLINE, **fields))[0]

    async def start_watch(
        self, path: str, user: str | None, recursive: bool, *, held: bool
    ) -> tuple[Channel, messages.Watching]:
        """One that is `held` ends when the channel is closed."""
        fields = {"path": path, "user": user, "recursive": recursive, "held": held}
        return await self._open("start_watch", messages.Watching, TREE_DEADLINE, **fields)

    async def read_watch(self, watch: str, wait: float) -> messages.FileChanges:
        return await self._call("read_watch", messages.FileChanges, None, id=watch, wait=wait)

    async def stop_watch(self, watch: str) -> None:
        await self._call("stop_watch", messages.Done, id=watch)

    async def delete_file(self, path: str, user: str | None, recursive: bool) -> None:
        await self._call("delete", messages.Done, TREE_DEADLINE, path=path, user=user, recursive=recursive)

    async def move_file(self, source: str, target: str, user: str | None) -> None:
        await self._call("move", messages.Done, FLUSH_DEADLINE, source=source, target=target, user=user)

    async def set_mode(self, path: str, user: str | None, mode: int, recursive: bool) -> None:
        fields = {"path": path, "mode": mode, "recursive": recursive}
        await self._call("set_mode", messages.Done, TREE_DEADLINE, user=user, **fields)

    async def dial(self, address: tuple[str, int] | str) -> Channel:
        """Connects to a TCP port or a Unix socket, from inside the box."""
        fields = {"path": address} if isinstance(address, str) else {"host": address[0], "port": address[1]}
        return (await self._open("connect", messages.Done, ANSWER_DEADLINE, **fields))[0]

    async def listen(self, address: int | str) -> tuple[Channel, messages.Listening]:
        """The channel sends an Accepted for each connection, to be passed to `claim`."""
        fields = {"path": address} if isinstance(address, str) else {"port": address}
        return await self._open("listen", messages.Listening, ANSWER_DEADLINE, **fields)

    async def offer_api(self) -> Channel:
        """As `listen`, for the box's own `box` command. It waits through a sleep."""
        return (await self._open("offer_api", messages.Listening, None))[0]

    async def claim(self, accepted: messages.Accepted) -> Channel:
        return (await self._open("connect", messages.Done, ticket=accepted.ticket))[0]

    async def _call(
        self, op: str, kind: type[T], deadline: float | None = ANSWER_DEADLINE, /, **fields: object
    ) -> T:
        channel, answer = await self._open(op, kind, deadline, **fields)
        channel.close()
        return answer

    async def _open(
        self, op: str, kind: type[T], deadline: float | None = ANSWER_DEADLINE, /, **fields: object
    ) -> tuple[Channel, T]:
        stream = self._link.open(_encode({"op": op, **fields}), is_limited=op in USERS_OPERATIONS)
        channel = Channel(self._link, stream)
        try:
            while True:
                try:
                    async with self._blaming():
                        return channel, await channel.receive(kind, deadline)
                except HostOverloaded:
                    # It may yet be carried out, so its user must not try again. No operation waits for it.
                    if op not in USERS_OPERATIONS:
                        raise
        except BaseException:
            channel.close()
            raise

    @contextlib.asynccontextmanager
    async def _turn_to_start(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(FLUSH_DEADLINE):
                await self._starting.acquire()
        except TimeoutError:
            raise GuestRefused(
                "EAGAIN", "The box is still starting other commands, so this one was not run. Try again."
            ) from None
        try:
            yield
        finally:
            self._starting.release()

    @contextlib.asynccontextmanager
    async def _blaming(self) -> AsyncIterator[None]:
        """Puts a missed deadline down to the host, if the fault is there: a restart would only do harm."""
        try:
            yield
        except GuestSilent:
            if self._vm and await starvation.is_starved(self._vm.pid):
                raise HostOverloaded from None
            raise


def _encode(request: dict[str, object]) -> bytes:
    try:
        encoded = msgspec.json.encode(request)
    except UnicodeEncodeError:
        raise GuestRefused("EINVAL", "commands and paths must be valid UTF-8") from None
    if len(encoded) > MAX_REQUEST:
        raise GuestRefused("E2BIG", "a command and its environment may come to at most 1 MiB")
    return encoded
