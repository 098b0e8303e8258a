"""Changes a box's name, settings, services, wakes, network policy and secrets."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from box_app.boxes import changes, validation
from box_app.boxes.box import Box
from box_app.catalog.records import Resources
from box_app.identity import permissions
from box_app.identity.callers import SYSTEM, Caller
from box_app.identity.quotas import Quotas
from box_app.power.power import Power
from box_app.replication.uploads import Uploads
from box_app.runtime import variables
from box_app.vms import audit_details
from box_app.vms.control import Vms
from box_client.types import BoxSettings
from box_storage.archive.documents import Config


class Configurator:
    def __init__(self, vms: Vms, power: Power, uploads: Uploads, quotas: Quotas) -> None:
        self._vms = vms
        self._power = power
        self._uploads = uploads
        self._quotas = quotas

    async def change(
        self, box: Box, edit: Callable[[Config], Config], resources: Resources | None = None
    ) -> None:
        """For operations and chores. The relay and the bucket follow at once. See also `tell_guest`."""
        before = box.record.config

        def edit_noting(config: Config) -> Config:
            nonlocal before
            return edit(before := config)

        await box.apply(changes.Configure(edit_noting, resources))
        after = box.record.config
        if (before.network, before.secrets) != (after.network, after.secrets):
            self._vms.enforce(box)
        self._uploads.request(box)

    async def tell_guest(self, box: Box) -> None:
        """For operations. A box that is not running is told when it next is."""
        await self._vms.configure(box)

    async def change_settings(
        self, caller: Caller, box: Box, request: BoxSettings, warn: variables.Warn = variables.unheard
    ) -> None:
        def edit(settings: BoxSettings, before: Config) -> Config:
            permissions.require_to_publish(
                caller, config := validation.changed_config(settings, before), before
            )
            return validation.with_expiry(settings, config, box.clock.now())

        async def change() -> None:
            wake = partial(self._power.ensure_running, box)
            settings = await variables.expanded(request, box.record.config.env, wake, warn)
            resources = validation.changed_resources(settings, box.record.resources, has_disk=True)
            async with self._quotas.resizing(caller, box, resources):
                await self.change(box, partial(edit, settings), resources)
            audit_details.settings(box, settings)
            if any(each is not None for each in (request.memory, request.cpus, request.disk, request.idle)):
                box.uses.touch()
            if request.disk is not None:  # A file system with errors cannot grow, but can be used.
                await self._vms.grow_disk(box)
            await self.tell_guest(box)

        permissions.require_to_set(caller, box, request)
        if replace(request, expires=None, labels=None, add_labels=None, remove_labels=None) == BoxSettings():
            # Nothing of this concerns the guest, and an extension must not wait behind a long operation.
            await box.chore("set", self.change(box, partial(edit, request)))
            audit_details.settings(box, request)
        else:
            await box.operate("set", change)

    async def rename(self, caller: Caller, box: Box, new_name: str) -> None:
        async def rename() -> None:
            if (old_name := box.name) != name:
                # The caller's scope covers both names, so its quotas count the box either way.
                async with self._quotas.reserving(SYSTEM, name, box.record.resources):
                    await box.apply(changes.Rename(name))
                self._vms.enforce(box)  # A shared secret may be for the old name alone.
                box.note("renamed", old=old_name, new=name)
                self._uploads.request(box)
                await self.tell_guest(box)

        caller.require("manage", name := validation.valid_box_name(new_name))
        await box.operate("rename", rename)
