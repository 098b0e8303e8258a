"""A connection to QEMU's monitor, with deadlines and errors of our own."""

import asyncio
import contextlib
import os
import socket
from pathlib import Path
from typing import Any

from qemu.qmp import QMPClient, QMPError

from box_hypervisor.errors import HypervisorError

# Commands that flush a disk are as slow as the host's storage.
COMMAND_DEADLINE = 120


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
    def __init__(self) -> None:
        self._client = QMPClient()
        self._migration: asyncio.Queue[str] = asyncio.Queue()
        self._socket: socket.socket | None = None
        self._listening: asyncio.Task[None] | None = None

    async def connect(self, path: Path) -> None:
        self._socket = connect_socket(path)
        try:
            async with asyncio.timeout(COMMAND_DEADLINE):
                await self._client.connect(self._socket.dup())
        except (QMPError, TimeoutError) as error:
            raise HypervisorError(f"QEMU's monitor did not answer: {error}") from None
        self._listening = asyncio.create_task(self._listen())

    async def execute(self, command: str, arguments: dict[str, Any] | None = None) -> Any:
        try:
            async with asyncio.timeout(COMMAND_DEADLINE):
                return await self._client.execute(command, arguments)
        except (QMPError, TimeoutError, OSError, EOFError) as error:
            raise HypervisorError(f"QEMU failed at {command}: {error or 'no answer'}") from None

    async def migrate(self, command: str, fd: int, exited: asyncio.Future[None]) -> None:
        """Runs `migrate` or `migrate-incoming` on the file, leaving out the RAM: it has its own."""
        assert self._socket is not None
        capabilities = [{"capability": name, "state": True} for name in ("x-ignore-shared", "events")]
        await self.execute("migrate-set-capabilities", {"capabilities": capabilities})
        socket.send_fds(self._socket, [b" "], [fd])
        await self.execute("getfd", {"fdname": "devices"})
        self._migration = asyncio.Queue()
        await self.execute(command, {"uri": "fd:devices"})
        outcome = asyncio.create_task(self._migration.get())
        waits: list[asyncio.Future[Any]] = [outcome, exited]
        await asyncio.wait(waits, timeout=COMMAND_DEADLINE, return_when=asyncio.FIRST_COMPLETED)
        if outcome.cancel() or outcome.result() != "completed":
            cause = (await self.execute("query-migrate")).get("error-desc", "it did not finish")
            raise HypervisorError(f"QEMU failed at {command}: {cause}")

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
