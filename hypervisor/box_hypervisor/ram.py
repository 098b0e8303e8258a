"""Saved RAM: making the template that every start resumes, sharing it, and knowing a file again.

Saved VMs share a RAM file by hard links. Only one that has the file to itself ever writes to it.
"""

import asyncio
import contextlib
import errno
import fcntl
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from box_hypervisor.driver import Disk, Driver, MachineFolder, Shape
from box_hypervisor.errors import HypervisorError
from box_hypervisor.guest import Guest
from box_hypervisor.mappings import Run

BOOT_DEADLINE = 600
KERNEL_ADDRESS = 16 << 20
BLOCK = 64 * 1024
MAX_OVERLAY_HEADER = 4 * BLOCK
FICLONE = 0x40049409


async def save_template(driver: Driver, folder: MachineFolder, shape: Shape, target: Path) -> None:
    """Boots in `folder` as far as the agent, before any box's disk is mounted, and saves that in `target`."""
    placeholder = folder.path / "placeholder"
    with placeholder.open("wb") as file:
        file.truncate(1 << 20)
    vm = await driver.boot(folder, shape, Disk(placeholder, "raw"))
    guest = Guest()
    try:
        await vm.run()
        await guest.connect(vm, BOOT_DEADLINE)
        await guest.pause()
        await vm.save()
    except HypervisorError as error:
        console = folder.last_words()
        raise HypervisorError(f"The kernel did not boot. {error} Its console ends:\n{console}") from None
    finally:
        guest.disconnect()
        await vm.kill()
    template = MachineFolder(target)
    template.devices.write_bytes(folder.devices.read_bytes())
    await asyncio.to_thread(copy_sparse, folder.ram, template.ram, drop_zeros=True)


def share(source: MachineFolder, target: MachineFolder) -> None:
    """Gives `target` the VM that is saved in `source`. Blocks, but copies no RAM."""
    discard(target)
    target.devices.write_bytes(source.devices.read_bytes())
    link_or_copy(source.ram, target.ram)
    if source.overlay.exists():
        link_or_copy(source.overlay, target.overlay)


def discard(folder: MachineFolder) -> None:
    """For a folder with no VM. Blocks."""
    for path in (*folder.path.glob(f"{folder.ram.name}*"), folder.devices):
        path.unlink(missing_ok=True)


def release(folder: MachineFolder) -> None:
    """Removes the files of a VM that has ended, and leaves what it saved. Blocks."""
    for path in (folder.mapped_ram, folder.blank_ram, folder.partial_ram):
        path.unlink(missing_ok=True)


def is_shared(folder: MachineFolder) -> bool:
    """Whether any other folder has a link to the RAM file that this one's VM maps, or will map."""
    own = [status for path in (folder.mapped_ram, folder.ram) if (status := _status(path))]
    return bool(own) and own[0].st_nlink > sum(os.path.samestat(own[0], each) for each in own)


def link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError as error:
        if error.errno not in (errno.EXDEV, errno.EMLINK, errno.EPERM):
            raise
        copy_sparse(source, target)


def copy_sparse(source: Path, target: Path, *, drop_zeros: bool = False) -> None:
    with source.open("rb", buffering=0) as reader, target.open("wb", buffering=0) as writer:
        old, new = reader.fileno(), writer.fileno()
        if not drop_zeros:
            with contextlib.suppress(OSError):  # Some file systems can share the blocks instead.
                fcntl.ioctl(new, FICLONE, old)
                return
        writer.truncate(os.fstat(old).st_size)
        for start, length in data_runs(old):
            writer.seek(start)
            end = start + length
            while start < end:
                if drop_zeros:
                    block = os.pread(old, min(BLOCK, end - start), start)
                    start += len(block) if block == bytes(len(block)) else os.pwrite(new, block, start)
                else:
                    start += os.sendfile(new, old, start, end - start)


def size(folder: MachineFolder) -> int:
    """Of the saved RAM, shared or not. Pages that the guest has never touched, or has freed, are holes."""
    return sum(status.st_blocks * 512 for path in (folder.ram, folder.overlay) if (status := _status(path)))


def share_of_disk(folder: MachineFolder) -> int:
    """A shared file is divided among those who have links to it."""
    files = filter(None, map(_status, (folder.ram, folder.overlay)))
    return sum(status.st_blocks * 512 // max(status.st_nlink, 1) for status in files)


def identity(folder: MachineFolder) -> str | None:
    """Changes if the saved files are lost or replaced. QEMU would resume a missing RAM file as zeros."""
    try:
        with folder.ram.open("rb") as ram:
            status = os.fstat(ram.fileno())
            sample = os.pread(ram.fileno(), BLOCK, KERNEL_ADDRESS)
        if folder.overlay.exists():
            with folder.overlay.open("rb") as overlay:
                sample += overlay.read(MAX_OVERLAY_HEADER) + b"%d" % os.fstat(overlay.fileno()).st_size
        digest = hashlib.sha256(sample + folder.devices.read_bytes()).hexdigest()[:32]
    except FileNotFoundError:
        return None
    return f"{status.st_ino}:{status.st_size}:{digest}"


def data_runs(fd: int) -> Iterator[Run]:
    end = 0
    while True:
        try:
            start = os.lseek(fd, end, os.SEEK_DATA)
        except OSError as error:
            if error.errno == errno.ENXIO:
                return
            raise
        end = os.lseek(fd, start, os.SEEK_HOLE)
        yield Run(start, end - start)


def _status(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except FileNotFoundError:
        return None
