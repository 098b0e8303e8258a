"""Volumes as sparse zvols, all directly under one dataset that is this BOX_HOME's alone.

A head is a zvol called VOLUME-RANDOM, and a snapshot is one of its snapshots. Restores and forks are clones,
since a rollback would destroy later snapshots. A clone pins its origin, so what is deleted stays as garbage,
cut back to the snapshots that are pinned, until its last clone has gone.
"""

import asyncio
import contextlib
import errno
import os
import re
import secrets
from collections.abc import AsyncIterator, Collection, Iterator
from pathlib import Path
from typing import Literal

from box_storage.errors import VolumeError
from box_storage.threads import opened_in_thread, to_the_end
from box_storage.volumes import zfs_calls as zfs
from box_storage.volumes.extents import FileReader, FileWriter
from box_storage.volumes.interface import DOWNLOADS, Device, Editor, Space
from box_storage.volumes.zvol_io import BLOCK_SIZE, ZvolEditor, ZvolReader

COPY_SIZE = 1 << 20
FULL = 64 << 20
GARBAGE_MARK = "box:garbage"
# In place of a volume's name: imported images, and the clones through which snapshots are read.
IMAGES, READERS = "image", "reader"
SYSFS = Path("/sys")


def check(dataset: str) -> None:
    """Raises, with the fix, unless volumes can be kept under it. Blocks."""
    if not (SYSFS / "module/zfs").exists():
        zfs.command("version")  # Says so if ZFS is not even installed.
        raise VolumeError("The ZFS kernel module is not loaded. Run: modprobe zfs")
    switch = SYSFS / "module/zfs/parameters/zvol_use_blk_mq"
    if switch.exists() and switch.read_text().strip() != "0":
        _require_flushes_under_blk_mq()
    zfs.library()
    if os.geteuid() != 0:
        raise VolumeError(
            "Only root can use zvols. Run the service as root, as `deploy/install --server` does."
        )
    if not zfs.call("lzc_exists", dataset):
        raise VolumeError(
            f"The ZFS dataset {dataset} does not exist. Import its pool, or run: zfs create {dataset}"
        )


def _require_flushes_under_blk_mq() -> None:
    """Before these releases, such a zvol takes a flush for a read, and answers it at once."""
    version = (SYSFS / "module/zfs/version").read_text().strip()
    number = tuple(map(int, re.findall(r"\d+", version)[:3]))
    if not ((2, 2, 9) <= number < (2, 2, 99) or (2, 3, 5) <= number < (2, 3, 99) or number >= (2, 4)):
        raise VolumeError(
            f"With zvol_use_blk_mq=1, OpenZFS {version} ignores flushes, so a power cut would lose writes. "
            "Take that option out of /etc/modprobe.d and reboot, or upgrade to 2.2.9, 2.3.5, 2.4 or later."
        )


class ZfsVolumes:
    kind: Literal["qcow2", "zfs"] = "zfs"

    def __init__(self, parent: str, name: str) -> None:
        """Blocks."""
        check(parent)
        self._root = f"{parent}/{name}"
        self._garbage: set[str] = set()
        self._unwanted_snapshots: set[str] = set()
        # Also at first, for an image that was about to go when the last service ended.
        self._was_busy = True
        self._wanted_image: str | None = None
        self._importing = asyncio.Lock()
        self._collecting = asyncio.Lock()
        if not zfs.call("lzc_exists", self._root):
            inherited = zfs.command("get", "-Ho", "value", "compression", parent)[0][0]
            # volmode=dev: the host must not look for partitions on a guest's disk.
            settings = ["canmount=off", "volmode=dev", "snapdev=hidden", "sync=standard"]
            settings += ["compression=lz4"] if inherited == "off" else []
            zfs.command("create", *(f"-o{setting}" for setting in settings), self._root)
        self._garbage = {zvol for zvol in self._list() if _owner(zvol) == READERS}
        marked = zfs.command("get", "-rHo", "name", "-s", "local", "-t", "volume", GARBAGE_MARK, self._root)
        self._garbage |= {self._short(zvol) for (zvol,) in marked}

    async def from_image(self, volume: str, image: Path) -> str:
        zvol = f"{IMAGES}-{image.name.rpartition('-')[2]}"

        def ensure_imported() -> None:
            if not zfs.call("lzc_exists", self._full(f"{zvol}@base")):
                with contextlib.suppress(FileNotFoundError):
                    zfs.call("lzc_destroy", self._full(zvol))  # From an import that was cut short.
                self._import(zvol, image)

        async with self._importing:
            async with self._collecting:
                self._wanted_image = zvol
            try:
                await to_the_end(ensure_imported)
                return await self.branch(volume, f"{zvol}@base")
            except OSError as error:
                raise await asyncio.to_thread(self._explain, error) from None
            finally:
                self._wanted_image = None

    async def fork(self, volume: str, source_volume: str, snapshot: str) -> str:
        return await self.branch(volume, snapshot)

    async def branch(self, volume: str, snapshot: str) -> str:
        zvol = _new_zvol(volume)
        await to_the_end(zfs.call, "lzc_clone", self._full(zvol), self._full(snapshot))
        return zvol

    async def blank(self, volume: str, size: int) -> str:
        await to_the_end(self._create, zvol := _new_zvol(volume), size)
        return zvol

    @contextlib.asynccontextmanager
    async def edit(self, volume: str, head: str, size: int) -> AsyncIterator[Editor]:
        await self.make_room(volume, head, size)
        try:
            async with self._opened(head, os.O_RDWR) as fd:
                yield (editor := ZvolEditor(fd))
                await to_the_end(editor.flush)  # Buffered writes would miss a snapshot.
        except OSError as error:
            raise await asyncio.to_thread(self._explain, error) from None

    async def device(self, volume: str, head: str) -> Device:
        path = await asyncio.to_thread(zfs.find_device, self._full(head))
        if (SYSFS / "block" / path.name / "mq").exists():  # It keeps the setting that it appeared with.
            _require_flushes_under_blk_mq()
        return Device(path, "raw")

    async def make_room(self, volume: str, head: str, size: int) -> None:
        async with self._opened(head, os.O_RDONLY) as fd:
            if os.lseek(fd, 0, os.SEEK_END) < size:
                await asyncio.to_thread(zfs.command, "set", f"volsize={size}", self._full(head))

    async def next_head(self, volume: str, head: str) -> str:
        return head

    async def seal(self, volume: str, head: str) -> str:
        snapshot = _new_snapshot(head)
        await to_the_end(zfs.call, "lzc_snapshot", [self._full(snapshot)])
        return snapshot

    async def written(self, volume: str, snapshot: str) -> int:
        return (await asyncio.to_thread(zfs.numbers, self._full(snapshot), "written"))[0]

    async def compact(self, volume: str, head: str, keep: Collection[str]) -> None:
        """Snapshots slow no reads, and any one can be destroyed alone."""

    @contextlib.asynccontextmanager
    async def read(self, volume: str, snapshot: str, since: str | None) -> AsyncIterator[ZvolReader]:
        async with self.peek(volume, snapshot) as reader:
            try:
                await asyncio.to_thread(
                    reader.find_changes, self._full(snapshot), since and self._full(since)
                )
            finally:
                reader.is_abandoned = True  # A send that went on would keep its snapshot from going.
            yield reader

    @contextlib.asynccontextmanager
    async def peek(self, volume: str, snapshot: str) -> AsyncIterator[ZvolReader]:
        clone = _new_zvol(READERS)
        try:
            await to_the_end(zfs.call, "lzc_clone", self._full(clone), self._full(snapshot))
            async with self._opened(clone, os.O_RDONLY) as fd:
                yield ZvolReader(fd)
        finally:
            self._garbage.add(clone)

    async def tidy(self, volume: str, keep: Collection[str]) -> None:
        def destroy_unwanted() -> None:
            for zvol, snapshots in self._list().items():
                if _owner(zvol) != volume or zvol in self._garbage:
                    continue
                if zvol not in keep and not any(snapshot in keep for snapshot in snapshots):
                    self._garbage.add(zvol)
                elif unwanted := [snapshot for snapshot in snapshots if snapshot not in keep]:
                    self._unwanted_snapshots.update(unwanted)
                    self._destroy_unwanted_snapshots()
                    if zvol not in keep:
                        self._cut_back(zvol)

        async with self._collecting:
            await to_the_end(destroy_unwanted)
        await self.collect()

    async def delete(self, volume: str) -> None:
        await self.tidy(volume, ())
        async with self._collecting:  # The catalog is about to forget it, so ZFS must remember.
            if pinned := [self._full(zvol) for zvol in self._garbage if _owner(zvol) == volume]:
                await to_the_end(zfs.command, "set", f"{GARBAGE_MARK}=yes", *pinned)

    async def collect(self) -> None:
        async with self._collecting:
            if self._garbage or self._was_busy:
                await to_the_end(self._collect)

    async def names(self) -> list[str]:
        zvols = await asyncio.to_thread(self._list)
        return sorted({_owner(zvol) for zvol in zvols if zvol not in self._garbage} - {IMAGES, READERS})

    async def used(self, volume: str) -> int:
        rows = await asyncio.to_thread(
            zfs.command, "list", "-Hpo", "name,used,origin", "-t", "volume", "-r", self._root
        )
        sizes = {self._short(name): int(used) for name, used, _ in rows}
        origins = {self._short(name): self._short(origin).partition("@")[0] for name, _, origin in rows}
        counted = set()
        for zvol in (zvol for zvol in sizes if _owner(zvol) == volume):
            counted.add(zvol)
            while (zvol := origins.get(zvol, "")).startswith(DOWNLOADS):
                counted.add(zvol)
        return sum(sizes.get(zvol, 0) for zvol in counted)

    async def space(self) -> Space:
        free, used = await asyncio.to_thread(zfs.numbers, self._root, "available", "used")
        return Space(free, free + used)

    def _collect(self) -> None:
        """Goes round until nothing more gives way: each clone that goes may free its origin."""
        self._was_busy = False
        self._destroy_unwanted_snapshots()
        listed = self._list()
        while freed := {zvol for zvol in list(self._garbage) if self._destroy(zvol, listed.get(zvol, []))}:
            self._garbage -= freed
            listed = self._list()
        # An image that no box rests on is imported again when one needs it.
        for zvol in listed.keys() - {self._wanted_image}:
            if _owner(zvol) == IMAGES:
                self._destroy(zvol, listed[zvol], defer=False)

    def _destroy(self, zvol: str, snapshots: list[str], *, defer: bool = True) -> bool:
        with self._unless_in_use():
            if snapshots:
                self._destroy_snapshots(snapshots, defer=defer)
            with contextlib.suppress(FileNotFoundError):
                zfs.call("lzc_destroy", self._full(zvol))
            return True
        if snapshots and defer:
            self._cut_back(zvol)
        return False

    def _destroy_unwanted_snapshots(self) -> None:
        """One that an upload is still sending cannot go, even deferred."""
        if self._unwanted_snapshots:
            with self._unless_in_use():
                self._destroy_snapshots(list(self._unwanted_snapshots))
                self._unwanted_snapshots.clear()

    @contextlib.contextmanager
    def _unless_in_use(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.EBUSY, errno.EEXIST):
                raise
            self._was_busy |= error.errno == errno.EBUSY

    def _destroy_snapshots(self, snapshots: list[str], *, defer: bool = True) -> None:
        """A deferred one goes by itself, with its last clone."""
        zfs.call("lzc_destroy_snaps", [self._full(snapshot) for snapshot in snapshots], defer)

    def _cut_back(self, zvol: str) -> None:
        """Frees what a zvol that is no longer a head holds beyond its last snapshot."""
        with contextlib.suppress(OSError, VolumeError):  # It is tried again with the next tidying.
            if zfs.numbers(self._full(zvol), "written")[0]:
                zfs.call("lzc_rollback", self._full(zvol))

    def _explain(self, error: BaseException) -> BaseException:
        """A zvol that has no room answers a write with a plain I/O error."""
        if (
            isinstance(error, OSError)
            and error.errno == errno.EIO
            and zfs.numbers(self._root, "available")[0] < FULL
        ):
            return OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), self._root)
        return error

    def _import(self, zvol: str, image: Path) -> None:
        with FileReader(image) as source:
            self._create(zvol, source.size)
            with zfs.opened(self._full(zvol), os.O_WRONLY) as fd:
                writer = FileWriter(fd)
                for start, end in source.ranges():
                    for offset in range(start, end, COPY_SIZE):
                        writer.write(offset, source.read(offset, min(COPY_SIZE, end - offset)))
                os.fsync(fd)
        zfs.call("lzc_snapshot", [self._full(f"{zvol}@base")])

    def _create(self, zvol: str, size: int) -> None:
        """With no reservation, which makes it sparse."""
        zfs.call(
            "lzc_create",
            self._full(zvol),
            ds_type="zvol",
            props={b"volsize": size, b"volblocksize": BLOCK_SIZE},
        )

    def _opened(self, zvol: str, flags: int) -> contextlib.AbstractAsyncContextManager[int]:
        """Closing blocks too: the last close of a device writes out its buffers."""
        return opened_in_thread(zfs.opened, self._full(zvol), flags)

    def _list(self) -> dict[str, list[str]]:
        """Each zvol, with the snapshots that Box made of it."""
        zvols: dict[str, list[str]] = {}
        for (name,) in zfs.command("list", "-Ho", "name", "-t", "volume,snapshot", "-r", self._root):
            zvol, _, snapshot = self._short(name).partition("@")
            if name.startswith(f"{self._root}/"):
                zvols.setdefault(zvol, []).extend(
                    [f"{zvol}@{snapshot}"] * snapshot.startswith(("box-", "base"))
                )
        return zvols

    def _full(self, name: str) -> str:
        return f"{self._root}/{name}"

    def _short(self, name: str) -> str:
        return name.removeprefix(f"{self._root}/")


def _new_zvol(volume: str) -> str:
    return f"{volume}-{secrets.token_hex(4)}"


def _new_snapshot(zvol: str) -> str:
    return f"{zvol}@box-{secrets.token_hex(6)}"


def _owner(zvol: str) -> str:
    return zvol.rpartition("-")[0]
