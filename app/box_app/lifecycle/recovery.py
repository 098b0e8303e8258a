"""Brings boxes back from the bucket alone."""

import asyncio
import secrets
from datetime import UTC, datetime
from functools import partial

from msgspec.structs import asdict, replace

from box_app import keys as key_files
from box_app.catalog.catalog import RECOVERING, Catalog
from box_app.catalog.records import BoxRecord, CheckpointRecord
from box_app.failures import explain
from box_app.keys import Keys
from box_app.lifecycle.archives import Archives
from box_app.lifecycle.box import Box
from box_app.lifecycle.downloads import Downloads
from box_app.lifecycle.machines import Machines
from box_app.lifecycle.registry import Registry
from box_app.lifecycle.uploads import Uploads
from box_app.lifecycle.validation import valid_image, valid_name
from box_client.errors import Busy, Invalid, NameTaken, NotFound
from box_client.types import Problem, Recover
from box_storage.archive import disks, documents
from box_storage.archive.archive import Archive
from box_storage.archive.documents import Host, Owner
from box_storage.errors import Damaged, NewerFormat
from box_storage.volumes.interface import Volumes


class _OwnerMovedOn(Exception):
    """The old host stored another checkpoint during the download."""


class Recovery:
    def __init__(
        self,
        catalog: Catalog,
        registry: Registry,
        volumes: Volumes,
        machines: Machines,
        archives: Archives,
        uploads: Uploads,
        downloads: Downloads,
        keys: Keys,
        host: Host,
    ) -> None:
        self._catalog = catalog
        self._registry = registry
        self._volumes = volumes
        self._machines = machines
        self._archives = archives
        self._uploads = uploads
        self._downloads = downloads
        self._keys = keys
        self._host = host
        self._recovering = asyncio.Lock()

    async def recover(self, request: Recover) -> tuple[list[Box], int, list[Problem]]:
        """Returns the boxes, how many keys were added, and all that could not be brought back."""
        if request.copy_as is not None and (request.name is None or request.take_over):
            raise Invalid("--as copies one box and claims nothing: give a name, and leave out --take-over.")
        async with self._recovering:
            archive = await self._archives.current()
            problems: list[Problem] = []
            owners = await _read_owners(archive, problems)
            if request.name is not None:
                box_id = _choose(owners, request.name.lower(), problems, self._archives.location.url)
                owners, problems = {box_id: owners[box_id]}, []
            # First, since a claim erases which host they were from. Keys open every box, so one box
            # that moves to a host in use brings none.
            added = 0
            if request.name is None or not (self._keys.records or request.copy_as):
                live = [owner for owner in owners.values() if request.name or owner.deleted_at is None]
                hosts = {owner.host.id for owner in live if self._may_claim(owner, request)}
                if hosts or not live:
                    added = await self._recover_keys(archive, hosts, problems)
            if request.name is None:
                return await self._recover_all(archive, owners, request, problems), added, problems
            return [await self._recover_box(archive, box_id, request, problems)], added, problems

    def _may_claim(self, owner: Owner, request: Recover) -> bool:
        return request.take_over or owner.released or owner.host.id == self._host.id

    async def _recover_all(
        self, archive: Archive, owners: dict[str, Owner], request: Recover, problems: list[Problem]
    ) -> list[Box]:
        boxes = []
        for box_id, owner in sorted(
            owners.items(), key=lambda item: item[1].settings.created_at, reverse=True
        ):
            is_here = any(box.id == box_id and not box.record.displaced_by for box in self._registry)
            try:
                if not is_here and await self._is_live(archive, box_id):
                    boxes.append(await self._recover_box(archive, box_id, request, problems))
            except NameTaken as error:
                problems.append(Problem(owner.settings.name, f"{error} Or: box recover {box_id} --as NEW"))
            except Exception as error:
                problems.append(Problem(owner.settings.name, str(explain(error))))
        return boxes

    async def _is_live(self, archive: Archive, box_id: str) -> bool:
        await self._uploads.wait_until_idle(box_id)  # A deletion may be on its way there.
        owner = await archive.owner(box_id)
        return owner is not None and owner.deleted_at is None

    async def _recover_box(
        self, archive: Archive, box_id: str, request: Recover, problems: list[Problem]
    ) -> Box:
        is_copy = request.copy_as is not None
        new_id = secrets.token_hex(16) if is_copy else box_id
        if not is_copy:
            await self._uploads.wait_until_idle(box_id)
        old_host_is_writing = False
        while True:
            owner = await archive.owner(box_id)
            if owner is None:
                raise NotFound("The box has just gone from the bucket.")
            name = valid_name(request.copy_as if request.copy_as is not None else owner.settings.name)
            with self._registry.reserving(name):
                if not (is_copy or self._may_claim(owner, request)):
                    raise Busy(
                        f"{name} belongs to the host {owner.host.name}, which has not released it. If that "
                        "host is lost, add --take-over. To leave it be and make a copy, add --as NEW."
                    )
                found: list[Problem] = []
                await self._catalog.set_fact(RECOVERING, new_id)
                try:
                    if old_host_is_writing:  # It could outrun every download, so it is shut out first.
                        await archive.update_owner(box_id, partial(self._claim, owner))
                    history = await self._read_history(archive, box_id, new_id, owner, found)
                    record = await self._fetch_disk(new_id, name, owner, history, found)
                    if not is_copy:
                        claimed = await archive.update_owner(box_id, partial(self._claim, owner))
                        record = replace(
                            record, next_version=claimed.next_version, next_automatic=claimed.next_automatic
                        )
                    box = await self._registry.add(record, list(history.values()))
                except Exception as error:
                    await self._volumes.delete(new_id)
                    if isinstance(error, _OwnerMovedOn):
                        old_host_is_writing = True
                        continue
                    raise
            problems += found
            self._uploads.request(box)
            return box

    def _claim(self, read: Owner, now: Owner | None) -> Owner:
        if now is None or (now.checkpoints, now.current, now.released) != (
            read.checkpoints,
            read.current,
            read.released,
        ):
            raise _OwnerMovedOn
        if now.host.id not in (read.host.id, self._host.id):
            raise _OwnerMovedOn
        return replace(now, host=self._host, released=False, deleted_at=None)

    async def _read_history(
        self, archive: Archive, box_id: str, new_id: str, owner: Owner, problems: list[Problem]
    ) -> dict[str, CheckpointRecord]:
        manifests: list[tuple[documents.Manifest, str]] = []

        async def read(name: str) -> None:
            try:
                manifests.append(
                    (await archive.manifest(box_id, owner.checkpoints[name]), owner.checkpoints[name])
                )
            except Damaged as error:
                problems.append(Problem(f"{owner.settings.name}@{name}", str(error)))

        await disks.each(owner.checkpoints, read)
        manifests.sort(key=lambda pair: pair[0].created_at)
        return {
            manifest.id: CheckpointRecord(
                box_id=new_id,
                id=manifest.id,
                position=position,
                parent=manifest.parent,
                kind=manifest.kind,
                comment=manifest.comment,
                created_at=manifest.created_at,
                snapshot=None,
                manifest=digest,
                stored_in=self._archives.location,
                stored_under=box_id,
            )
            for position, (manifest, digest) in enumerate(manifests)
        }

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
        for checkpoint in sorted(history.values(), key=lambda c: (c.id != owner.current, -c.position)):
            try:
                snapshot = await self._downloads.fetch(checkpoint, volume, name)
            except Damaged as error:
                problems.append(Problem(f"{name}@{checkpoint.id}", str(error)))
                continue
            history[checkpoint.id], parent = replace(checkpoint, snapshot=snapshot), checkpoint.id
            if owner.current not in (parent, None):
                notice = f"It was recovered from {parent}: {owner.current} is damaged in the bucket."
            break
        else:
            if owner.checkpoints:
                raise Damaged(f"No checkpoint of {name} is whole. {problems[0].message}")
            notice = "No checkpoint of it had reached the bucket, so its disk is new."
            problems.append(Problem(name, notice))
            image = await self._machines.image(valid_image(owner.settings.image), owner.settings.disk)
            snapshot = await self._volumes.add_image(volume, image)
        return BoxRecord(
            **{**asdict(owner.settings), "name": name},
            id=volume,
            intent="restart" if owner.settings.idle_seconds is None else None,
            head=await self._volumes.branch(volume, snapshot),
            parent=parent,
            next_version=owner.next_version,
            next_automatic=owner.next_automatic,
            notice=notice,
        )

    async def _recover_keys(self, archive: Archive, hosts: set[str], problems: list[Problem]) -> int:
        """Those of the boxes' last hosts: an earlier host may list a key that was removed since."""
        lists = []
        for host in (hosts or set(await archive.host_ids())) - {self._host.id}:
            try:
                lists.append(
                    await archive.keys(host) or documents.Keys(written_at=datetime.now(UTC), keys=[])
                )
            except (Damaged, NewerFormat) as error:
                problems.append(Problem("keys", str(error)))
        if not hosts:
            lists = sorted(lists, key=lambda keys: keys.written_at)[-1:]
        records = []
        for key in (key for keys in lists for key in keys.keys):
            try:
                records += [replace(record, added_at=key.added_at) for record in key_files.parse(key.line)]
            except Invalid:
                problems.append(
                    Problem("keys", f"The bucket holds a key that cannot be read: {key.line[:40]}")
                )
        return await self._keys.add(records)


async def _read_owners(archive: Archive, problems: list[Problem]) -> dict[str, Owner]:
    owners = {}

    async def read(box_id: str) -> None:
        try:
            if owner := await archive.owner(box_id):
                owners[box_id] = owner
            else:
                problems.append(Problem(box_id, f"The bucket's boxes/{box_id}/owner.json is missing."))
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
        names = sorted({owner.settings.name for owner in owners.values() if owner.deleted_at is None})
        held = f"It holds: {', '.join(names[:50])}." if names else "It holds none: check BOX_BUCKET."
        raise NotFound(
            " ".join([f"There is no box {wanted[:80]!r} in {bucket}.", held, *(p.message for p in unread)])
        )
    return live[0] if live else max(named, key=lambda box_id: named[box_id].deleted_at or datetime.now(UTC))
