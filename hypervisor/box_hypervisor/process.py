"""A process that outlives the service, known by its id and start time."""

import asyncio
import contextlib
import os
import signal
from pathlib import Path

import msgspec

# Its sockets close a moment before a process is seen to end.
EXIT_NOTICE_DELAY = 1


class Identity(msgspec.Struct, frozen=True):
    pid: int
    started: int
    boot: str


def _stat(pid: int) -> list[bytes]:
    """The fields after its name, or none if there is no such process."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return []


def identify(pid: int) -> Identity | None:
    if not (fields := _stat(pid)):
        return None
    return Identity(pid, int(fields[19]), Path("/proc/sys/kernel/random/boot_id").read_text().strip())


def recorded_pid(record: Path) -> int | None:
    """If that process is still there. One that has ended is, until it is reaped, which may be never."""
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

    async def has_ended(self) -> bool:
        """Waits for one that is on its way out."""
        # A zombie's other threads can take long to free its memory, and until then they hold its files.
        is_zombie = _stat(self.pid)[:1] == [b"Z"]
        await asyncio.wait([self.exited], timeout=None if is_zombie else EXIT_NOTICE_DELAY)
        return self.exited.done()

    async def kill(self) -> None:
        if not self.exited.done():
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(self._pidfd, signal.SIGKILL)
        await asyncio.shield(self.exited)

    def close(self) -> None:
        """Stops watching one that has not ended."""
        self._loop.remove_reader(self._pidfd)
        os.close(self._pidfd)

    def _on_exit(self) -> None:
        self.close()
        self.exited.set_result(None)


async def kill_recorded(record: Path) -> None:
    if process := Process.recorded_in(record):
        await process.kill()
