"""Recovers one box: claims its owner record, or makes a copy with a record of its own. No disk is fetched."""

import asyncio
import secrets
from collections.abc import Callable, Mapping
from functools import partial

from msgspec.structs import replace

from box_app.boxes import changes
from box_app.boxes.box import Box
from box_app.boxes.registry import Registry
from box_app.boxes.validation import valid_box_name, valid_name
from box_app.catalog.catalog import RECOVERING, Catalog
from box_app.catalog.records import BoxRecord, CheckpointRecord, Resources
from box_app.host.image_library import ImageLibrary
from box_app.identity import permissions
from box_app.identity.callers import SYSTEM, Caller
from box_app.identity.quotas import Quotas
from box_app.identity.shared_secrets import SharedSecrets
from box_app.identity.vault import Vault
from box_app.operations.deletion import Deleter
from box_app.operations.descriptions import describe
from box_app.operations.recovery import shortfall
from box_app.operations.recovery.reading import Reader, with_point_kept
from box_app.replication import trail_backup
from box_app.replication.publishing import Publisher
from box_app.replication.take_overs import TakeOvers
from box_app.replication.uploads import Uploads
from box_client.errors import Busy, NotFound
from box_client.types import Problem, Recover, Recovered
from box_storage.archive.archive import Archive
from box_storage.archive.documents import Owner
from box_storage.volumes.interface import Volumes

NEW_DISK = "No checkpoint of it had reached the bucket, so its disk is new."
# Changes the record of a box that has been claimed, before anything can see it. It is given its history too.
Amending = Callable[[BoxRecord, list[CheckpointRecord]], BoxRecord]


class OwnerMovedOn(Exception):
    """The old host stored another checkpoint meanwhile, or a third has claimed the box."""


class Claimer:
    def __init__(
        self,
        catalog: Catalog,
        registry: Registry,
        volumes: Volumes,
        images: ImageLibrary,
        vault: Vault,
        shared: SharedSecrets,
        quotas: Quotas,
        reader: Reader,
        take_overs: TakeOvers,
        deleter: Deleter,
        publisher: Publisher,
        uploads: Uploads,
    ) -> None:
        self._catalog = catalog
        self._registry = registry
        self._volumes = volumes
        self._images = images
        self._vault = vault
        self._shared = shared
        self._quotas = quotas
        self._reader = reader
        self._take_overs = take_overs
        self._deleter = deleter
        self._publisher = publisher
        self._uploads = uploads
        self._host = publisher.host
        self.host_id = publisher.host.id
        # The catalog names only one volume that has no box yet.
        self._making_a_disk = asyncio.Lock()

    def may_claim(self, owner: Owner, request: Recover) -> bool:
        return request.take_over or owner.released or owner.host.id == self._host.id

    async def recover(
        self,
        archive: Archive,
        box_id: str,
        owner: Owner | None,
        request: Recover,
        result: Recovered,
        *,
        with_trail: bool = True,
        caller: Caller = SYSTEM,
    ) -> None:
        """`owner` is its record as last read. A trail that is left out is fetched before it is stored."""
        while True:
            if owner is None or owner.purged:
                raise NotFound("The box has just gone from the bucket.")
            name = (
                valid_name(owner.settings.name)
                if request.copy_as is None
                else valid_box_name(request.copy_as)
            )
            if not caller.is_operator:
                _require_to_bring_back(caller, owner, name)
            if request.copy_as is None:
                await self._clear_the_way(box_id, owner, request)
            problems: list[Problem] = []
            try:
                settings = owner.settings
                resources = Resources(settings.memory, settings.cpus, settings.disk, settings.idle_seconds)
                async with self._quotas.reserving(caller, name, resources):
                    # Whoever asks for a box by its name does not want it gone again.
                    box = await self._add(
                        archive,
                        box_id,
                        owner,
                        request.copy_as and name,
                        with_trail,
                        problems,
                        keeps_expiry=request.name is None,
                        makers=None if caller.is_operator else caller.credentials,
                    )
                break
            except OwnerMovedOn:
                owner = await archive.owner(box_id)
        if request.copy_as is not None:
            await self._pin(box, problems)
        elif lost := shortfall.unstored(owner):
            problems.append(Problem(name, lost))
        result.boxes.append(describe(box))
        result.problems += problems

    async def take(
        self,
        archive: Archive,
        box_id: str,
        owner: Owner,
        values: Mapping[str, str],
        amend: Amending,
        *,
        with_trail: bool,
    ) -> Box:
        """For a box that the fleet lists already. `values` are of secrets that the bucket may lack."""
        with self._registry.reserving(owner.settings.name):
            await self._vault.put_values(owner.settings.config, values)
            return await self._add(archive, box_id, owner, None, with_trail, [], amend)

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

    async def _add(
        self,
        archive: Archive,
        box_id: str,
        owner: Owner,
        copy_as: str | None,
        with_trail: bool,
        problems: list[Problem],
        amend: Amending | None = None,
        *,
        keeps_expiry: bool = True,
        makers: list[str] | None = None,
    ) -> Box:
        new_id, name = (secrets.token_hex(16), copy_as) if copy_as else (box_id, owner.settings.name)
        record, history = await self._reader.read(
            archive, box_id, new_id, name, with_point_kept(owner), problems
        )
        if copy_as:
            source = f"{owner.settings.name}@{record.parent}" if record.parent else None
            record = replace(record, config=record.config.for_a_copy(), created_by=None, forked_from=source)
            values = owner.secrets
        else:
            self._registry.trails.take_back(box_id, name)
            trail_backup.forget_receipt(trail := self._registry.trails.of(box_id))
            problems += await trail_backup.fetch(archive, box_id, name, trail) if with_trail else []
            claimed = await archive.update_owner(box_id, partial(self._claim, owner, keeps_expiry))
            values, record = (
                claimed.secrets,
                replace(record, config=claimed.settings.config, epoch=claimed.epoch),
            )
            if amend:
                record = amend(record, history)
            elif not owner.released:  # A fleet tells the old host in its own way.
                await self._take_overs.announce(archive)
        if makers:
            record = replace(record, config=replace(record.config, makers=makers))
        await self._vault.put_values(record.config, values)
        if missing := ", ".join(self._vault.missing(record.config)):
            lost = f"The bucket lacks these secrets, so set them again with `box secret set`: {missing}."
            record = replace(record, notice=f"{record.notice or ''} {lost}".strip())
        shared = (each for each in record.config.secrets if each.shared and amend is None)
        if absent := ", ".join(each.name for each in shared if not self._shared.behind(each, name)):
            lost = f"It cannot use these shared secrets until `box secret give` gives them again: {absent}."
            record = replace(record, notice=f"{record.notice or ''} {lost}".strip())
        if record.config.secrets:  # A shared one needs its key, and so does refusing a missing one.
            config = replace(record.config, authority=await self._vault.authority(record.config))
            record = replace(record, config=config)
        if history:
            box = await self._registry.add(record, history)
        else:
            box = await self._add_with_new_disk(record)
            problems.append(Problem(name, NEW_DISK))
        if amend is None:
            box.note("recovered", name=owner.settings.name, host=owner.host.name, checkpoint=record.parent)
        if record.parent != with_point_kept(owner).current:
            self._uploads.request(box)
        return box

    async def _add_with_new_disk(self, record: BoxRecord) -> Box:
        async with self._making_a_disk:
            await self._catalog.set_fact(RECOVERING, record.id)
            try:
                with self._images.using(record.image) as image:
                    head = await self._images.new_head(image, record.id, record.disk)
                notice = f"{NEW_DISK} {record.notice or ''}".strip()
                return await self._registry.add(replace(record, state="stopped", head=head, notice=notice))
            except Exception:
                await self._volumes.delete(record.id)
                raise

    def _claim(self, read: Owner, keeps_expiry: bool, now: Owner | None) -> Owner:
        if now is None or now.purged or _history(now) != _history(read):
            raise OwnerMovedOn
        if now.host.id != self._host.id and _tenure(now) != _tenure(read):
            raise OwnerMovedOn
        claimed = replace(with_point_kept(now), host=self._host, epoch=now.epoch + 1)
        settings = replace(now.settings, name=read.settings.name)
        if not keeps_expiry:
            settings = replace(settings, config=settings.config.with_expiry(None))
        return replace(claimed, settings=settings, released=False, deleted_at=None, unstored={})


def _require_to_bring_back(caller: Caller, owner: Owner, name: str) -> None:
    """The same rights as deleting it took, and as making a box of that name does."""
    if owner.deleted_at is None:
        raise Busy(f"{owner.settings.name} has just been brought back by someone else.")
    for each in (owner.settings.name, name):
        caller.require("manage", each)
    permissions.require_within_reach(caller, owner.settings.name, owner.settings.config.network)


def _tenure(owner: Owner) -> tuple[object, ...]:
    return owner.host.id, owner.epoch, owner.released, owner.deleted_at


def _history(owner: Owner) -> tuple[object, ...]:
    return owner.checkpoints, owner.current, owner.next_version, owner.next_automatic, owner.next_point
