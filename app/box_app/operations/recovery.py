"""Brings boxes back from the bucket alone."""

import asyncio
import secrets
from datetime import UTC, datetime
from functools import partial

from msgspec.structs import asdict, replace

from box_app.base.error_mapping import explain
from box_app.boxes.box import Box
from box_app.boxes.registry import Registry
from box_app.boxes.validation import valid_name
from box_app.catalog.catalog import RECOVERING, Catalog
from box_app.catalog.records import BoxRecord, CheckpointRecord, Machine
from box_app.host.image_library import ImageLibrary
from box_app.host.vm_files import VmFiles
from box_app.identity.vault import Vault
from box_app.operations import shortfall
from box_app.operations.deletion import Deleter
from box_app.power.power import Power
from box_app.replication import trail_backup
from box_app.replication.archives import Archives
from box_app.replication.credential_backup import Access
from box_app.replication.downloads import Downloads
from box_app.replication.image_backup import ImageBackup
from box_app.replication.publishing import Publisher
from box_app.replication.uploads import Uploads
from box_app.runtime.boxes import describe
from box_client.errors import Busy, Invalid, NameTaken, NotFound
from box_client.types import Problem, Recover, Recovered
from box_storage.archive import disks
from box_storage.archive.archive import Archive
from box_storage.archive.documents import Host, Owner
from box_storage.errors import Damaged, NewerFormat
from box_storage.volumes.interface import Volumes

ADOPTED_HOSTS = "adopted_hosts"
NOT_IN_A_PLAIN_BUCKET = (
    "The bucket is not encrypted, so it has no tokens, secrets, audit trails or SSH host key."
)


class _OwnerMovedOn(Exception):
    """The old host stored another checkpoint during the download."""


class Recovery:
    def __init__(
        self,
        catalog: Catalog,
        registry: Registry,
        volumes: Volumes,
        vm_files: VmFiles,
        power: Power,
        deleter: Deleter,
        archives: Archives,
        uploads: Uploads,
        downloads: Downloads,
        access: Access,
        vault: Vault,
        host: Host,
        images: ImageLibrary,
        image_backup: ImageBackup,
        publisher: Publisher,
    ) -> None:
        self._catalog = catalog
        self._registry = registry
        self._volumes = volumes
        self._vm_files = vm_files
        self._power = power
        self._deleter = deleter
        self._archives = archives
        self._uploads = uploads
        self._downloads = downloads
        self._access = access
        self._vault = vault
        self._host = host
        self._images = images
        self._image_backup = image_backup
        self._publisher = publisher
        self._recovering = asyncio.Lock()

    async def recover(self, request: Recover) -> Recovered:
        if request.copy_as is not None and (request.name is None or request.take_over):
            raise Invalid("--as copies one box and claims nothing: give a name, and leave out --take-over.")
        async with self._recovering:
            archive, result = await self._archives.current(), Recovered([], 0, 0, False, [])
            await self._uploads.wait_for_deletions()
            owners = await read_owners(archive, result.problems)
            if request.name is None:
                owners = {box_id: owner for box_id, owner in owners.items() if owner.deleted_at is None}
            else:
                box_id = _choose(owners, request.name.lower(), result.problems, self._archives.location.url)
                owners, result.problems = {box_id: owners[box_id]}, []
            # First, since a claim erases whose the boxes were.
            await self._recover_access(archive, owners, request, result)
            if request.name is None:
                hosts = await (archive.host_ids() if request.take_over else self._adopted_hosts())
                await self._image_backup.recover(hosts, result)
                await self._recover_all(archive, owners, request, result)
                if request.take_over:
                    await self._image_backup.take_over(hosts)
            else:
                await self._recover_box(archive, box_id, request, result)
                if request.take_over:
                    await self._image_backup.mention(owners[box_id].host.id, result)
            if result.boxes and not (archive.is_encrypted or request.copy_as):
                result.notes.append(NOT_IN_A_PLAIN_BUCKET)
            return result

    async def _recover_access(
        self, archive: Archive, owners: dict[str, Owner], request: Recover, result: Recovered
    ) -> None:
        """Keys and tokens open every box, so one box that moves to a host in use brings none."""
        is_empty = not any(self._registry)
        if request.name is not None and (request.copy_as or self._access.is_set_up or not is_empty):
            return
        # Each host's only once, or what has been revoked here would come back.
        adopted = set(await self._adopted_hosts())
        hosts = {owner.host.id for owner in owners.values() if self._may_claim(owner, request)} - adopted
        if hosts or not (owners or adopted):
            problems = len(result.problems)
            await self._access.recover(archive, hosts, result, is_successor=request.name is None and is_empty)
            if len(result.problems) == problems:
                await self._catalog.set_fact(ADOPTED_HOSTS, " ".join(adopted | hosts))

    async def _adopted_hosts(self) -> list[str]:
        return (await self._catalog.fact(ADOPTED_HOSTS) or "").split()

    def _may_claim(self, owner: Owner, request: Recover) -> bool:
        return request.take_over or owner.released or owner.host.id == self._host.id

    async def _recover_all(
        self, archive: Archive, owners: dict[str, Owner], request: Recover, result: Recovered
    ) -> None:
        here = {box.id for box in self._registry if not box.record.displaced_by}
        for box_id in sorted(
            owners.keys() - here, key=lambda each: owners[each].settings.created_at, reverse=True
        ):
            name = owners[box_id].settings.name
            try:
                await self._recover_box(archive, box_id, request, result)
            except NameTaken as error:
                result.problems.append(Problem(name, f"{error} Or: box recover {box_id} --as NEW"))
            except Exception as error:
                result.problems.append(Problem(name, str(explain(error))))

    async def _recover_box(self, archive: Archive, box_id: str, request: Recover, result: Recovered) -> None:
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
        if not self._may_claim(owner, request):
            raise Busy(
                f"{name} belongs to the host {owner.host.name}, which has not released it. To move it, run "
                f"`box archive {name}` there. If that host is lost, add --take-over. "
                "For a copy, add --as NEW."
            )
        for box in self._registry:
            # It moved away from here, and left nothing but its row.
            if (
                box.id == box_id
                and box.record.state == "archived"
                and (box.record.displaced_by or owner.host.id != self._host.id)
            ):
                await box.update(displaced_by=owner.host.name)
                await self._deleter.delete(box, purge=False)
                await self._uploads.wait_for_deletions()

    async def _fetch_and_claim(
        self, archive: Archive, box_id: str, owner: Owner, copy_as: str | None, problems: list[Problem]
    ) -> Box:
        new_id = secrets.token_hex(16) if copy_as else box_id
        await self._catalog.set_fact(RECOVERING, new_id)
        try:
            history = await self._read_history(archive, box_id, new_id, owner, problems)
            record = await self._fetch_disk(new_id, copy_as or owner.settings.name, owner, history, problems)
            machine = await self._fetch_memory(record, owner, history, problems)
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
            await box.operate("recover", partial(self._power.record_saved_vm, box, machine))
        return box

    def _claim(self, read: Owner, now: Owner | None) -> Owner:
        if now is None or now.purged or (now.checkpoints, now.current) != (read.checkpoints, read.current):
            raise _OwnerMovedOn
        if now.host.id != self._host.id and (now.host.id, now.released) != (read.host.id, read.released):
            raise _OwnerMovedOn
        return replace(now, host=self._host, released=False, deleted_at=None)

    async def _read_history(
        self, archive: Archive, box_id: str, new_id: str, owner: Owner, problems: list[Problem]
    ) -> dict[str, CheckpointRecord]:
        history = {
            name: CheckpointRecord(
                box_id=new_id,
                id=name,
                position=position,
                parent=entry.parent if entry.parent in owner.checkpoints else None,
                kind="manual",
                comment="",
                created_at=entry.created_at,
                written=0,
                snapshot=None,
                manifest=entry.manifest,
                stored_in=self._archives.location,
                stored_under=box_id,
            )
            for position, (name, entry) in enumerate(owner.checkpoints.items())
        }

        async def read(name: str) -> None:
            try:
                manifest = await archive.manifest(box_id, owner.checkpoints[name].manifest)
            except Damaged as error:
                problems.append(Problem(f"{owner.settings.name}@{name}", str(error)))
                history[name] = replace(history[name], damage=str(error))
                return
            machine = Machine(vm.memory, vm.cpus, vm.disk, vm.fingerprint) if (vm := manifest.vm) else None
            history[name] = replace(
                history[name],
                kind=manifest.kind,
                comment=manifest.comment,
                written=manifest.written,
                machine=machine,
            )

        await disks.each(owner.checkpoints, read)
        return history

    async def _fetch_disk(
        self,
        volume: str,
        name: str,
        owner: Owner,
        history: dict[str, CheckpointRecord],
        problems: list[Problem],
    ) -> BoxRecord:
        """Downloads the box's current checkpoint or, if that is damaged, the newest whole one."""
        parent, notice = None, None
        readable = [each for each in history.values() if not each.damage]
        for checkpoint in sorted(readable, key=lambda each: (each.id != owner.current, -each.position)):
            try:
                snapshot = await self._downloads.fetch_disk(checkpoint, volume, name)
            except Damaged as error:
                problems.append(Problem(f"{name}@{checkpoint.id}", str(error)))
                history[checkpoint.id] = replace(checkpoint, damage=str(error))
                continue
            history[checkpoint.id], parent = replace(checkpoint, snapshot=snapshot), checkpoint.id
            notice = shortfall.age(owner, parent)
            if owner.current not in (parent, None):
                damage = f"It was recovered from {parent}: {owner.current} is damaged in the bucket."
                notice = f"{damage} {notice or ''}".strip()
            head = await self._volumes.branch(volume, snapshot)
            break
        else:
            if history:
                raise Damaged(f"No checkpoint of {name} is whole. {problems[0].message}")
            notice = "No checkpoint of it had reached the bucket, so its disk is new."
            problems.append(Problem(name, notice))
            with self._images.using(owner.settings.image) as image:
                head = await self._images.new_head(image, volume, owner.settings.disk)
        return BoxRecord(
            **{**asdict(owner.settings), "name": name},
            id=volume,
            intent="restart" if owner.settings.idle_seconds is None else None,
            head=head,
            parent=parent,
            next_version=owner.next_version,
            next_automatic=owner.next_automatic,
            rested_at=datetime.now(UTC),
            notice=notice,
        )

    async def _fetch_memory(
        self, record: BoxRecord, owner: Owner, history: dict[str, CheckpointRecord], problems: list[Problem]
    ) -> Machine | None:
        """A box that was archived asleep moves with its processes."""
        if not (owner.asleep and record.parent and record.parent == owner.current):
            return None
        checkpoint, folder = history[record.parent], self._vm_files.folder(record.id)
        try:
            if checkpoint.machine and self._power.fits(checkpoint.machine):
                await self._downloads.fetch_memory(checkpoint, folder, record.name)
        except Damaged as error:
            problems.append(Problem(record.name, f"It came back without its processes. {error}"))
            await self._vm_files.remove(folder)
            return None
        return checkpoint.machine


async def read_owners(archive: Archive, problems: list[Problem]) -> dict[str, Owner]:
    """Of every box that has not been purged."""
    owners = {}

    async def read(box_id: str) -> None:
        try:
            if (owner := await archive.owner(box_id)) is None:
                problems.append(Problem(box_id, f"The bucket's boxes/{box_id}/owner.json is missing."))
            elif not owner.purged:
                owners[box_id] = owner
        except (Damaged, NewerFormat) as error:
            problems.append(Problem(box_id, str(error)))

    await disks.each(await archive.box_ids(), read)
    return owners


def _choose(owners: dict[str, Owner], wanted: str, unread: list[Problem], bucket: str) -> str:
    """By id; else the live box of that name; else the one deleted last."""
    if wanted in owners:
        return wanted
    named = {box_id: owner for box_id, owner in owners.items() if owner.settings.name == wanted}
    live = [box_id for box_id, owner in named.items() if owner.deleted_at is None]
    if len(live) > 1:
        choices = ", ".join(f"{box_id} (on {named[box_id].host.name})" for box_id in live)
        raise Invalid(f"{len(live)} boxes in the bucket are named {wanted}. Give an id instead: {choices}")
    if not named:
        names = sorted(
            {owner.settings.name + " (deleted)" * bool(owner.deleted_at) for owner in owners.values()}
        )
        held = f"It holds: {', '.join(names)}." if names else "It holds none: check BOX_BUCKET."
        damage = "".join(f" {problem.message}" for problem in unread)
        raise NotFound(f"There is no box {wanted[:80]!r} in {bucket}. {held}{damage}")
    return live[0] if live else max(named, key=lambda box_id: named[box_id].deleted_at or datetime.now(UTC))
