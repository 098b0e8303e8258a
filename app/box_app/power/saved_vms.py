"""Whether a VM that was saved can be resumed: on this host's hardware, and with the RAM that it left."""

import asyncio

from box_app.boxes import changes, states
from box_app.boxes.box import Box
from box_app.catalog.records import BoxRecord, Machine
from box_hypervisor import ram
from box_hypervisor.driver import Driver, Shape

MISFIT = "they were saved with another QEMU, CPU or virtual hardware"


class SavedVms:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver

    def fits(self, machine: Machine) -> bool:
        return self._fit(machine) is not None

    def why_not_resumable(self, box: Box) -> str | None:
        if box.record.machine is None or not self.fits(box.record.machine):
            return MISFIT
        if box.record.ram is None or box.record.ram != ram.identity(box.folder):
            return "its saved memory was missing or had been replaced"
        return None

    def next_machine(self, record: BoxRecord) -> tuple[Shape, Machine]:
        """What the box runs as next. If it is asleep, that is its saved VM, which must fit."""
        saved = record.machine if record.state == "asleep" else None
        shape = self._fit(saved) if saved else Shape(record.memory, record.cpus)
        assert shape
        # From here on the guest may use whatever this host adds.
        fingerprint = self._driver.fingerprint(shape)
        return shape, Machine(shape.memory, shape.cpus, (saved or record).disk, fingerprint)

    async def record(self, box: Box, machine: Machine) -> None:
        """For a stopped box whose folder has been given a saved VM, unless it does not fit this host."""
        if self.fits(machine):
            identity = await asyncio.to_thread(ram.identity, box.folder)
            await box.apply(states.GiveMemory(machine, identity, box.clock.now()))
        else:
            notice = box.dated(f"it got its disk without its processes, because {MISFIT}.")
            await box.apply(changes.SetNotice(notice))

    def _fit(self, machine: Machine) -> Shape | None:
        return self._driver.fit(Shape(machine.memory, machine.cpus), machine.fingerprint)
