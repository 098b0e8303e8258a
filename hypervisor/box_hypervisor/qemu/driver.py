"""Creates QEMU processes."""

import hashlib
import os
from pathlib import Path

from box_hypervisor.cgroups import Cgroups
from box_hypervisor.console import Console
from box_hypervisor.driver import Disk, MachineFolder, Shape
from box_hypervisor.errors import HypervisorError
from box_hypervisor.launcher import Launcher
from box_hypervisor.process import Process
from box_hypervisor.qemu import command_line, host
from box_hypervisor.qemu.vm import QemuVm


class Qemu:
    def __init__(self, cgroup: Path | None = None) -> None:
        self._host = host.probe()
        self._installed_at = os.stat(self._host.program).st_ctime_ns
        self.accelerator = self._host.accelerator
        self.launcher = Launcher(Cgroups(cgroup) if cgroup else None)

    @property
    def host(self) -> host.Host:
        """Probed again when QEMU is upgraded or removed under the running service."""
        program = self._host.program
        if not os.path.exists(program) or os.stat(program).st_ctime_ns != self._installed_at:
            self._host = host.probe()
            self._installed_at = os.stat(self._host.program).st_ctime_ns
        return self._host

    def fingerprint(self, shape: Shape) -> str:
        found = self.host
        parts = [found.version, found.firmware_digest, found.cpu, *command_line.hardware(found, shape)]
        return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:32]

    async def boot(self, folder: MachineFolder, shape: Shape, disk: Disk) -> QemuVm:
        folder.ram.touch()  # QEMU can create nothing.
        return await self._launch(folder, shape, disk, incoming=False)

    async def load(self, folder: MachineFolder, shape: Shape, disk: Disk) -> QemuVm:
        return await self._launch(folder, shape, disk, incoming=True)

    async def adopt(self, folder: MachineFolder) -> QemuVm | None:
        process = Process.recorded_in(folder.process)
        if process is None:
            return None
        listeners = await self.launcher.listen_beside(process.pid)
        vm = QemuVm(folder, process, listeners, Console(folder, is_new=False), self.launcher)
        try:
            await vm.connect_monitor()
            await vm.abandon_save()
        except BaseException:
            await vm.release()
            raise
        return vm

    async def close(self) -> None:
        await self.launcher.close()

    async def _launch(self, folder: MachineFolder, shape: Shape, disk: Disk, *, incoming: bool) -> QemuVm:
        found = self.host
        argv = command_line.build(found, folder, shape, disk, incoming=incoming)
        view = command_line.view(found, folder, disk)
        console = Console(folder, is_new=True)
        try:
            process, listeners = await self.launcher.launch(folder, shape, view, argv, command_line.SOCKETS)
        except BaseException:
            console.close()
            raise
        vm = None
        try:
            vm = QemuVm(folder, process, listeners, console, self.launcher, disk)
            await vm.connect_monitor()
            if incoming:
                await vm.load()
        except BaseException as error:
            await (vm or process).kill()
            listeners.close()
            console.close()
            if isinstance(error, HypervisorError) and (said := folder.last_words()):
                raise HypervisorError(f"QEMU could not start the VM: {said[-1000:]}") from None
            raise
        return vm
