"""The layout of BOX_HOME, and the lock that keeps it to one service."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from box_client import local
from box_client.errors import Busy, Invalid


class Home:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.lock = path / "lock"
        self.stamp = path / "stamp"
        self.catalog = path / "catalog.db"
        self.machines = path / "machines"
        self.volumes = path / "volumes"
        self.fills = path / "fills"
        self.memories = path / "memories"
        self.objects = path / "objects"
        self.images = path / "images"
        self.events = path / "events"
        self.service_events = path / "service-events"
        self.ballast = path / "ballast"
        self.deletion_ballast = path / "ballast-for-deletion"
        self.secrets = path / "secrets"
        self.secrets_key = path / "secrets-key"
        self.ssh_host_key = path / "ssh-host-key"
        self.fleet_key = path / "fleet-key"
        self.admin_token = path / local.ADMIN_TOKEN_FILE
        self.service_file = path / local.SERVICE_FILE
        # The process that the lock named before this one took it.
        self.last_holder: int | None = None

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = os.open(self.lock, os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise Invalid(f"{self.path} cannot be used as BOX_HOME: {error.strerror}.") from None
        try:
            pid = os.pread(lock, 20, 0).decode(errors="replace")
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Busy(
                    f"A service is already running in {self.path} (process {pid}). "
                    "Stop it, or set another BOX_HOME."
                ) from None
            self.last_holder = int(pid) if pid.isdecimal() else None
            os.ftruncate(lock, os.write(lock, str(os.getpid()).encode()))
            self.service_file.unlink(missing_ok=True)
            for folder in (
                self.machines,
                self.volumes,
                self.fills,
                self.memories,
                self.objects,
                self.images,
                self.events,
            ):
                folder.mkdir(mode=0o700, exist_ok=True)
            yield
        finally:
            os.close(lock)
