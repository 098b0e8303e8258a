"""Downloads the saved VM of a checkpoint. Its RAM must be whole before it runs, unlike its disk."""

import asyncio
import contextlib
import math
import os
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from weakref import WeakKeyDictionary

from box_app.base.progress import Progress
from box_app.boxes.box import Box
from box_app.catalog.catalog import Catalog
from box_app.catalog.records import CheckpointRecord
from box_app.host.memory_snapshots import MemorySnapshots
from box_app.host.vm_files import BOOT_DIGESTS, VmFiles
from box_app.replication.archives import Archives, naming
from box_app.replication.downlink import Downlink
from box_app.replication.staged_vms import StagedVms
from box_client.units import format_size
from box_hypervisor import ram
from box_hypervisor.driver import MachineFolder
from box_storage import durable
from box_storage.archive import disks
from box_storage.archive.archive import Archive
from box_storage.archive.documents import Content, VmFile
from box_storage.threads import opened_in_thread, to_the_end
from box_storage.volumes.extents import FileEditor, FileReader, FileWriter

# Seconds, for what was downloaded of a box that is still archived, as for a fork, or that has not come.
FETCHED_KEPT_FOR = 600
BOOT_FILES = ("kernel", "initramfs", "tools")


class Downloads:
    def __init__(
        self,
        catalog: Catalog,
        archives: Archives,
        vm_files: VmFiles,
        memory_snapshots: MemorySnapshots,
        staged: StagedVms,
        downlink: Downlink,
        progress: Progress,
    ) -> None:
        self._catalog = catalog
        self._archives = archives
        self._vm_files = vm_files
        self._memory_snapshots = memory_snapshots
        self._staged = staged
        self._downlink = downlink
        self._progress = progress
        self._fetched_at: WeakKeyDictionary[Box, float] = WeakKeyDictionary()
        # What each boot file is in a bucket. It is named for its content.
        self._contents: dict[tuple[str | None, Path], Content] = {}

    @property
    def holders(self) -> Collection[Box]:
        """The boxes for which something has been fetched lately."""
        return self._fetched_at

    def note_holder(self, box: Box) -> None:
        self._fetched_at[box] = box.clock.monotonic()

    def claim_stale(self, box: Box) -> bool:
        """Whether what was last fetched for the box has gone unused for long. It says so only once."""
        if is_stale := box.clock.monotonic() - self._fetched_at.get(box, math.inf) >= FETCHED_KEPT_FOR:
            del self._fetched_at[box]
        return is_stale

    async def ensure_memory(self, box: Box, checkpoint: CheckpointRecord) -> None:
        """Fetches it if this host lacks it. The box carries on meanwhile."""

        async def fetch() -> None:
            async with box.disk_lock:
                self._fetched_at.pop(box, None)
                present = await self._catalog.checkpoint(box.id, checkpoint.id)
                if present and not present.memory:
                    folder = self._memory_snapshots.new_folder(box.id)
                    await self.fetch_memory(present, folder, box.name)
                    await self._catalog.update_checkpoint(present, memory=folder.path.name)
                self.note_holder(box)

        self.note_holder(box)
        if not checkpoint.memory:
            await box.chore("download", fetch())

    async def fetch_memory(self, checkpoint: CheckpointRecord, folder: MachineFolder, name: str) -> None:
        """Pages that the guest was not using are not stored, and so not fetched. Nor is what was staged."""
        archive, manifest = await self._archives.manifest_of(name, checkpoint)
        assert manifest.vm
        with (
            self._reporting(f"{name}@{checkpoint.id}") as on_progress,
            naming(name, checkpoint),
            self._downlink.urgent(),
        ):
            durable.make_folder(folder.path)
            (folder.path / BOOT_DIGESTS).unlink(missing_ok=True)
            await asyncio.to_thread(ram.discard, folder)  # An overlay would be laid over what is fetched.
            async with self._staged.taking(checkpoint.box_id) as staged:
                if staged:
                    await self._fetch(archive, manifest.vm.files, staged.folder, staged.files, on_progress)
                    for file in manifest.vm.files:
                        (staged.folder.path / file).replace(folder.path / file)
                else:
                    await self._fetch(archive, manifest.vm.files, folder, {}, on_progress)
            await asyncio.to_thread(durable.sync, folder.path)

    async def stage(self, box_id: str, name: str, manifest: str) -> None:
        """Downloads the saved VM of a box that is yet to come, so that `fetch_memory` has little to do.

        A manifest with no saved VM leaves nothing staged.
        """
        archive = await self._archives.current()
        if (vm := (await archive.manifest(box_id, manifest)).vm) is None:
            return await self.drop_staged(box_id)
        async with self._staged.changing(box_id) as staged:
            with self._reporting(name) as on_progress:
                durable.make_folder(staged.folder.path)
                await self._fetch(archive, vm.files, staged.folder, staged.files, on_progress)
            staged.files = vm.files

    async def drop_staged(self, box_id: str) -> None:
        """Waits for a `stage` that is under way."""
        await self._staged.drop(box_id)

    async def drop_stale_staged(self) -> None:
        await self._staged.drop_older_than(FETCHED_KEPT_FOR)

    @contextlib.contextmanager
    def _reporting(self, whose: str) -> Iterator[Callable[[int], None]]:
        total = 0

        def on_progress(size: int) -> None:
            nonlocal total
            total += size
            report(f"Fetching the memory of {whose}: {format_size(total)}")

        with self._progress.reporting() as report:
            yield on_progress

    async def _fetch(
        self,
        archive: Archive,
        files: dict[VmFile, Content],
        folder: MachineFolder,
        present: dict[VmFile, Content],
        on_progress: Callable[[int], None],
    ) -> None:
        """`present` is what the folder holds already."""

        async def fetch(file: VmFile) -> None:
            path, content, earlier = folder.path / file, files[file], present.get(file)
            if content == earlier:
                return
            if file == "ram" and earlier and earlier.size == content.size:
                async with opened_in_thread(FileEditor, path) as editor:
                    await disks.update(archive, earlier, content, editor, on_progress)
                return
            path.unlink(missing_ok=True)  # It may be a link to a shared file.
            if file not in BOOT_FILES:
                await self._download(archive, content, path, self._vm_files.templates, on_progress)
            elif not await to_the_end(self._link, archive, content, path):
                await self._download(archive, content, path, self._vm_files.boot_files, on_progress)
                await to_the_end(self._vm_files.keep_boot_file, path)

        await disks.each(files, fetch)

    def _link(self, archive: Archive, content: Content, path: Path) -> bool:
        """To a boot file that is the same, if this host has one. Blocks."""
        for candidate in self._vm_files.boot_files():
            with contextlib.suppress(OSError):
                if candidate.stat().st_size == content.size:
                    if (archive.id, candidate) not in self._contents:
                        with FileReader(candidate) as reader:
                            self._contents[archive.id, candidate] = disks.content_of(archive, reader)
                    if self._contents[archive.id, candidate] == content:
                        os.link(self._vm_files.kept(candidate), path)
                        return True
        return False

    async def _download(
        self,
        archive: Archive,
        content: Content,
        path: Path,
        alike: Callable[[], list[Path]],
        on_progress: Callable[[int], None],
    ) -> None:
        async with contextlib.AsyncExitStack() as opened:
            nearby = []
            for other in await asyncio.to_thread(alike):
                with contextlib.suppress(OSError):  # Any of these may go at any moment, and none is needed.
                    if other.stat().st_size == content.size:
                        nearby.append(await opened.enter_async_context(opened_in_thread(FileReader, other)))
            with path.open("wb", buffering=0) as file:
                file.truncate(content.size)
                await disks.download(archive, content, FileWriter(file.fileno()), nearby, on_progress)
        await asyncio.to_thread(durable.sync, path)
