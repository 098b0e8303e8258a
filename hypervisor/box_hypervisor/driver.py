"""What the service needs from a virtual machine monitor."""

import asyncio
import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from box_hypervisor.network.namespace import Listeners

Accelerator = Literal["kvm", "tcg"]
LAST_WORDS = 4000


@dataclass(frozen=True)
class Shape:
    memory: int
    cpus: int
    nested: bool = False  # Whether KVM lets it run VMs of its own: only if it was saved so.


@dataclass(frozen=True)
class Disk:
    path: Path
    format: str
    # Where the blocks that are not on this host are served. Layers name it without its folder.
    socket: Path | None = None


@dataclass(frozen=True)
class MachineFolder:
    """All the files of one VM but its disk."""

    path: Path

    @property
    def kernel(self) -> Path:
        return self.path / "kernel"

    @property
    def initramfs(self) -> Path:
        return self.path / "initramfs"

    @property
    def tools(self) -> Path:
        return self.path / "tools"

    @property
    def ram(self) -> Path:
        return self.path / "ram"

    @property
    def overlay(self) -> Path:
        """The pages that differ from `ram`, if that is shared and they are few."""
        return self.path / "ram.overlay"

    @property
    def mapped_ram(self) -> Path:
        """A running VM's own link to the file that it maps, so that nobody else takes that for unshared."""
        return self.path / "ram.mapped"

    @property
    def blank_ram(self) -> Path:
        """What a VM may write, in place of a RAM file that is shared."""
        return self.path / "ram.blank"

    @property
    def partial_ram(self) -> Path:
        return self.path / "ram.partial"

    @property
    def devices(self) -> Path:
        return self.path / "devices"

    @property
    def process(self) -> Path:
        return self.path / "process.json"

    @property
    def console(self) -> Path:
        return self.path / "console.pipe"

    @property
    def log(self) -> Path:
        return self.path / "vm.log"

    def link_boot_files(self, source: "MachineFolder") -> None:
        for path in (source.kernel, source.initramfs, source.tools):
            (self.path / path.name).unlink(missing_ok=True)
            os.link(path, self.path / path.name)

    def last_words(self) -> str:
        """The end of what QEMU and the guest's console have said."""
        with contextlib.suppress(FileNotFoundError), self.log.open("rb") as log:
            log.seek(max(os.fstat(log.fileno()).st_size - LAST_WORDS, 0))
            return log.read(LAST_WORDS).decode(errors="replace").strip()
        return ""


class Vm(Protocol):
    pid: int
    listeners: Listeners
    exited: asyncio.Future[None]

    async def connect_link(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """A new connection to the guest link's port."""

    async def run(self) -> None:
        """Lets the guest run, if it is not running already."""

    async def halt(self) -> None:
        """Stops the guest until `run`, and flushes its disk."""

    async def writes(self) -> int:
        """A count that has changed whenever the guest has written to its disk."""

    def copied_ahead(self) -> contextlib.AbstractAsyncContextManager[None]:
        """Writes out the RAM while the guest runs, so that a `save` in the block halts it for less time."""

    async def save(self, is_wanted: Callable[[], bool] = lambda: False) -> None:
        """Halts the guest and makes its RAM, devices and disk durable. `run` undoes it, however it ends.

        Raises SaveAbandoned if the guest `is_wanted` while much is left to copy. That is asked from a thread.
        """

    async def is_out_of_disk(self) -> bool:
        """Whether the guest is halted on a write that the host had no room for. `run` retries it."""

    async def move_to(self, folder: MachineFolder, disk: Disk) -> None:
        """Renames its folder. If `disk` is not the one that it has, the guest must have none mounted."""

    async def use_disk(self, disk: Disk) -> None:
        """Sends later writes to `disk`, an empty layer over the present one. Idempotent.

        A raw disk must instead hold the same as the present one, and the guest must be halted.
        """

    async def use_base(self, base: Disk) -> None:
        """Reads what lies under the present layer from `base`, which holds the same data."""

    async def resize_disk(self, size: int) -> None:
        """Also tells the guest the size, changed or not."""

    async def kill(self) -> None:
        """Ends the process and waits for it. Idempotent."""

    async def release(self) -> None:
        """Lets go of the VM and leaves it as it is, so that it can be adopted."""


class Driver(Protocol):
    accelerator: Accelerator

    def fingerprint(self, shape: Shape) -> str:
        """Describes the hardware that a VM gets here, to be kept with what is saved of it."""

    def fit(self, shape: Shape, fingerprint: str) -> Shape | None:
        """The shape to load a saved VM in, unless this host lacks what it needs. `load` may yet reject it."""

    def warm_up(self) -> None:
        """Begins, in the background, whatever makes the first `boot` or `load` quicker."""

    async def boot(self, folder: MachineFolder, shape: Shape, disk: Disk) -> Vm:
        """A new VM, halted before its first instruction."""

    async def load(self, folder: MachineFolder, shape: Shape, disk: Disk) -> Vm:
        """The VM saved in `folder`, halted where it was saved."""

    async def adopt(self, folder: MachineFolder) -> Vm | None:
        """The VM that an earlier service left running there."""

    async def close(self) -> None:
        """Leaves VMs running."""
