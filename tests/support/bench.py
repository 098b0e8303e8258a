"""VMs on a driver alone, with no service around them."""

import asyncio
import contextlib
import secrets

from box_hypervisor import process, ram
from box_hypervisor.driver import Disk, MachineFolder, Shape
from box_hypervisor.guest import Guest
from box_hypervisor.guest_messages import (
    Exec,
    Exit,
    Provision,
    Setup,
)
from box_hypervisor.qemu import host as qemu_host
from box_hypervisor.qemu.driver import Qemu
from box_images import cache, mirrors
from box_images.builder import Builder
from box_storage.volumes.qcow2 import Qcow2Volumes
from tests.fake.driver import Controls, FakeDriver
from tests.fake.host import FAKE_CACHE
from tests.fake.images import FakeBuilder
from tests.support.host import CACHE

GIB = 1 << 30
SHAPE = Shape(512 << 20, 1)
FILES = {"/etc/hostname": "first\n", "/etc/hosts": "127.0.0.1 localhost first\n"}
PROVISION = Provision("first", "a" * 32, 2 * GIB, FILES, "", Setup(digest="one"))


class Bench:
    """A driver, with the files that the service would give it."""

    def __init__(self, kind, folder):
        self.kind, self.folder = kind, folder
        self.cache = CACHE if kind == "qemu" else FAKE_CACHE
        new_builder = Builder if kind == "qemu" else FakeBuilder
        self.builder = new_builder(self.cache, lambda: mirrors.discover().apt_sources(), print)
        self.controls = Controls(folder / "fake")
        self.volumes = Qcow2Volumes(folder / "volumes")
        self.driver = self.new_driver()
        self.machines = []

    def new_driver(self):
        return Qemu(qemu_host.probe("tcg")) if self.kind == "qemu" else FakeDriver(self.controls)

    def new_folder(self):
        folder, files = MachineFolder(self.folder / secrets.token_hex(4)), self.builder.boot_files()
        folder.path.mkdir()
        for name in ("kernel", "initramfs", "tools"):
            self.link(getattr(files, name).path, getattr(folder, name))
        return folder

    def link(self, source, target):
        ram.link_or_copy(source, target)
        return target

    async def template(self):
        """The one that services have in the cache."""
        loop, files = asyncio.get_running_loop(), self.builder.boot_files()

        def build(target):
            booting = ram.save_template(self.driver, self.new_folder(), SHAPE, target)
            asyncio.run_coroutine_threadsafe(booting, loop).result()

        digests = [each.digest for each in (files.kernel, files.initramfs, files.tools)]
        inputs = f"{self.driver.fingerprint(SHAPE)} {digests}"
        return MachineFolder(await asyncio.to_thread(cache.entry, self.cache, "template", inputs, build))

    async def machine(self, source=None, snapshot=None, saved=None, image=None):
        """On a new disk, or on a copy of a snapshot. It is yet to be loaded."""
        folder = self.new_folder()
        name = folder.path.name
        if source:
            head = await self.volumes.fork(name, source.name, snapshot)
        else:
            image = self.link(
                image or self.builder.image("debian", 2 * GIB).path, self.folder / f"image-{name}"
            )
            head = await self.volumes.from_image(name, image)
        ram.share(saved or await self.template(), folder)
        self.machines.append(Machine(self, folder, head))
        return self.machines[-1]


class Machine:
    def __init__(self, bench, folder, head):
        self.bench, self.folder, self.name, self.head = bench, folder, folder.path.name, head
        self.vm, self.guest = None, Guest()

    async def disk(self):
        return Disk(*await self.bench.volumes.device(self.name, self.head))

    async def load(self):
        self.vm = await self.bench.driver.load(self.folder, SHAPE, await self.disk())

    async def wake(self):
        await self.load()
        await self.vm.run()
        return await self.guest.connect(self.vm)

    async def start(self, provision=PROVISION):
        assert (await self.wake()).machine_id is None
        await self.vm.resize_disk(provision.disk_size)
        await self.guest.start(provision)
        return self

    async def start_again(self):
        """From its disk alone."""
        await self.end()
        ram.share(await self.bench.template(), self.folder)
        await self.start()

    async def save(self, *is_wanted):
        await self.guest.freeze()
        await self.guest.pause()
        await self.vm.save(*is_wanted)

    async def snapshot(self):
        await self.guest.freeze()
        sealed, self.head = self.head, await self.bench.volumes.next_head(self.name, self.head)
        await self.vm.use_disk(await self.disk())
        await self.guest.thaw()
        return await self.bench.volumes.seal(self.name, sealed)

    async def end(self):
        self.guest.disconnect()
        self.guest = Guest()
        if self.vm:
            await self.vm.kill()
        await process.kill_recorded(self.folder.process)

    async def run(self, command, **fields):
        channel, _ = await self.guest.exec(Exec(command, **fields))
        with contextlib.closing(channel):
            channel.write_eof()
            return (await read_all(channel)).decode().strip(), (await channel.receive(Exit)).code

    async def sh(self, command, **fields):
        output, code = await self.run(command, **fields)
        assert code == 0, output
        return output


async def read_all(channel):
    data = b""
    while chunk := await channel.read():
        data += chunk.data
    return data
