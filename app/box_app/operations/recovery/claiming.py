"""Recovers one box: fetches it, and then claims its owner record or makes a copy with a record of its own."""

import secrets
from functools import partial

from msgspec.structs import replace

from box_app.boxes import changes
from box_app.boxes.box import Box
from box_app.boxes.registry import Registry
from box_app.boxes.validation import valid_name
from box_app.catalog.catalog import RECOVERING, Catalog
from box_app.host.vm_files import VmFiles
from box_app.identity.vault import Vault
from box_app.operations.deletion import Deleter
from box_app.operations.descriptions import describe
from box_app.operations.recovery import shortfall
from box_app.operations.recovery.fetching import Fetcher
from box_app.power.saved_vms import SavedVms
from box_app.replication import trail_backup
from box_app.replication.publishing import Publisher
from box_app.replication.uploads import Uploads
from box_client.errors import Busy, NotFound
from box_client.types import Problem, Recover, Recovered
from box_storage.archive.archive import Archive
from box_storage.archive.documents import Owner
from box_storage.volumes.interface import Volumes


class _OwnerMovedOn(Exception):
    """The old host stored another checkpoint during the download."""


class Claimer:
    def __init__(
        self,
        catalog: Catalog,
        registry: Registry,
        volumes: Volumes,
        vm_files: VmFiles,
        vault: Vault,
        saved_vms: SavedVms,
        fetcher: Fetcher,
        deleter: Deleter,
        publisher: Publisher,
        uploads: Uploads,
    ) -> None:
        self._catalog = catalog
        self._registry = registry
        self._volumes = volumes
        self._vm_files = vm_files
        self._vault = vault
        self._saved_vms = saved_vms
        self._fetcher = fetcher
        self._deleter = deleter
        self._publisher = publisher
        self._uploads = uploads
        self._host = publisher.host

    def may_claim(self, owner: Owner, request: Recover) -> bool:
        return request.take_over or owner.released or owner.host.id == self._host.id

    async def recover(self, archive: Archive, box_id: str, request: Recover, result: Recovered) -> None:
        old_host_is_writing = False
        while True:
            owner = await archive.owner(box_id)
            if owner is None or owner.purged:
                raise NotFound("The box has just gone from the bucket.")
            name = valid_name(request.copy_as if request.copy_as is not None else owner.settings.name)
            if request.copy_as is None:
                await self._clear_the_way(box_id, owner, request)
            problems: list[Problem] = []
            try:
                with self._registry.reserving(name):
                    if old_host_is_writing:  # It could outrun every download, so it is shut out first.
                        await archive.update_owner(box_id, partial(self._claim, owner))
                    box = await self._fetch_and_claim(
                        archive, box_id, owner, request.copy_as and name, problems
                    )
            except _OwnerMovedOn:
                old_host_is_writing = True
            else:
                if request.copy_as is not None:
                    await self._pin(box, problems)
                elif lost := shortfall.unstored(owner):
                    problems.append(Problem(name, lost))
                result.boxes.append(describe(box))
                result.problems += problems
                self._uploads.request(box)
                return

    async def _pin(self, copy: Box, problems: list[Problem]) -> None:
        """Until its own record lists them, its checkpoints would go with the original's."""
        known = {each.id for each in await self._catalog.checkpoints(copy.id) if each.damage}
        try:
            _, history = await self._publisher.commit(copy)
        except Exception:
            await self._deleter.delete(copy, purge=True)
            raise
        problems += [
            Problem(f"{copy.name}@{each.id}", each.damage)
            for each in history.values()
            if each.damage and each.id not in known
        ]

    async def _clear_the_way(self, box_id: str, owner: Owner, request: Recover) -> None:
        name = owner.settings.name
        if not self.may_claim(owner, request):
            raise Busy(
                f"{name} belongs to the host {owner.host.name}, which has not released it. To move it, run "
                f"`box archive {name}` there. If that host is lost, add --take-over. "
                "For a copy, add --as NEW."
            )
        box = self._registry.with_id(box_id)
        # It moved away from here, and left nothing but its row.
        if (
            box
            and box.record.state == "archived"
            and (box.record.displaced_by or owner.host.id != self._host.id)
        ):
            await box.apply(changes.Displace(owner.host.name, box.record.notice))
            await self._deleter.delete(box, purge=False)
            await self._uploads.wait_for_deletions()

    async def _fetch_and_claim(
        self, archive: Archive, box_id: str, owner: Owner, copy_as: str | None, problems: list[Problem]
    ) -> Box:
        new_id = secrets.token_hex(16) if copy_as else box_id
        await self._catalog.set_fact(RECOVERING, new_id)
        try:
            history = await self._fetcher.read_history(archive, box_id, new_id, owner, problems)
            record = await self._fetcher.fetch_disk(
                new_id, copy_as or owner.settings.name, owner, history, problems
            )
            machine = await self._fetcher.fetch_memory(record, owner, history, problems)
            if copy_as:
                values = owner.secrets
                record = replace(record, config=record.config.for_a_copy())
            else:
                self._registry.trails.take_back(box_id, record.name)
                problems += await trail_backup.fetch(
                    archive, box_id, record.name, self._registry.trails.of(box_id)
                )
                claimed = await archive.update_owner(box_id, partial(self._claim, owner))
                values = claimed.secrets
                record = replace(
                    record,
                    config=claimed.settings.config,
                    next_version=claimed.next_version,
                    next_automatic=claimed.next_automatic,
                )
            await self._vault.put_values(record.config, values)
            if missing := ", ".join(self._vault.missing(record.config)):
                lost = f"The bucket lacks these secrets, so set them again with `box secret set`: {missing}."
                record = replace(record, notice=f"{record.notice or ''} {lost}".strip())
                # So that a request that needs one of them can be told why it is refused.
                config = replace(record.config, authority=await self._vault.authority(record.config))
                record = replace(record, config=config)
            box = await self._registry.add(record, list(history.values()))
        except Exception:
            await self._vm_files.remove(self._vm_files.folder(new_id))
            await self._volumes.delete(new_id)
            raise
        box.note("recovered", name=owner.settings.name, host=owner.host.name, checkpoint=record.parent)
        if machine:
            await box.operate("recover", partial(self._saved_vms.record, box, machine))
        return box

    def _claim(self, read: Owner, now: Owner | None) -> Owner:
        if now is None or now.purged or (now.checkpoints, now.current) != (read.checkpoints, read.current):
            raise _OwnerMovedOn
        if now.host.id != self._host.id and (now.host.id, now.released) != (read.host.id, read.released):
            raise _OwnerMovedOn
        return replace(now, host=self._host, released=False, deleted_at=None)
