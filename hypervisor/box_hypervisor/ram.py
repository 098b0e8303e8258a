"""Saved RAM: making the template that every start resumes, copying it, and knowing a file again."""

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

BOOT_DEADLINE = 600
KERNEL_ADDRESS = 16 << 20
BLOCK = 64 * 1024
FICLONE = 0x40049409


async def save_template(driver: Driver, folder: MachineFolder, shape: Shape) -> None:
    """Boots as far as the agent, before any box's disk is mounted, and saves that."""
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


async def copy_saved(source: MachineFolder, target: MachineFolder, *, drop_zeros: bool = False) -> None:
    def copy() -> None:
        target.devices.write_bytes(source.devices.read_bytes())
        copy_sparse(source.ram, target.ram, drop_zeros=drop_zeros)

    await asyncio.to_thread(copy)


def copy_sparse(source: Path, target: Path, *, drop_zeros: bool = False) -> None:
    with source.open("rb", buffering=0) as reader, target.open("wb", buffering=0) as writer:
        old, new = reader.fileno(), writer.fileno()
        if not drop_zeros:
            with contextlib.suppress(OSError):  # Some file systems can share the blocks instead.
                fcntl.ioctl(new, FICLONE, old)
                return
        writer.truncate(os.fstat(old).st_size)
        for start, end in _data_ranges(old):
            writer.seek(start)
            while start < end:
                if drop_zeros:
                    block = os.pread(old, min(BLOCK, end - start), start)
                    start += len(block) if block == bytes(len(block)) else os.pwrite(new, block, start)
                else:
                    start += os.sendfile(new, old, start, end - start)


def size(folder: MachineFolder) -> int:
    """Pages that the guest has never touched, or has freed, are holes in its RAM file."""
    try:
        return folder.ram.stat().st_blocks * 512
    except FileNotFoundError:
        return 0


def identity(folder: MachineFolder) -> str | None:
    """Changes if the saved files are lost or replaced. QEMU would resume a missing RAM file as zeros."""
    try:
        with folder.ram.open("rb") as ram:
            status = os.fstat(ram.fileno())
            sample = os.pread(ram.fileno(), BLOCK, KERNEL_ADDRESS)
        digest = hashlib.sha256(sample + folder.devices.read_bytes()).hexdigest()[:32]
    except FileNotFoundError:
        return None
    return f"{status.st_ino}:{status.st_size}:{digest}"


def _data_ranges(fd: int) -> Iterator[tuple[int, int]]:
    end = 0
    while True:
        try:
            start = os.lseek(fd, end, os.SEEK_DATA)
        except OSError as error:
            if error.errno == errno.ENXIO:
                return
            raise
        end = os.lseek(fd, start, os.SEEK_HOLE)
        yield start, end
