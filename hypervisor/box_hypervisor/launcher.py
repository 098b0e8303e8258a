"""Starts programs in network namespaces of their own, through the helper in launcher_process."""

import asyncio
import contextlib
import json
import os
import socket
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from box_hypervisor.driver import MachineFolder
from box_hypervisor.errors import HypervisorError
from box_hypervisor.network.namespace import Listeners
from box_hypervisor.process import Process

# What the program inherits: the tap, then one listening socket for each name asked for.
TAP_FD = 100
FIRST_SOCKET_FD = 101
MAX_MESSAGE = 64 * 1024
HELPER_DEADLINE = 60
# Ordinary users' PATH often lacks the folder that holds nft.
SEARCH_PATH = f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"


@dataclass
class _Namespace:
    channel: socket.socket
    pid: int
    listeners: Listeners

    def close(self) -> None:
        self.channel.close()
        self.listeners.close()


class Launcher:
    def __init__(self) -> None:
        self._helper: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._spare: _Namespace | None = None
        self._restocking: asyncio.Task[None] | None = None

    async def launch(
        self, folder: MachineFolder, argv: Sequence[str], sockets: Sequence[str]
    ) -> tuple[Process, Listeners]:
        spare, self._spare = self._spare, None
        namespace = spare or await self._ask(join=None)
        self.restock(after=1)  # Not now: it would compete with the start that someone is waiting for.
        command = {"folder": str(folder.path), "argv": argv, "sockets": sockets, "log": str(folder.log)}
        try:
            process = Process(namespace.pid)
            process.record_in(folder.process)  # Before it is a VM, so that none is ever unaccounted for.
            namespace.channel.send(json.dumps(command).encode())
            if failure := (await _receive(namespace.channel))[0]:
                raise HypervisorError(f"The VM could not be started: {json.loads(failure)['error']}")
        except BaseException:
            namespace.close()
            raise
        namespace.channel.close()
        return process, namespace.listeners

    async def listen_beside(self, pid: int) -> Listeners:
        """New listeners in the namespace of a VM that is already running."""
        namespace = await self._ask(join=pid)
        namespace.channel.close()
        return namespace.listeners

    async def check(self) -> None:
        """Raises if this host cannot give a VM a network."""
        (await self._ask(join=None)).close()

    def restock(self, after: float) -> None:
        """Makes a namespace ahead of need, which takes that work off the next wake."""

        async def restock() -> None:
            await asyncio.sleep(after)
            with contextlib.suppress(HypervisorError, OSError):  # The next launch will report it.
                self._spare = await self._ask(join=None)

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

    async def _ask(self, join: int | None) -> _Namespace:
        channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs, contextlib.ExitStack() as on_failure:
            on_failure.enter_context(channel)
            socket.send_fds(self._helper_socket(), [b"."], [theirs.fileno()])
            theirs.close()
            channel.send(json.dumps({"join": join}).encode())
            answer, fds = await _receive(channel)
            if not fds:
                cause = json.loads(answer)["error"] if answer else "the helper process ended"
                raise HypervisorError(f"A box's network could not be set up: {cause}. Run `box doctor`.")
            on_failure.pop_all()
        return _Namespace(
            channel, json.loads(answer)["pid"], Listeners(*(socket.socket(fileno=fd) for fd in fds))
        )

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


async def _receive(channel: socket.socket) -> tuple[bytes, list[int]]:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(channel.fileno(), ready.set)
    try:
        await asyncio.wait_for(ready.wait(), HELPER_DEADLINE)
    except TimeoutError:
        raise HypervisorError("The helper that starts VMs did not answer. Restart the service.") from None
    finally:
        loop.remove_reader(channel.fileno())
    try:
        message, fds, _, _ = socket.recv_fds(channel, MAX_MESSAGE, 2)
    except ConnectionError:
        return b"", []
    for fd in fds:
        os.set_inheritable(fd, False)
    return message, fds
