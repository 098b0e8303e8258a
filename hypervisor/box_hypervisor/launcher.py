"""Starts programs in jails, each with a network of its own, through the helper in launcher_process."""

import asyncio
import contextlib
import os
import selectors
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass

import msgspec
import structlog
from msgspec import Struct

from box_hypervisor.cgroups import Cgroups
from box_hypervisor.driver import MachineFolder, Shape
from box_hypervisor.errors import HypervisorError
from box_hypervisor.jail import View
from box_hypervisor.network.namespace import Listeners
from box_hypervisor.process import Process

# What the program inherits: the tap, a listening socket for each name asked for, and files to read.
TAP_FD = 100
FIRST_SOCKET_FD = 101
FIRST_FILE_FD = 110
MAX_MESSAGE = 64 * 1024
HELPER_DEADLINE = 60
# Ordinary users' PATH often lacks the folder that holds nft.
SEARCH_PATH = f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"

log = structlog.get_logger()


class Create(Struct, tag=True):
    """Answered with listeners. A `Command` may follow."""


class Join(Struct, tag=True):
    """Answered with listeners."""

    pid: int


class Extend(Struct, tag=True):
    pid: int
    view: View


class Widen(Struct, tag=True):
    pid: int
    view: View


class Narrow(Struct, tag=True):
    pid: int
    view: View


Request = Create | Join | Extend | Widen | Narrow


class Command(Struct):
    folder: str
    console: str
    sockets: Sequence[str]
    view: View
    argv: Sequence[str]
    files: Sequence[str] = ()


class Answer(Struct):
    pid: int = 0
    error: str = ""


@dataclass
class _Namespace:
    channel: socket.socket
    pid: int
    listeners: Listeners

    @property
    def has_ended(self) -> bool:
        """Its process says nothing while it waits, so anything to read means that it has gone."""
        with selectors.DefaultSelector() as selector:
            selector.register(self.channel, selectors.EVENT_READ)
            return bool(selector.select(0))

    async def become(self, command: Command) -> None:
        self.channel.send(msgspec.json.encode(command))
        if failure := (await _receive(self.channel))[0]:
            raise HypervisorError(f"The VM could not be started: {failure.error}.")

    def close(self) -> None:
        self.channel.close()
        self.listeners.close()


class Launcher:
    def __init__(self, cgroups: Cgroups | None = None) -> None:
        self._cgroups = cgroups
        self._helper: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._spare: _Namespace | None = None
        self._restocking: asyncio.Task[None] | None = None

    async def launch(
        self,
        folder: MachineFolder,
        shape: Shape,
        view: View,
        argv: Sequence[str],
        sockets: Sequence[str],
        files: Sequence[str] = (),
    ) -> tuple[Process, Listeners]:
        """The folder's console must have a reader."""
        spare, self._spare = self._spare, None
        if spare and spare.has_ended:
            spare.close()
            spare = None
        namespace = spare or await self._create()
        self.restock(after=1)  # Not now: it would compete with the start that someone is waiting for.
        command = Command(str(folder.path), str(folder.console), sockets, view, argv, files)
        try:
            process = Process(namespace.pid)
            process.record_in(folder.process)  # Before it is a VM, so that none is ever unaccounted for.
            if self._cgroups:
                with _going_without_limits():
                    self._cgroups.limit(namespace.pid, shape)
            await namespace.become(command)
        except BaseException:
            namespace.close()
            raise
        namespace.channel.close()
        return process, namespace.listeners

    async def listen_beside(self, pid: int) -> Listeners:
        """New listeners in the namespace of a VM that is already running."""
        namespace = await self._namespace(Join(pid))
        namespace.channel.close()
        return namespace.listeners

    async def change_jail(self, request: Extend | Widen | Narrow) -> None:
        channel, _, _ = await self._ask(request, "The VM's access to its disk could not be changed: {}.")
        channel.close()

    async def check(self) -> None:
        """Raises if this host cannot give a VM a network."""
        (await self._namespace(Create())).close()

    @contextlib.asynccontextmanager
    async def trying_jail(self, view: View, argv: Sequence[str]) -> AsyncIterator[int]:
        """Gives the id of the program's process. Raises if this host cannot start it in a jail."""
        with contextlib.closing(await self._namespace(Create())) as namespace:
            process = Process(namespace.pid)
            try:
                await namespace.become(Command("/", os.devnull, (), view, argv))
                yield process.pid
            finally:
                await process.kill()

    def restock(self, after: float) -> None:
        """Makes a namespace ahead of need, which takes that work off the next wake."""

        async def restock() -> None:
            await asyncio.sleep(after)
            with contextlib.suppress(HypervisorError, OSError):  # The next launch will report it.
                self._spare = await self._create()

        if self._spare is None and (self._restocking is None or self._restocking.done()):
            self._restocking = asyncio.create_task(restock())

    async def close(self) -> None:
        if self._restocking:
            self._restocking.cancel()
            await asyncio.wait([self._restocking])
        if self._spare:
            self._spare.close()
        if self._helper:
            self._helper[1].close()
            await asyncio.to_thread(self._helper[0].wait)

    async def _create(self) -> _Namespace:
        namespace = await self._namespace(Create())
        if self._cgroups:
            try:
                with _going_without_limits():
                    await asyncio.to_thread(self._cgroups.admit, namespace.pid)
            except BaseException:
                namespace.close()
                raise
        return namespace

    async def _namespace(self, request: Create | Join) -> _Namespace:
        failure = "A box's network could not be set up: {}. Run `box doctor`."
        channel, answer, fds = await self._ask(request, failure)
        return _Namespace(channel, answer.pid, Listeners(*(socket.socket(fileno=fd) for fd in fds)))

    async def _ask(self, request: Request, failure: str) -> tuple[socket.socket, Answer, list[int]]:
        channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs, contextlib.ExitStack() as on_failure:
            on_failure.enter_context(channel)
            socket.send_fds(self._helper_socket(), [b"."], [theirs.fileno()])
            theirs.close()
            channel.send(msgspec.json.encode(request))
            answer, fds = await _receive(channel)
            if answer is None or answer.error:
                raise HypervisorError(failure.format(answer.error if answer else "the helper process ended"))
            on_failure.pop_all()
        return channel, answer, fds

    def _helper_socket(self) -> socket.socket:
        if self._helper is None or self._helper[0].poll() is not None:
            ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with theirs:
                helper = subprocess.Popen(
                    [sys.executable, "-P", "-m", "box_hypervisor.launcher_process", str(theirs.fileno())],
                    pass_fds=[theirs.fileno()],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    env={**os.environ, "PATH": SEARCH_PATH},
                    start_new_session=True,
                )
            self._helper = helper, ours
        return self._helper[1]


@contextlib.contextmanager
def _going_without_limits() -> Iterator[None]:
    try:
        yield
    except (HypervisorError, OSError) as error:
        log.warning("a VM will have no cgroup limits", cause=str(error))


async def _receive(channel: socket.socket) -> tuple[Answer | None, list[int]]:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(channel.fileno(), ready.set)
    try:
        async with asyncio.timeout(HELPER_DEADLINE):
            await ready.wait()
    except TimeoutError:
        raise HypervisorError("The helper that starts VMs did not answer. Restart the service.") from None
    finally:
        loop.remove_reader(channel.fileno())
    try:
        message, fds, _, _ = socket.recv_fds(channel, MAX_MESSAGE, len(Listeners._fields))
    except ConnectionError:
        return None, []
    for fd in fds:
        os.set_inheritable(fd, False)
    return msgspec.json.decode(message, type=Answer) if message else None, fds
