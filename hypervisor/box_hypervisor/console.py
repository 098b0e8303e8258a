"""Keeps the end of what a VM prints, however much that is.

The VM writes to a named pipe. While no service reads that, the output is dropped and the VM carries on.
"""

import asyncio
import contextlib
import os

from box_hypervisor.driver import MachineFolder

MAX_LOG = 64 * 1024
# A flood costs the service one read and one write in this time.
READ_INTERVAL = 0.1


class Console:
    def __init__(self, folder: MachineFolder, *, is_new: bool) -> None:
        if is_new:
            folder.console.unlink(missing_ok=True)
            folder.log.unlink(missing_ok=True)
        with contextlib.suppress(FileExistsError):
            os.mkfifo(folder.console, 0o600)
        self._log = folder.log
        self._loop = asyncio.get_running_loop()
        self._pause: asyncio.TimerHandle | None = None
        # For writing too, so that it never reads as ended.
        self._pipe: int | None = os.open(folder.console, os.O_RDWR | os.O_NONBLOCK)
        self._listen()

    def follow(self, folder: MachineFolder) -> None:
        """To where its folder has been moved."""
        self._log = folder.log

    def close(self) -> None:
        if self._pipe is not None:
            if self._pause:
                self._pause.cancel()
            self._loop.remove_reader(self._pipe)
            self._keep(self._pipe)
            os.close(self._pipe)
            self._pipe = None

    def _listen(self) -> None:
        assert self._pipe is not None
        self._loop.add_reader(self._pipe, self._on_output, self._pipe)

    def _on_output(self, pipe: int) -> None:
        self._loop.remove_reader(pipe)
        self._pause = self._loop.call_later(READ_INTERVAL, self._listen)
        self._keep(pipe)

    def _keep(self, pipe: int) -> None:
        with contextlib.suppress(OSError):  # There may be nothing to read, or no room for it.
            said = os.read(pipe, MAX_LOG)
            with open(os.open(self._log, os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0) as log:
                os.pwrite(log.fileno(), (log.read(MAX_LOG) + said)[-MAX_LOG:], 0)
