"""Images from other images and from checkpoints. Packages and scripts run in a VM, never on the host."""

import asyncio
import contextlib
import re
import secrets
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import asdict, replace

from box_app.base.progress import Progress
from box_app.boxes import validation
from box_app.boxes.registry import Registry
from box_app.catalog.records import BoxRecord, ImageDefaults, Resources
from box_app.checkpoints.history import History
from box_app.host.image_library import ImageLibrary, Made
from box_app.identity.callers import Caller
from box_app.operations.checkpointing import Checkpointer
from box_app.operations.restoring import Restorer
from box_app.vms.provisioning import Provisioner
from box_app.vms.scratch import Scratch
from box_app.vms.tools import SHELL
from box_client.errors import BuildFailed, Invalid
from box_client.types import BoxSettings, BuildImage, ImageInfo
from box_hypervisor.driver import Shape
from box_hypervisor.guest import Guest
from box_hypervisor.guest_messages import Exec, Exit
from box_hypervisor.network.address_book import AddressBook
from box_hypervisor.network.relay import Relay
from box_images.debian import SCRIPTS
from box_images.programs import BUILD_DEADLINE
from box_storage.archive.documents import Config
from box_storage.threads import to_the_end
from box_storage.volumes.extents import FileWriter, pieces
from box_storage.volumes.interface import Volumes

# It is also the least that the image's boxes can have.
BUILD_DISK_SIZE = 10 << 30
PACKAGE = re.compile(r"[a-z0-9][A-Za-z0-9+.:~=/-]{1,200}")
# The script comes on standard input, and stays off the disk.
RUN_SCRIPT = """
/.box/bin/busybox cat > /run/setup && /.box/bin/busybox chmod +x /run/setup || exit
case $(/.box/bin/busybox head -c 2 /run/setup) in '#!') exec /run/setup </dev/null ;; esac
exec /.box/bin/busybox env sh -e /run/setup </dev/null
"""
KEPT_OUTPUT, SHOWN_LINES = 8192, 30


class Base(NamedTuple):
    label: str
    resources: Resources
    config: Config
    command: list[str]
    # Gives a volume a head that starts as this.
    fill: Callable[[str], Awaitable[str]]


class ImageBuilder:
    def __init__(
        self,
        library: ImageLibrary,
        registry: Registry,
        volumes: Volumes,
        scratch: Scratch,
        history: History,
        checkpointer: Checkpointer,
        restorer: Restorer,
        provisioner: Provisioner,
        progress: Progress,
    ) -> None:
        self._library = library
        self._registry = registry
        self._volumes = volumes
        self._scratch = scratch
        self._history = history
        self._checkpointer = checkpointer
        self._restorer = restorer
        self._provisioner = provisioner
        self._progress = progress
        # No build is refused for lack of memory, so they take turns.
        self._turn = asyncio.Lock()

    async def build(self, caller: Caller, name: str, request: BuildImage) -> ImageInfo:
        if request.image is not None and request.source is not None:
            raise Invalid("An image starts from another image or from a box. Give only one of them.")
        for package in request.packages:
            if not PACKAGE.fullmatch(package):
                raise Invalid(f"{package[:80]!r} is not the name of a package.")
        sizes = BoxSettings(memory=request.memory, cpus=request.cpus, disk=request.disk)
        name = self._library.available(name, replace=request.replace)
        with contextlib.ExitStack() as holding, self._progress.reporting() as report:
            if request.source is None:
                base = self._from_image(request.image, sizes, holding)
            else:
                base = await self._from_box(caller, request.source, sizes)
            now = datetime.now(UTC)
            record = BoxRecord(
                id=secrets.token_hex(16),
                name=name,
                image=base.label,
                created_at=now,
                rested_at=now,
                config=validation.changed_config(BoxSettings(env=request.env), base.config),
                **asdict(base.resources),
            )
            make = partial(self._make, base, record, request, lambda line: report(f"Building {name}: {line}"))
            return await self._library.add(name, base.label, make, replace=request.replace)

    def _from_image(self, name: str | None, sizes: BoxSettings, holding: contextlib.ExitStack) -> Base:
        image = holding.enter_context(self._library.using(name or validation.DEFAULT_IMAGE))
        defaults = replace(validation.default_resources(), disk=max(BUILD_DISK_SIZE, image.min_disk))
        resources = validation.changed_resources(sizes, defaults, has_disk=False)
        fill = partial(self._library.new_head, image, disk_size=resources.disk)
        return Base(image.name, resources, image.config, image.defaults.command, fill)

    async def _from_box(self, caller: Caller, source: str, sizes: BoxSettings) -> Base:
        name, _, checkpoint_id = source.partition("@")
        box = self._registry.get(name, caller.sees)
        resources = validation.changed_resources(sizes, box.record.resources, has_disk=True)
        if checkpoint_id:
            checkpoint = await self._history.find(box, checkpoint_id)
        else:
            checkpoint = await box.operate(
                "checkpoint", partial(self._checkpointer.current, box, "for an image")
            )
        # With its network policy, since the programs on its disk are about to run.
        own = box.record.config
        config = Config(env=own.env, user=own.user, workdir=own.workdir, network=own.network)
        fill = partial(self._restorer.clone, box, checkpoint.id)
        return Base(f"{box.name}@{checkpoint.id}", resources, config, [], fill)

    async def _make(
        self, base: Base, record: BoxRecord, request: BuildImage, report: Callable[[str], None], disk: Path
    ) -> Made:
        report("starting a VM")
        shape, provision = Shape(record.memory, record.cpus), await self._provisioner.provision(record)
        async with (
            self._turn,
            self._scratch.running(shape, record.disk, base.fill) as (volume, head, vm, guest),
        ):
            relay = Relay(vm.listeners, self._provisioner.terms(record), AddressBook(), lambda *_, **__: None)
            try:
                await guest.start(replace(provision, run_init=False))
                if request.packages:
                    install = [SHELL, "-c", (SCRIPTS / "install-packages.sh").read_text(), "box"]
                    await _run(guest, "Installing the packages", [*install, *request.packages], "", report)
                if request.script:
                    await _run(guest, "The set-up script", [SHELL, "-c", RUN_SCRIPT], request.script, report)
                await guest.stop()
                await guest.freeze()
            finally:
                await relay.close()
            await vm.kill()
            report("saving its disk")
            await self._save(volume, await self._volumes.seal(volume, head), disk)
        return record.config.env, ImageDefaults(record.config.user, record.config.workdir, base.command)

    async def _save(self, volume: str, snapshot: str, disk: Path) -> None:
        async with self._volumes.read(volume, snapshot, None) as reader:
            with disk.open("wb", buffering=0) as file:
                file.truncate(reader.size)
                writer = FileWriter(file.fileno())

                for start, end, is_hole in pieces(reader):
                    if not is_hole:
                        await to_the_end(writer.write, start, await reader.load(start, end - start))


async def _run(guest: Guest, step: str, argv: list[str], stdin: str, report: Callable[[str], None]) -> None:
    output = b""
    channel, _ = await guest.exec(Exec(argv, "root", "/", {"DEBIAN_FRONTEND": "noninteractive"}))
    try:
        with contextlib.closing(channel):
            async with asyncio.timeout(BUILD_DEADLINE):
                await channel.write(stdin.encode())
                channel.write_eof()
                while chunk := await channel.read():
                    output = (output + chunk.data)[-KEPT_OUTPUT:]
                    report(_last_lines(output, 1)[:200])
                ending = await channel.receive(Exit)
    except TimeoutError:
        raise BuildFailed(f"{step} did not finish in an hour:\n{_last_lines(output, SHOWN_LINES)}") from None
    if ending.code != 0:
        cause = ", out of memory (try --memory)" if ending.out_of_memory else ""
        raise BuildFailed(
            f"{step} failed with status {ending.code}{cause}:\n{_last_lines(output, SHOWN_LINES)}"
        )


def _last_lines(output: bytes, count: int) -> str:
    return "\n".join(output.decode(errors="replace").strip().splitlines()[-count:])
