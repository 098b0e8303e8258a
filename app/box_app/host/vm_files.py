"""Fills a box's machine folder: boot files by content hash, and the template to resume."""

import asyncio
import contextlib
import hashlib
import os
import secrets
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec
import structlog

from box_app.base.progress import Progress
from box_app.config.home import Home
from box_app.host.mirrors import HostMirrors
from box_client.units import format_size
from box_hypervisor import process, ram
from box_hypervisor.driver import Driver, MachineFolder, Shape
from box_images import cache
from box_images.builder import Artifact, Builder, built, built_boot_files, built_images, digest_of
from box_images.errors import BuildError
from box_storage import durable

BOOT_DIGESTS = "boot.json"
MAX_NEARBY_FILES = 9

# Takes the cache's folder, a function that gives apt's sources, and one that reports each step.
NewBuilder = Callable[[Path, Callable[[], Sequence[str]], Callable[[str], None]], Builder]

log = structlog.get_logger()


class VmFiles:
    def __init__(
        self,
        home: Home,
        cache_folder: Path,
        driver: Driver,
        new_builder: NewBuilder,
        mirrors: HostMirrors,
        progress: Progress,
    ) -> None:
        self._home = home
        self._cache = cache_folder
        self._driver = driver
        self._new_builder = new_builder
        self._mirrors = mirrors
        self._progress = progress
        # Callers queue here, where they can be cancelled, and not in threads. Each build has its own queue.
        self._building: defaultdict[object, asyncio.Lock] = defaultdict(asyncio.Lock)

    def folder(self, name: str) -> MachineFolder:
        return MachineFolder(self._home.machines / name)

    def names(self) -> set[str]:
        return set(os.listdir(self._home.machines))

    def images(self) -> list[Path]:
        """Those on this host, built or in use. Blocks."""
        own = self._home.images.glob("image-*")
        return _distinct([*self._home.objects.glob("image-*"), *built_images(self._cache), *own])

    def is_built_in(self, image: Path) -> bool:
        return image.parent != self._home.images

    def boot_files(self) -> list[Path]:
        return _distinct([*self._home.objects.glob("boot-*"), *built_boot_files(self._cache)])

    def templates(self) -> list[Path]:
        """Their RAM files."""
        return _distinct(list(self._home.objects.glob("template-*")))

    def kept(self, path: Path) -> Path:
        """An image or a boot file, as a file in BOX_HOME that is named for its content. Blocks."""
        if path.is_relative_to(self._cache) and path.parent not in (self._home.objects, self._home.images):
            return self._keep("image" if path.name == "disk" else "boot", built(path))
        return path

    def keep_boot_file(self, path: Path) -> None:
        """For one that was downloaded, so that the next box to need it can share it. Blocks."""
        self._keep("boot", Artifact(path, digest_of(path)))

    async def image(self, name: str, disk_size: int) -> Path:
        async with self._building[name]:
            with self._progress.reporting() as report:
                builder = self._builder(report)
                return await asyncio.to_thread(lambda: self._keep("image", builder.image(name, disk_size)))

    async def prepare(self, folder: MachineFolder, shape: Shape) -> None:
        """Leaves in `folder` a saved VM that has booted, and has mounted no disk yet."""
        # Not in the thread, which may outlive the box: it then finds nowhere to link to.
        folder.path.mkdir(exist_ok=True)
        with self._progress.reporting() as report:
            async with self._building[BOOT_DIGESTS]:
                digests = await asyncio.to_thread(self._link_boot_files, folder, self._builder(report))
            async with self._building[shape.memory, shape.cpus]:
                template = await self._template(folder, digests, shape, report)
                await asyncio.to_thread(self._link_template, template, folder)

    async def drop_ram(self, folder: MachineFolder) -> None:
        await asyncio.to_thread(ram.discard, folder)

    async def end_stray_vm(self, folder: MachineFolder) -> None:
        await process.kill_recorded(folder.process)
        await asyncio.to_thread(ram.release, folder)

    async def remove(self, folder: MachineFolder) -> None:
        await process.kill_recorded(folder.process)
        await asyncio.to_thread(durable.remove_folder, folder.path)

    async def sweep(self, box_ids: set[str]) -> None:
        """For start-up. Removes machines that belong to no box, and objects that nothing links to."""
        for folder in map(self.folder, self.names() - box_ids):
            if folder.path.is_dir():
                await self.remove(folder)
        for path in self._home.objects.iterdir():
            if path.stat().st_nlink == 1:
                path.unlink()

    def _builder(self, report: Callable[[str], None]) -> Builder:
        def announce(step: str) -> None:
            log.info("building", step=step)
            report(step)

        return self._new_builder(self._cache, lambda: self._mirrors.result().apt_sources(), announce)

    def _keep(self, kind: str, artifact: Artifact) -> Path:
        """Brings it into BOX_HOME, so that deleting the cache harms no box."""
        kept = self._home.objects / f"{kind}-{artifact.digest}"
        if not kept.exists():
            partial = durable.aside(kept)
            try:
                ram.link_or_copy(artifact.path, partial)
                durable.publish(partial, kept)
            finally:
                partial.unlink(missing_ok=True)
        return kept

    def _link_boot_files(self, folder: MachineFolder, builder: Builder) -> list[str]:
        record = folder.path / BOOT_DIGESTS
        present = msgspec.json.decode(record.read_bytes(), type=list[str]) if record.exists() else None
        try:
            files = builder.boot_files()
        except BuildError as error:
            if present is None:
                raise
            log.warning("starting with the box's own kernel and tools", cause=str(error))
            return present
        wanted = {folder.kernel: files.kernel, folder.initramfs: files.initramfs, folder.tools: files.tools}
        digests = [artifact.digest for artifact in wanted.values()]
        if digests != present:
            record.unlink(missing_ok=True)
            for path, artifact in wanted.items():
                path.unlink(missing_ok=True)
                os.link(self._keep("boot", artifact), path)
            durable.write(record, msgspec.json.encode(digests))
        return digests

    def _link_template(self, template: MachineFolder, folder: MachineFolder) -> None:
        """Every box maps the same file, and so shares the pages that it has not changed."""
        state = template.devices.read_bytes()  # No two boots leave the same.
        kept = self._keep("template", Artifact(template.ram, hashlib.sha256(state).hexdigest()[:32]))
        ram.discard(folder)
        folder.devices.write_bytes(state)
        ram.link_or_copy(kept, folder.ram)

    async def _template(
        self, boot_files: MachineFolder, digests: list[str], shape: Shape, report: Callable[[str], None]
    ) -> MachineFolder:
        loop = asyncio.get_running_loop()

        def build(target: Path) -> None:
            report(f"Booting the template for {format_size(shape.memory)} and {shape.cpus} cpus (once)")
            booting = self._boot_template(boot_files, shape, target)
            asyncio.run_coroutine_threadsafe(booting, loop).result()

        inputs = f"{self._driver.fingerprint(shape)} {digests}"
        return MachineFolder(await asyncio.to_thread(cache.entry, self._cache, "template", inputs, build))

    async def _boot_template(self, boot_files: MachineFolder, shape: Shape, target: Path) -> None:
        # In BOX_HOME, so that the next service finds and ends the VM if this one is killed.
        folder = self.folder(f"template-{secrets.token_hex(4)}")
        folder.path.mkdir()
        try:
            folder.link_boot_files(boot_files)
            await ram.save_template(self._driver, folder, shape, target)
        finally:
            await self.remove(folder)


def _distinct(paths: list[Path]) -> list[Path]:
    by_inode: dict[int, Path] = {}
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            if not path.name.endswith(durable.PARTIAL_SUFFIX):
                by_inode.setdefault(path.stat().st_ino, path)
    return list(by_inode.values())[:MAX_NEARBY_FILES]
