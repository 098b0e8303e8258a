"""Makes boxes, from an image or as forks of another."""

import asyncio
import contextlib
import secrets
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Literal, NamedTuple

from msgspec.structs import asdict, replace

from box_app.base.clock import Clock
from box_app.boxes import changes, policies, sandboxes, validation
from box_app.boxes.box import Box
from box_app.boxes.registry import Registry
from box_app.boxes.sandboxes import NewSandbox
from box_app.catalog.records import BoxRecord, CheckpointRecord, Resources
from box_app.checkpoints.history import History
from box_app.checkpoints.snapshots import Snapshots
from box_app.host.image_library import Image, ImageLibrary
from box_app.host.vm_files import VmFiles
from box_app.identity import defaults, permissions
from box_app.identity.callers import Caller
from box_app.identity.quotas import Quotas
from box_app.operations.checkpointing import Checkpointer
from box_app.operations.configuration import Configurator
from box_app.operations.deletion import Deleter
from box_app.operations.neighbour_rules import NeighbourRules, Vouched, inherited, tied
from box_app.operations.restoring import Restorer
from box_app.power.power import Power
from box_app.replication.bases import Source
from box_app.replication.uploads import Uploads
from box_app.runtime import variables
from box_app.vms.spares import Spare, Spares
from box_client.errors import DiskFull, Invalid, NoMemory, OverQuota
from box_client.types import BoxSettings, CreateBox, Fork
from box_hypervisor.driver import Shape
from box_storage.archive.documents import Config, Network, Service
from box_storage.volumes.interface import Volumes

MAX_FORKS = 64
IMAGE_SERVICE = "main"
NO_ROOM = (NoMemory, DiskFull, OverQuota)
# A fork is made where its source is. In a fleet it may then be left at rest, to start on another host.
Starting = Literal["here", "if there is room", "elsewhere"]


class _Origin(NamedTuple):
    """Who asked for a box, with what, and what it is made from."""

    caller: Caller
    settings: BoxSettings
    image: str
    # BOX@CHECKPOINT, for a fork.
    checkpoint: str | None = None


class Creator:
    def __init__(
        self,
        registry: Registry,
        volumes: Volumes,
        vm_files: VmFiles,
        images: ImageLibrary,
        spares: Spares,
        quotas: Quotas,
        power: Power,
        history: History,
        snapshots: Snapshots,
        checkpointer: Checkpointer,
        configurator: Configurator,
        restorer: Restorer,
        deleter: Deleter,
        uploads: Uploads,
        clock: Clock,
        neighbour_rules: NeighbourRules,
    ) -> None:
        self._neighbour_rules = neighbour_rules
        self._registry = registry
        self._volumes = volumes
        self._vm_files = vm_files
        self._images = images
        self._spares = spares
        self._quotas = quotas
        self._power = power
        self._history = history
        self._snapshots = snapshots
        self._checkpointer = checkpointer
        self._configurator = configurator
        self._restorer = restorer
        self._deleter = deleter
        self._uploads = uploads
        self._clock = clock

    async def create(
        self,
        caller: Caller,
        request: CreateBox,
        warn: variables.Warn = variables.unheard,
        starting: Starting = "here",
    ) -> Box:
        name = validation.valid_box_name(request.name)
        if request.source is not None:
            if request.image is not None:
                raise Invalid("A box starts from an image or from another box. Give only one of them.")
            if request.run:
                raise Invalid("--run starts an image's command. A copy of a box has that box's services.")
            source, _, checkpoint_id = request.source.partition("@")
            caller.require("manage", source)
            permissions.require_to_drive(caller, original := self._registry.get(source, caller.sees))
            with_memory = isinstance(request, NewSandbox) and request.with_memory
            fork = Fork(names=[name], checkpoint=checkpoint_id or None, memory=with_memory)
            return (await self.fork(caller, original, fork, request, warn, starting))[0]
        with self._images.using(request.image or validation.DEFAULT_IMAGE) as image:
            usual = validation.default_resources(caller.defaults.disk, least_disk=image.min_disk)
            resources = validation.changed_resources(request, usual, has_disk=False)
            image.require_fit(resources.disk)
            services = [_service_of(image)] if request.run else []
            base = replace(image.config, services=services, network=permissions.policy_for_a_new_box(caller))
            vouched = await self._vouch(caller, request, base.network)
            config = _allowed_config(caller, request, base, vouched, permissions.require_to_choose_policy)
            async with self._reserving(caller, name, resources):
                fill = self._expanding(request, warn, partial(self._fill_from_image, image))
                origin = _Origin(caller, request, image.name)
                shape = Shape(resources.memory, resources.cpus)
                async with self._spares.reserving(image, shape, resources.disk) as spare:
                    return await self._make(origin, name, resources, config, fill, spare)

    async def fork(
        self,
        caller: Caller,
        source: Box,
        request: Fork,
        settings: BoxSettings | None = None,
        warn: variables.Warn = variables.unheard,
        starting: Starting = "here",
    ) -> Sequence[Box]:
        """Makes all of them, or none."""
        names = [validation.valid_box_name(name) for name in request.names]
        if not 0 < len(set(names)) == len(names) <= MAX_FORKS:
            raise Invalid(f"Give between 1 and {MAX_FORKS} names, all different.")
        settings = settings or BoxSettings(add_labels=request.labels, expires=request.expires)
        settings = defaults.with_expiry(settings, caller.defaults)
        resources = validation.changed_resources(settings, source.record.resources, has_disk=True)
        vouched = await self._vouch(caller, settings, source.network)
        # Refuses bad settings before a checkpoint.
        _config_for_a_fork(caller, source, request, settings, vouched)
        async with contextlib.AsyncExitStack() as reservations:
            for name in names:
                await reservations.enter_async_context(self._reserving(caller, name, resources))
            if request.memory:
                reservations.enter_context(self._uploads.forks.starting_first(source))
            checkpoint = await self._starting_point(source, request, names)
            stored = await self._restorer.locate(source, checkpoint, memory=request.memory)
            # Only now, since the policy may have been tightened during a download.
            config = _config_for_a_fork(caller, source, request, settings, vouched)
            fill = self._expanding(
                settings, warn, partial(self._fill_from_box, source, checkpoint.id, stored, request.memory)
            )
            origin = _Origin(caller, settings, source.record.image, f"{source.name}@{checkpoint.id}")
            making = (self._make(origin, name, resources, config, fill, starting=starting) for name in names)
            outcomes = await asyncio.gather(*making, return_exceptions=True)
        made = [outcome for outcome in outcomes if isinstance(outcome, Box)]
        for failure in (outcome for outcome in outcomes if isinstance(outcome, BaseException)):
            purge = caller.has("admin")  # They may have been used, and a purge erases their trails.
            await asyncio.gather(*(self._deleter.delete(box, purge=purge) for box in made))
            raise failure
        return made

    async def from_disk(
        self,
        caller: Caller,
        name: str,
        image: str,
        resources: Resources,
        config: Config,
        fill: Callable[[Box], Awaitable[None]],
    ) -> Box:
        """For a name and room that have been reserved, and settings that have been checked."""
        origin = _Origin(caller, BoxSettings(), image)
        return await self._make(origin, name, resources, config, fill, starting="if there is room")

    async def _vouch(self, caller: Caller, request: BoxSettings, base: Network) -> list[Vouched]:
        if not (isinstance(request, CreateBox) and request.network):
            return []
        rules = policies.valid(request.network).allow
        return await self._neighbour_rules.vouch(caller, request.name.lower(), rules, inherited(caller, base))

    def _reserving(
        self, caller: Caller, name: str, resources: Resources
    ) -> AbstractAsyncContextManager[None]:
        caller.require("manage", name)
        return self._quotas.reserving(caller, name, resources)

    async def _starting_point(self, source: Box, request: Fork, names: list[str]) -> CheckpointRecord:
        if request.checkpoint is None:
            comment = f"forked to {', '.join(names)}"[:200]
            taking = partial(self._checkpointer.current, source, comment, memory=request.memory)
            checkpoint = await source.operate("checkpoint", taking)
        else:
            checkpoint = await self._history.find(source, request.checkpoint)
        if request.memory and checkpoint.machine is None:
            raise Invalid(f"{source.name}@{checkpoint.id} holds no processes. Leave out --memory.")
        return checkpoint

    async def _make(
        self,
        origin: _Origin,
        name: str,
        resources: Resources,
        config: Config,
        fill: Callable[[Box], Awaitable[None]],
        spare: Spare | None = None,
        starting: Starting = "here",
    ) -> Box:
        async def fill_and_start() -> None:
            try:
                await fill(box)
                if starting != "elsewhere":
                    with contextlib.suppress(*(() if starting == "here" else NO_ROOM)):
                        await self._power.ensure_running(box)
                if origin.settings.expires is not None:  # From now, since a first start can take minutes.
                    await box.apply(
                        changes.Configure(
                            partial(validation.with_expiry, origin.settings, now=self._clock.now())
                        )
                    )
                if config.sandbox:
                    await box.apply(changes.Configure(partial(sandboxes.running, now=self._clock.now())))
                await box.apply(changes.SetIntent(None))
            except Exception:
                box.abandon()
                raise

        now = self._clock.now()
        record = BoxRecord(
            id=spare.id if spare else secrets.token_hex(16),
            head=spare.head if spare else "",
            name=name,
            image=origin.image,
            created_by=origin.caller.name,
            forked_from=origin.checkpoint,
            used_at=now.replace(microsecond=0),
            lineage=[spare.origin.name] if spare and spare.origin else [],
            created_at=now,
            rested_at=now,
            intent="create",
            config=replace(config, makers=origin.caller.credentials),
            **asdict(resources),
        )
        box = await self._registry.add(record)
        if spare and spare.origin:
            self._uploads.origins.expect(box, spare.origin)
        box.note("created", image=record.image, memory=record.memory, cpus=record.cpus, disk=record.disk)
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
            await self._configurator.change(box, partial(replace, services=[]))
            wake = partial(self._power.ensure_running, box)
            settings = BoxSettings(env=(await variables.expanded(request, config.env, wake, warn)).env)
            await self._configurator.change(
                box, lambda now: validation.changed_config(settings, replace(now, services=config.services))
            )
            await self._configurator.tell_guest(box)

        return fill_and_expand if request.env_templates else fill

    async def _fill_from_image(self, image: Image, box: Box) -> None:
        if not box.record.head:  # A spare brings its own.
            file = await self._images.file_for(image, box.record.disk)
            await box.apply(changes.MoveHead(await self._volumes.from_image(box.id, file), [file.name]))
            self._uploads.origins.expect(box, file)

    async def _fill_from_box(
        self, source: Box, checkpoint_id: str, stored: Source | None, with_memory: bool, box: Box
    ) -> None:
        async def copy() -> None:
            box.require_present()
            checkpoint = await self._history.find(source, checkpoint_id)
            head = await self._restorer.copy_disk(source, checkpoint_id, stored, box.id)
            lineage = await self._history.lineage_of_a_fork(source, checkpoint)
            await box.apply(changes.MoveHead(head, lineage))
            if checkpoint_id == source.record.parent and lineage != source.record.lineage:
                await source.apply(changes.SetLineage(lineage))
                self._uploads.request(source)
            if source.record.first_reads != box.record.first_reads:
                await box.apply(changes.NoteFirstReads(source.record.first_reads))
            # The fork's history starts with this, so that only what it changes is ever read and uploaded.
            same_as = checkpoint if self._uploads.is_durable(checkpoint) else None
            first = await self._snapshots.take(
                box, "automatic", f"forked from {source.name}@{checkpoint.id}", same_as=same_as
            )
            self._uploads.forks.note(box, first, checkpoint)
            self._uploads.origins.expect(box, first.id)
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


def _config_for_a_fork(
    caller: Caller, source: Box, request: Fork, settings: BoxSettings, vouched: list[Vouched]
) -> Config:
    config = source.record.config.for_a_copy()
    return _allowed_config(
        caller,
        settings,
        config if request.services else replace(config, services=[]),
        vouched,
        permissions.require_to_set_policy,
    )


def _allowed_config(
    caller: Caller,
    request: BoxSettings,
    base: Config,
    vouched: list[Vouched],
    require_for_policy: Callable[[Caller, Network, Network], None],
) -> Config:
    validation.lifetime(request)  # It is only checked here, and begins once the box is ready.
    base = replace(base, network=inherited(caller, base.network))
    config = validation.changed_config(request, base)
    config = replace(config, network=tied(config.network, base.network, vouched))
    require_for_policy(caller, config.network, base.network)
    permissions.require_to_publish(caller, config, base)
    if isinstance(request, NewSandbox):
        config = replace(config, e2b=request.e2b, all_ports_public=request.all_ports_public)
    return changes.check_size(config)
