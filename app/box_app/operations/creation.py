"""Makes boxes, from an image or as forks of another."""

import asyncio
import contextlib
import secrets
from collections.abc import Awaitable, Callable, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any

from msgspec.structs import replace

from box_app.boxes import policies, validation
from box_app.boxes.box import Box, check_size
from box_app.boxes.registry import Registry
from box_app.catalog.records import BoxRecord, CheckpointRecord
from box_app.host.image_library import Image, ImageLibrary
from box_app.host.vm_files import VmFiles
from box_app.identity import callers
from box_app.identity.quotas import Quotas
from box_app.operations.checkpointing import Checkpoints
from box_app.operations.deletion import Deleter
from box_app.operations.restoring import Restorer
from box_app.power.power import Power
from box_app.replication.uploads import Uploads
from box_app.runtime import variables
from box_client.errors import Invalid
from box_client.types import BoxSettings, CreateBox, Fork
from box_storage.archive.documents import Config, Service
from box_storage.volumes.interface import Volumes

MAX_FORKS = 64
IMAGE_SERVICE = "main"


class Creator:
    def __init__(
        self,
        registry: Registry,
        volumes: Volumes,
        vm_files: VmFiles,
        power: Power,
        checkpoints: Checkpoints,
        restorer: Restorer,
        uploads: Uploads,
        deleter: Deleter,
        quotas: Quotas,
        images: ImageLibrary,
    ) -> None:
        self._registry = registry
        self._volumes = volumes
        self._vm_files = vm_files
        self._power = power
        self._checkpoints = checkpoints
        self._restorer = restorer
        self._uploads = uploads
        self._deleter = deleter
        self._quotas = quotas
        self._images = images

    async def create(self, request: CreateBox, warn: variables.Warn = variables.unheard) -> Box:
        name = validation.valid_name(request.name)
        if request.source is not None:
            if request.image is not None:
                raise Invalid("A box starts from an image or from another box. Give only one of them.")
            if request.run:
                raise Invalid("--run starts an image's command. A copy of a box has that box's services.")
            source, _, checkpoint_id = request.source.partition("@")
            callers.require("manage", source)
            policies.require_to_drive(callers.asking(), original := self._registry.get(source))
            fork = Fork(names=[name], checkpoint=checkpoint_id or None)
            return (await self.fork(original, fork, request, warn))[0]
        with self._images.using(request.image or validation.DEFAULT_IMAGE) as image:
            settings = validation.default_settings()
            settings |= {"disk": max(settings["disk"], image.min_disk)} | validation.given_settings(request)
            image.require_fit(settings["disk"])
            services = [_service_of(image)] if request.run else []
            config = replace(image.config, services=services, network=policies.for_a_new_box())
            settings["config"] = check_size(validation.changed_config(request, config))
            with self._reserving(name, settings):
                fill = self._expanding(request, warn, partial(self._fill_from_image, image))
                return await self._make(name, image.name, settings, fill)

    async def fork(
        self,
        source: Box,
        request: Fork,
        changes: BoxSettings | None = None,
        warn: variables.Warn = variables.unheard,
    ) -> Sequence[Box]:
        """Makes all of them, or none."""
        names = [validation.valid_name(name) for name in request.names]
        if not 0 < len(set(names)) == len(names) <= MAX_FORKS:
            raise Invalid(f"Give between 1 and {MAX_FORKS} names, all different.")
        settings = validation.settings_of(source.record)
        settings |= validation.given_settings(changes := changes or BoxSettings(), source.record.disk)
        _config_for_a_fork(source, request, changes)  # Refuses bad changes before a checkpoint is taken.
        with contextlib.ExitStack() as reservations:
            for name in names:
                reservations.enter_context(self._reserving(name, settings))
            checkpoint = await self._starting_point(source, request, names)
            # Only now, since the policy may have been tightened during a download.
            settings["config"] = _config_for_a_fork(source, request, changes)
            fill = self._expanding(
                changes, warn, partial(self._fill_from_box, source, checkpoint.id, request.memory)
            )
            making = (self._make(name, source.record.image, settings, fill) for name in names)
            outcomes = await asyncio.gather(*making, return_exceptions=True)
        made = [outcome for outcome in outcomes if isinstance(outcome, Box)]
        for failure in (outcome for outcome in outcomes if isinstance(outcome, BaseException)):
            purge = callers.asking().has("admin")  # They may have been used, and a purge erases their trails.
            await asyncio.gather(*(self._deleter.delete(box, purge=purge) for box in made))
            raise failure
        return made

    @contextlib.contextmanager
    def _reserving(self, name: str, settings: dict[str, Any]) -> Iterator[None]:
        callers.require("manage", name)
        with (
            self._registry.reserving(name),
            self._quotas.claiming(name, settings["memory"], settings["disk"]),
        ):
            yield

    async def _starting_point(self, source: Box, request: Fork, names: list[str]) -> CheckpointRecord:
        if request.checkpoint is None:
            comment = f"forked to {', '.join(names)}"[:200]
            taking = partial(self._checkpoints.present, source, comment, memory=request.memory)
            checkpoint = await source.operate("checkpoint", taking)
        else:
            checkpoint = await self._checkpoints.find(source, request.checkpoint)
        if request.memory and checkpoint.machine is None:
            raise Invalid(f"{source.name}@{checkpoint.id} holds no processes. Leave out --memory.")
        await self._restorer.fetch(source, checkpoint, memory=request.memory)
        return checkpoint

    async def _make(
        self, name: str, image: str, settings: dict[str, Any], fill: Callable[[Box], Awaitable[None]]
    ) -> Box:
        async def fill_and_start() -> None:
            try:
                await fill(box)
                await self._power.ensure_running(box)
                await box.update(intent=None)
            except Exception:
                box.is_deleted = True  # Those waiting their turn must not use what there is of it.
                raise

        now = datetime.now(UTC)
        record = BoxRecord(
            id=secrets.token_hex(16),
            name=name,
            image=image,
            created_at=now,
            rested_at=now,
            intent="create",
            **settings,
        )
        box = await self._registry.add(record)
        box.note("created", image=image, memory=record.memory, cpus=record.cpus, disk=record.disk)
        try:
            await box.operate("create", fill_and_start)
        except Exception:
            if box.record.state != "deleted":
                await self._deleter.delete(box, purge=True)
            raise
        self._uploads.request(box)
        return box

    def _expanding(
        self, request: BoxSettings, warn: variables.Warn, fill: Callable[[Box], Awaitable[None]]
    ) -> Callable[[Box], Awaitable[None]]:
        """Expanding variables may start the box, and its services must not start without them."""

        async def fill_and_expand(box: Box) -> None:
            await fill(box)
            config = box.record.config
            await box.change_config(partial(replace, services=[]))
            wake = partial(self._power.ensure_running, box)
            settings = BoxSettings(env=(await variables.expanded(request, config.env, wake, warn)).env)
            await box.change_config(
                lambda now: validation.changed_config(settings, replace(now, services=config.services))
            )
            await self._power.vms.configure(box)

        return fill_and_expand if request.env_templates else fill

    async def _fill_from_image(self, image: Image, box: Box) -> None:
        await box.update(head=await self._images.new_head(image, box.id, box.record.disk))

    async def _fill_from_box(self, source: Box, checkpoint_id: str, with_memory: bool, box: Box) -> None:
        async def copy() -> None:
            box.require_present()
            checkpoint, snapshot = await self._restorer.fetched(source, checkpoint_id)
            await box.update(head=await self._volumes.fork(box.id, source.id, snapshot))
            # The fork's history starts with this, so that only what it changes is ever read and uploaded.
            stored = ("manifest", "stored_in", "stored_under") if self._uploads.is_durable(checkpoint) else ()
            known = {name: getattr(checkpoint, name) for name in stored}
            await self._checkpoints.take(
                box, "automatic", f"forked from {source.name}@{checkpoint.id}", **known
            )
            for each in (source, box):
                each.note(
                    "forked", source=f"{source.name}@{checkpoint.id}", copy=box.name, memory=with_memory
                )
            if with_memory:
                await self._restorer.give_memory(box, checkpoint)

        async def copy_or_clean_up() -> None:
            try:
                await copy()
            finally:
                if box.is_deleted:  # This runs in the source's turn, so the deletion did not wait for it.
                    await self._vm_files.remove(box.folder)
                    await self._volumes.delete(box.id)

        await source.operate("fork", copy_or_clean_up)


def _service_of(image: Image) -> Service:
    if not (command := image.defaults.command):
        raise Invalid(
            f"Box knows no ENTRYPOINT or CMD of the image {image.name}. "
            "If it has one, import it again with --replace. Otherwise, use `box service add`."
        )
    validation.check_command(command, None, {})
    # A container with no WORKDIR starts in the root folder.
    return Service(IMAGE_SERVICE, command, None, image.defaults.workdir or "/", {}, [], None)


def _config_for_a_fork(source: Box, request: Fork, changes: BoxSettings) -> Config:
    config = source.record.config.for_a_copy()
    config = config if request.services else replace(config, services=[])
    return check_size(validation.changed_config(changes, config))
