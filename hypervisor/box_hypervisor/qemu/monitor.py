"""A connection to QEMU's monitor, with deadlines and errors of our own."""

import asyncio
import contextlib
import os
import socket
from collections.abc import AsyncIterator, Callable, Coroutine
from functools import partial
from pathlib import Path
from typing import Any

from qemu.qmp import QMPClient, QMPError

from box_hypervisor import starvation
from box_hypervisor.errors import HostOverloaded, HypervisorError, StateRejected

# Commands that flush a disk are as slow as the host's storage.
COMMAND_DEADLINE = 120
# A real one is about a megabyte at most.
MAX_STATE = 64 << 20

Transfer = Callable[[socket.socket], Coroutine[Any, Any, bytes]]


def connect_socket(path: Path) -> socket.socket:
    """Connects through the folder's descriptor, since a socket's path may not exceed 107 bytes."""
    folder = os.open(path.parent, os.O_PATH)
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.setblocking(False)
        connection.connect(f"/proc/self/fd/{folder}/{path.name}")
    except OSError as error:
        connection.close()
        raise HypervisorError(f"The VM is not answering: {error.strerror}") from None
    finally:
        os.close(folder)
    return connection


class Monitor:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._client = QMPClient()
        self._migration: asyncio.Queue[str] = asyncio.Queue()
        self._socket: socket.socket | None = None
        self._listening: asyncio.Task[None] | None = None

    async def connect(self, path: Path) -> None:
        self._socket = connect_socket(path)
        try:
            async with self.deadline("opening its monitor"):
                await self._client.connect(self._socket.dup())
        except QMPError as error:
            raise HypervisorError(f"QEMU's monitor did not answer: {error}") from None
        self._listening = asyncio.create_task(self._listen())

    async def execute(self, command: str, arguments: dict[str, Any] | None = None) -> Any:
        try:
            async with self.deadline(command):
                return await self._client.execute(command, arguments)
        except (QMPError, OSError, EOFError) as error:
            raise HypervisorError(f"QEMU failed at {command}: {str(error) or 'no answer'}") from None

    @contextlib.asynccontextmanager
    async def deadline(self, step: str) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(COMMAND_DEADLINE):
                yield
        except TimeoutError:
            if await starvation.is_starved(self._pid):
                raise HostOverloaded from None
            raise HypervisorError(f"QEMU failed at {step}: it did not finish in time.") from None

    async def save_state(self, exited: asyncio.Future[None]) -> bytes:
        """That of the devices. The RAM is left out, as it has a file of its own."""
        if (state := await self._migrate("migrate", _receive, exited)) is None:
            cause = (await self.execute("query-migrate")).get("error-desc", "it gave no cause")
            raise HypervisorError(f"QEMU failed at migrate: {cause}")
        return state

    async def load_state(self, state: bytes, exited: asyncio.Future[None]) -> None:
        # The guest would announce itself to a network that has no switch, while its caller waits.
        await self.execute("migrate-set-parameters", {"announce-rounds": 0})
        if await self._migrate("migrate-incoming", partial(_send, state), exited) is None:
            raise StateRejected("QEMU could not load the saved VM.")

    async def _migrate(self, command: str, transfer: Transfer, exited: asyncio.Future[None]) -> bytes | None:
        """What was transferred, or None if QEMU gave up."""
        assert self._socket is not None
        capabilities = [{"capability": name, "state": True} for name in ("x-ignore-shared", "events")]
        await self.execute("migrate-set-capabilities", {"capabilities": capabilities})
        # QEMU 11 takes no descriptor of a file, and 7.2 has no other way to be given one.
        stream, theirs = socket.socketpair()
        with stream:
            with theirs:
                socket.send_fds(self._socket, [b" "], [theirs.fileno()])
            await self.execute("getfd", {"fdname": "devices"})
            stream.setblocking(False)
            self._migration = asyncio.Queue()
            # Before the command, which QEMU cannot answer while it waits to write.
            transferring = asyncio.create_task(transfer(stream))
            outcome = asyncio.create_task(self._migration.get())
            waits: list[asyncio.Future[Any]] = [outcome, exited]
            try:
                await self.execute(command, {"uri": "fd:devices"})
                async with self.deadline(command):
                    transferred = await transferring
                    await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
                return transferred if outcome.done() and outcome.result() == "completed" else None
            finally:
                outcome.cancel()
                transferring.cancel()
                await asyncio.gather(transferring, return_exceptions=True)

    async def close(self) -> None:
        if self._listening:
            self._listening.cancel()
        with contextlib.suppress(Exception):  # It raises whatever ended the connection.
            await self._client.disconnect()
        if self._socket:
            self._socket.close()

    async def _listen(self) -> None:
        async for event in self._client.events:
            data: Any = event.get("data")
            if event["event"] == "MIGRATION" and data["status"] in ("completed", "failed", "cancelled"):
                self._migration.put_nowait(data["status"])


async def _receive(stream: socket.socket) -> bytes:
    state = bytearray()
    while data := await asyncio.get_running_loop().sock_recv(stream, 1 << 20):
        state += data
        if len(state) > MAX_STATE:
            raise HypervisorError(f"QEMU failed at migrate: its state is over {MAX_STATE >> 20} MiB")
    return bytes(state)


async def _send(state: bytes, stream: socket.socket) -> bytes:
    with contextlib.suppress(ConnectionError):  # QEMU reads no further than what it rejects.
        await asyncio.get_running_loop().sock_sendall(stream, state)
        stream.shutdown(socket.SHUT_WR)
    return state
