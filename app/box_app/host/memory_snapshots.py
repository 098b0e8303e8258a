"""Saved VMs that belong to checkpoints: their RAM and devices, and the boot files that they run on."""

import asyncio
import contextlib
import os
import secrets
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator
from pathlib import Path

from box_app.host.vm_files import BOOT_DIGESTS
from box_hypervisor import overlay, ram
from box_hypervisor.driver import MachineFolder
from box_storage import durable
from box_storage.archive.documents import VmFile
from box_storage.threads import to_the_end
from box_storage.volumes.extents import Extents, FileReader


class MemorySnapshots:
    def __init__(self, root: Path) -> None:
        self._root = root

    def folder(self, box_id: str, name: str) -> MachineFolder:
        return MachineFolder(self._root / box_id / name)

    def new_folder(self, box_id: str) -> MachineFolder:
        """It is removed by the next `tidy`, unless a checkpoint names it by then."""
        durable.make_folder(self._root / box_id)
        return self.folder(box_id, secrets.token_hex(8))

    async def share(self, source: MachineFolder, target: MachineFolder) -> None:
        def link() -> None:
            durable.make_folder(target.path)
            (target.path / BOOT_DIGESTS).unlink(missing_ok=True)
            target.link_boot_files(source)
            ram.share(source, target)
            for path in filter(Path.exists, (target.ram, target.overlay, target.devices, target.path)):
                durable.sync(path)

        await to_the_end(link)

    def reader(self, box_id: str, name: str, file: VmFile, since: str | None = None) -> FileReader:
        """Its ranges are those that may differ from the snapshot `since`, if one is given. Blocks."""
        reader = _Reader(self.folder(box_id, name), file)
        if since:
            try:
                with _Reader(self.folder(box_id, since), file) as earlier:
                    reader.compare_with(earlier)
            except BaseException:
                reader.close()
                raise
        return reader

    def share_ram(self, box_id: str, name: str, other: str) -> bool:
        """Whether the two differ only by their overlays. Blocks."""
        try:
            return self.folder(box_id, name).ram.samefile(self.folder(box_id, other).ram)
        except FileNotFoundError:
            return False

    async def tidy(self, box_id: str, keep: Collection[str]) -> None:
        folder = self._root / box_id
        for path in [path for path in folder.glob("*") if path.name not in keep] if keep else [folder]:
            await asyncio.to_thread(durable.remove_folder, path)

    def used(self, box_id: str) -> int:
        return sum(ram.share_of_disk(MachineFolder(path)) for path in (self._root / box_id).glob("*"))


class _Reader(FileReader):
    """One file of a saved VM. The RAM has its overlay laid over it."""

    def __init__(self, folder: MachineFolder, file: VmFile) -> None:
        with contextlib.ExitStack() as opened:
            has_overlay = file == "ram" and folder.overlay.exists()
            self._overlay = opened.enter_context(folder.overlay.open("rb")) if has_overlay else None
            self._patches = overlay.patches(self._overlay) if self._overlay else []
            super().__init__(folder.path / file)
            opened.pop_all()
        for patch in self._patches:
            self._data.add(patch.offset, patch.offset + patch.length)
        self._ranges = self._data

    def compare_with(self, earlier: "_Reader") -> None:
        self._ranges = Extents()
        if not os.path.sameopenfile(self._fd, earlier._fd):
            return self._ranges.add(0, self.size)  # Holes too, since the earlier one may have data there.
        # Nobody writes a shared file. A page that only the earlier overlay has is back to what the file has.
        for patch in sorted(self._patches + earlier._patches):
            self._ranges.add(patch.offset, patch.offset + patch.length)

    def ranges(self) -> Iterator[tuple[int, int]]:
        return iter(self._ranges)

    def read(self, offset: int, length: int) -> bytes:
        unpatched, end = super().read(offset, length), offset + length
        first = bisect_right(self._patches, offset, key=lambda patch: patch.offset + patch.length)
        patches = self._patches[first : bisect_left(self._patches, end, key=lambda patch: patch.offset)]
        if not patches:
            return unpatched
        data = bytearray(unpatched)
        for patch in patches:
            assert self._overlay
            start, stop = max(patch.offset, offset), min(patch.offset + patch.length, end)
            position = patch.position + start - patch.offset
            memoryview(data)[start - offset : stop - offset] = os.pread(
                self._overlay.fileno(), stop - start, position
            )
        return bytes(data)

    def close(self) -> None:
        super().close()
        if self._overlay:
            self._overlay.close()
