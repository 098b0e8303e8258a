"""Saved VMs that belong to checkpoints: their RAM and devices, and the boot files that they run on."""

import asyncio
import secrets
from collections.abc import Collection
from pathlib import Path

from box_app.host.vm_files import BOOT_DIGESTS
from box_hypervisor import ram
from box_hypervisor.driver import MachineFolder
from box_storage import durable
from box_storage.threads import to_the_end


class MemorySnapshots:
    def __init__(self, root: Path) -> None:
        self._root = root

    def folder(self, box_id: str, name: str) -> MachineFolder:
        return MachineFolder(self._root / box_id / name)

    def new_folder(self, box_id: str) -> MachineFolder:
        """It is removed by the next `tidy`, unless a checkpoint names it by then."""
        durable.make_folder(self._root / box_id)
        return self.folder(box_id, secrets.token_hex(8))

    async def copy(self, source: MachineFolder, target: MachineFolder) -> None:
        """RAM is copied and never linked, since a VM that resumes it writes to it."""

        def link_boot_files() -> None:
            durable.make_folder(target.path)
            (target.path / BOOT_DIGESTS).unlink(missing_ok=True)
            target.link_boot_files(source)

        await to_the_end(link_boot_files)
        try:
            await ram.copy_saved(source, target)
        except OSError:
            # What fitted may be holding the last of the disk.
            await asyncio.to_thread(target.ram.unlink, missing_ok=True)
            raise
        for path in (target.ram, target.devices, target.path):
            await asyncio.to_thread(durable.sync, path)

    async def tidy(self, box_id: str, keep: Collection[str]) -> None:
        folder = self._root / box_id
        for path in [path for path in folder.glob("*") if path.name not in keep] if keep else [folder]:
            await asyncio.to_thread(durable.remove_folder, path)

    def used(self, box_id: str) -> int:
        return sum(ram.size(MachineFolder(path)) for path in (self._root / box_id).glob("*"))
