"""A process that outlives the service, known by its id and start time."""

import asyncio
import contextlib
import os
import signal
from pathlib import Path

import msgspec


class Identity(msgspec.Struct, frozen=True):
    pid: int
    started: int
    boot: str


def identify(pid: int) -> Identity | None:
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return Identity(pid, int(fields[19]), Path("/proc/sys/kernel/random/boot_id").read_text().strip())


def recorded_pid(record: Path) -> int | None:
    """If that process is still there."""
    try:
        identity = msgspec.json.decode(record.read_bytes(), type=Identity)
    except (FileNotFoundError, NotADirectoryError, msgspec.DecodeError):
        return None
    return identity.pid if identify(identity.pid) == identity else None


class Process:
    """Holds a pidfd, so a signal can never reach a later process with the same id."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._pidfd = os.pidfd_open(pid)
        self._loop = asyncio.get_running_loop()
        self.exited: asyncio.Future[None] = self._loop.create_future()
        self._loop.add_reader(self._pidfd, self._on_exit)

    @classmethod
    def recorded_in(cls, record: Path) -> "Process | None":
        try:
            return cls(pid) if (pid := recorded_pid(record)) else None
        except ProcessLookupError:
            return None

    def record_in(self, record: Path) -> None:
        # Needs no fsync: whatever loses this file has ended the process too.
        record.write_bytes(msgspec.json.encode(identify(self.pid)))

    async def kill(self) -> None:
        if not self.exited.done():
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(self._pidfd, signal.SIGKILL)
        await asyncio.shield(self.exited)

    def _on_exit(self) -> None:
        self._loop.remove_reader(self._pidfd)
        os.close(self._pidfd)
        self.exited.set_result(None)


async def kill_recorded(record: Path) -> None:
    if process := Process.recorded_in(record):
        await process.kill()
