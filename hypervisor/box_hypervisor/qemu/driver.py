"""Creates QEMU processes."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from box_hypervisor.cgroups import Cgroups
from box_hypervisor.console import Console
from box_hypervisor.driver import Disk, MachineFolder, Shape
from box_hypervisor.errors import HostOverloaded, HypervisorError, StateRejected
from box_hypervisor.launcher import Launcher
from box_hypervisor.process import Process
from box_hypervisor.qemu import command_line, fingerprints, guest_ram, host
from box_hypervisor.qemu.vm import QemuVm


class Qemu:
    def __init__(
        self, found: host.Host, earlier: Sequence[host.Platform] = (), cgroup: Path | None = None
    ) -> None:
        self._host = found
        self._earlier = earlier
        self._installed_at = os.stat(self._host.program).st_ctime_ns
        self.accelerator = self._host.accelerator
        self._launcher = Launcher(Cgroups(cgroup) if cgroup else None)

    @property
    def host(self) -> host.Host:
        """Probed again when QEMU is upgraded or removed under the running service."""
        program = self._host.program
        if not os.path.exists(program) or os.stat(program).st_ctime_ns != self._installed_at:
            self._host = host.probe(self.accelerator)
            self._installed_at = os.stat(self._host.program).st_ctime_ns
        return self._host

    def fingerprint(self, shape: Shape) -> str:
        return fingerprints.of(self.host, shape)

    def fit(self, shape: Shape, fingerprint: str) -> Shape | None:
        return fingerprints.fit(self.host, shape, fingerprint, self._earlier)

    def warm_up(self) -> None:
        self._launcher.restock(after=0)

    async def boot(self, folder: MachineFolder, shape: Shape, disk: Disk) -> QemuVm:
        folder.ram.touch()  # QEMU can create nothing.
        return await self._launch(folder, shape, disk, incoming=False)

    async def load(self, folder: MachineFolder, shape: Shape, disk: Disk) -> QemuVm:
        return await self._launch(folder, shape, disk, incoming=True)

    async def adopt(self, folder: MachineFolder) -> QemuVm | None:
        process = Process.recorded_in(folder.process)
        if process is None:
            return None
        try:
            return await self._attach(folder, process)
        except HypervisorError:
            if await process.has_ended():
                return None
            process.close()
            raise

    async def close(self) -> None:
        await self._launcher.close()

    async def _attach(self, folder: MachineFolder, process: Process) -> QemuVm:
        async with contextlib.AsyncExitStack() as on_failure:
            listeners = await self._launcher.listen_beside(process.pid)
            on_failure.callback(listeners.close)
            console = Console(folder, is_new=False)
            on_failure.callback(console.close)
            vm = QemuVm(folder, process, listeners, console, self._launcher)
            on_failure.push_async_callback(vm.release)
            await vm.connect_monitor()
            await vm.abandon_save()
            on_failure.pop_all()
        return vm

    async def _launch(self, folder: MachineFolder, shape: Shape, disk: Disk, *, incoming: bool) -> QemuVm:
        found = self.host
        ram_file = guest_ram.prepare(folder)
        argv = command_line.build(found, folder, shape, disk, ram_file, incoming=incoming)
        view = command_line.view(found, folder, disk, ram_file)
        files = [str(folder.mapped_ram)] if incoming else []
        console = Console(folder, is_new=True)
        try:
            process, listeners = await self._launcher.launch(
                folder, shape, view, argv, command_line.SOCKETS, files
            )
        except BaseException:
            console.close()
            raise
        vm = None
        try:
            vm = QemuVm(folder, process, listeners, console, self._launcher, disk)
            await vm.connect_monitor()
            if incoming:
                await vm.load()
        except BaseException as error:
            await (vm or process).kill()
            listeners.close()
            console.close()
            if isinstance(error, HostOverloaded):
                raise
            if isinstance(error, HypervisorError) and (said := folder.last_words()):
                kind = StateRejected if isinstance(error, StateRejected) else HypervisorError
                raise kind(f"QEMU could not start the VM: {said[-1000:]}") from None
            raise
        return vm
