"""Tells a BOX_HOME that has only moved from a copy, which shares VMs, zvols and records with its original."""

import contextlib
import fcntl
import os
import secrets
import socket
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from box_app.catalog.catalog import Catalog
from box_app.catalog.records import HistoryEdit
from box_app.config.home import Home
from box_app.config.settings import Settings
from box_app.host.stamps import RECOVER, Stamps
from box_client.errors import Invalid
from box_hypervisor import process
from box_hypervisor.driver import MachineFolder

HOST_ID, PLACE = "host_id", "place"
MACHINE_ID = Path("/etc/machine-id")
AS_COPY = "To open it as a host of its own, beside the original, run `box serve --as-copy` once."
MOVED = "If it has been moved, and the original will not be used again, run `box serve --moved` once."
COPIED_BOX = (
    "This BOX_HOME is a copy, so the box is its original's. `box create NEW --from {name}` makes a box of "
    "the disk that is here. To take the box itself over, delete it here, which drops that disk for good, and "
    "run `box recover {name} --take-over`."
)


class _Place(msgspec.Struct, frozen=True):
    path: str
    machine: str
    hostname: str
    inode: int
    is_serving: bool


class Provenance:
    def __init__(self, settings: Settings, home: Home, catalog: Catalog) -> None:
        # For a copy that shares nothing with its original, and so simply runs.
        self.warning: str | None = None
        # Whether its files are not the ones that were last served, as after a move or a restore.
        self.has_new_files = False
        self._settings = settings
        self._home = home
        self._catalog = catalog

    async def host_id(self) -> str:
        """Raises if this is a copy that could harm its original."""
        if (host_id := await self._catalog.fact(HOST_ID)) is None:
            return await self._new_host_id()
        text = await self._catalog.fact(PLACE)
        place = msgspec.json.decode(text, type=_Place) if text else None
        self.has_new_files = place is not None and place.inode != self._home.catalog.stat().st_ino
        # A copy that keeps the place and the inode is a snapshot, whose catalog is right about what runs.
        is_in_place = place is not None and place.path == str(self._home.path.resolve())
        resting = await self._catalog.resting_ids() if is_in_place and not self.has_new_files else ()
        original, running = self._original(place), self._foreign_vms(resting)
        is_in_use = bool(running) or (original is not None and _is_locked(original))
        if original:
            cause = f"This BOX_HOME is a copy of {original}."
        elif running:
            cause = (
                f"This BOX_HOME is a copy: the original's VMs are running ({', '.join(running.values())})."
            )
        elif place and place.is_serving and place.machine != _machine():
            cause = f"This BOX_HOME may be a copy: it was taken from {place.hostname} while it was in use."
        else:
            return host_id
        if self._settings.moved and not is_in_use:
            return host_id
        if await self._shares_nothing(original or (Path(place.path) if place else None)):
            self.warning = f"{cause} It has its own disks and bucket, and leaves the original alone."
            self._disown(running)
            return host_id
        moving = (
            "To move it, stop the original's boxes and service, and copy it again." if is_in_use else MOVED
        )
        return await self.detach(f"{cause} {moving}")

    async def detach(self, cause: str) -> str:
        """Makes a copy a host of its own, if the operator has asked for that. Returns its new id."""
        if self._settings.zfs_dataset:
            raise Invalid(f"{cause} Its zvols are the original's. {RECOVER}")
        # Under a new id, nothing would show that the catalog is older than the disks.
        await Stamps(
            self._settings, self._home, self._catalog, await self._catalog.fact(HOST_ID) or ""
        ).check()
        if not self._settings.as_copy:
            raise Invalid(f"{cause} {AS_COPY} {RECOVER}")
        self._disown(self._foreign_vms())
        for box in await self._catalog.boxes():
            fields = {"displaced_by": "that it was copied from", "notice": COPIED_BOX.format(name=box.name)}
            await self._catalog.update_box(box.id, fields, HistoryEdit())
        return await self._new_host_id()

    async def note_place(self, *, is_serving: bool) -> None:
        path, inode = str(self._home.path.resolve()), self._home.catalog.stat().st_ino
        place = _Place(path, _machine(), socket.gethostname(), inode, is_serving)
        await self._catalog.set_fact(PLACE, msgspec.json.encode(place).decode())

    async def _shares_nothing(self, original: Path | None) -> bool:
        """Whether its disks and bucket were inside the original, and so were copied too."""
        last = await self._catalog.last_bucket()
        if self._settings.zfs_dataset or not (original and last and last.folder):
            return False
        return self._settings.has_bucket_in_home and last.folder.resolve().is_relative_to(original.resolve())

    async def _new_host_id(self) -> str:
        await self._catalog.set_fact(HOST_ID, host_id := secrets.token_hex(16))
        return host_id

    def _original(self, place: _Place | None) -> Path | None:
        """Where it was last served, if the same home is still there. Its key is what no other has."""
        if place:
            folders = [Path(place.path)]
        else:  # A catalog of format 1 has no place, so the service that held its lock is asked.
            folders = [Path(os.readlink(link)).parent for link in _open(self._home.last_holder, "lock")]
        for other in map(Home, folders):
            with contextlib.suppress(OSError):
                is_twin = other.secrets_key.read_bytes() == self._home.secrets_key.read_bytes()
                if is_twin and not other.path.samefile(self._home.path):
                    return other.path
        return None

    def _foreign_vms(self, skipped: Iterable[str] = ()) -> dict[MachineFolder, str]:
        """Those that its files name, but that run on files elsewhere. Unless those have been deleted."""
        found = {}
        for name in set(os.listdir(self._home.machines)).difference(skipped):
            folder = MachineFolder(self._home.machines / name)
            pid = process.recorded_pid(folder.process)
            for path in (folder.ram, folder.blank_ram):
                for link in _open(pid, path.name):
                    with contextlib.suppress(OSError):
                        if link.stat().st_nlink and not (path.exists() and link.samefile(path)):
                            found[folder] = f"process {pid}"
        return found

    def _disown(self, running: dict[MachineFolder, str]) -> None:
        for folder in running:
            folder.process.unlink()


def _open(pid: int | None, name: str) -> Iterator[Path]:
    """The process's links to the files of that name that it has open."""
    if pid:
        with contextlib.suppress(OSError):
            for link in Path(f"/proc/{pid}/fd").iterdir():
                with contextlib.suppress(OSError):
                    if link.readlink().name == name:
                        yield link


def _is_locked(home: Path) -> bool:
    try:
        with Home(home).lock.open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _machine() -> str:
    return MACHINE_ID.read_text().strip() if MACHINE_ID.exists() else ""
