"""Makes the bucket agree with the catalog about one box. Every step can be repeated."""

import asyncio
import contextlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from box_app.boxes.box import Box
from box_app.catalog.catalog import Catalog
from box_app.catalog.records import BoxRecord, CheckpointRecord
from box_app.identity.vault import Vault, ids
from box_app.replication import trail_backup
from box_app.replication.archives import Archives
from box_app.replication.order import History, newest_stored, points_before
from box_app.replication.pins import Pins
from box_app.replication.transfers import FILES_GONE, Transfers, manifest_of
from box_storage.archive import disks, leases, pruning
from box_storage.archive.archive import Archive
from box_storage.archive.documents import POINT, Entry, Host, Owner, Settings, Summary
from box_storage.errors import Damaged, NotOwner


@dataclass
class _Writing:
    """How the writing of one box's owner record stands."""

    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    # An archived box that is being brought back is no longer on offer to other hosts.
    is_returning: bool = False
    # Once the bucket is told of its deletion, any other write to its record would bring it back.
    is_buried: bool = False


class _NoOwnerRecord(Exception):
    pass


class Publisher:
    def __init__(
        self, catalog: Catalog, archives: Archives, transfers: Transfers, pins: Pins, vault: Vault, host: Host
    ) -> None:
        self._catalog = catalog
        self._archives = archives
        self._transfers = transfers
        self._pins = pins
        self._vault = vault
        self.host = host
        self._writings: WeakKeyDictionary[Box, _Writing] = WeakKeyDictionary()

    def is_buried(self, box: Box) -> bool:
        return self._writing(box).is_buried

    @contextlib.contextmanager
    def returning(self, box: Box) -> Iterator[None]:
        self._writing(box).is_returning = True
        try:
            yield
        finally:
            self._writing(box).is_returning = False

    async def publish(self, box: Box, on_progress: Callable[[], None], *, is_only_a_point: bool) -> History:
        """Raises NotOwner if the box's history in the bucket is no longer this host's to write."""
        archive = await self._archives.current()
        # What a copy has already found in the bucket holds only until the next prune.
        copied: dict[tuple[int, bool], dict[str, str]] = {}
        # A point needs no commit before its own.
        owner, history = (None, await self._history(box)) if is_only_a_point else await self.commit(box)
        if box.record.released:  # Another host may be about to take it.
            await self.publish_trails([box])
        while waiting := [
            each
            for each in history.values()
            if each.damage is None
            and not (self._archives.is_durable(each) and (owner is None or each.id in owner.checkpoints))
        ]:
            # This host's own come first: nothing else holds them.
            checkpoint = min(waiting, key=lambda each: (not each.is_local, each.position))
            points = filter(self._archives.is_durable, points_before(history, checkpoint))
            parent = next(points, history.get(checkpoint.parent or ""))
            async with leases.shared(archive) as lease:
                try:
                    digest = await self._transfers.store(
                        archive, checkpoint, parent, copied.setdefault(lease.epoch, {})
                    )
                except Damaged as error:
                    if await lease.is_undisturbed():  # Or a prune may have taken what it had just found.
                        await self._catalog.update_checkpoint(checkpoint, damage=str(error))
                except FILES_GONE:
                    if history.keys() <= (await self._history(box)).keys():
                        raise
                else:
                    if checkpoint.kind == "manual":
                        await self.publish_trails([box])
                    owner = await self._commit_stored(box, lease, [(checkpoint, digest)])
                on_progress()
            history = await self._history(box)
        return history

    async def publish_trails(self, boxes: Iterable[Box], *, whole: bool = False) -> None:
        archive = await self._archives.current()
        await disks.each(
            [box for box in boxes if not box.record.displaced_by],
            lambda box: trail_backup.store(archive, self.host.id, box.id, box.trail, whole=whole),
        )

    async def publish_noted(self, noted: set[Box]) -> None:
        await self.publish_trails(boxes := list(noted))
        archive = await self._archives.current()
        noted -= {
            box for box in boxes if box.record.displaced_by or trail_backup.is_stored(archive, box.trail)
        }

    async def publish_deletion(self, box: Box) -> None:
        def mark(present: Owner | None) -> Owner:
            if present and present.host.id != self.host.id:
                raise NotOwner(present.host.name)
            # Written even if there is none, so that a first write still on its way finds its place taken.
            owner = present or self._owner(None, box.record, {}, {}, is_away=False)
            owner = replace(owner, released=True, deleted_at=owner.deleted_at or box.clock.now())
            if not box.record.displaced_by:  # A policy tightened just now must hold if it is recovered.
                owner = replace(
                    owner,
                    settings=replace(owner.settings, name=box.name, config=box.record.config),
                    secrets=_kept(owner, box.record),
                )
            return pruning.purged(owner) if box.record.purge or present is None else owner

        async with self._writing(box).turn:
            self._writing(box).is_buried = True
            archive = await self._archives.current()
            await self._pins.store(archive)
            if not (await archive.update_owner(box.id, mark)).purged:
                await self.publish_trails([box])

    async def commit(self, box: Box) -> tuple[Owner, History]:
        """Writes the owner record. It then pins, against any prune, all that the box counts on in the bucket.

        That includes what it has through another's record, as a copy does, or through a checkpoint that it
        has forgotten. Those get manifests of their own first.
        """
        archive = await self._archives.current()
        while unpinned := await self._unpinned(archive, box):
            async with leases.shared(archive) as lease:
                await self._commit_stored(box, lease, await self._copy_manifests(archive, unpinned))
        return await self._commit(box, {})

    async def _unpinned(self, archive: Archive, box: Box) -> list[CheckpointRecord]:
        here = [
            each
            for each in (await self._history(box)).values()
            if each.stored_in == self._archives.location and each.damage is None
        ]
        if not here or self._writing(box).is_buried:
            return []
        if (owner := await archive.owner(box.id)) and owner.host.id != self.host.id:
            raise NotOwner(owner.host.name)
        listed = owner.checkpoints if owner else {}
        return [each for each in here if each.stored_under != box.id or each.id not in listed]

    async def _copy_manifests(
        self, archive: Archive, checkpoints: list[CheckpointRecord]
    ) -> list[tuple[CheckpointRecord, str]]:
        """A prune deletes manifests before chunks, so one that is there has its chunks, if admitted."""
        copies = []

        async def copy(each: CheckpointRecord) -> None:
            try:
                original = await archive.manifest(each.stored_under or "", each.manifest or "")
            except Damaged as error:
                if each.is_local:
                    return await self._catalog.update_checkpoint(each, stored_in=None)
                return await self._catalog.update_checkpoint(each, damage=str(error))
            manifest = manifest_of(each, original.disk, original.vm.files if original.vm else {})
            if each.manifest and each.stored_under == each.box_id and manifest == original:
                copies.append((each, each.manifest))  # Written again, it could outlast its pruned chunks.
            else:
                copies.append((each, await archive.put_manifest(each.box_id, manifest)))

        await disks.each(checkpoints, copy)
        return copies

    async def _commit_stored(
        self, box: Box, lease: leases.Lease, stored: Sequence[tuple[CheckpointRecord, str]]
    ) -> Owner:
        digests = {checkpoint.id: digest for checkpoint, digest in stored}
        is_admitted = await lease.admits(manifests=[(box.id, digest) for digest in digests.values()])
        owner, _ = await self._commit(box, digests if is_admitted else {})
        if await lease.is_undisturbed():
            for checkpoint, digest in stored:
                await self._catalog.update_checkpoint(
                    checkpoint, manifest=digest, stored_in=self._archives.location, stored_under=box.id
                )
        return owner

    async def _commit(self, box: Box, stored: Mapping[str, str]) -> tuple[Owner, History]:
        """Adds manifests that have just been stored."""
        archive = await self._archives.current()
        survivors: dict[str, str] | None = None

        def change(present: Owner | None) -> Owner:
            if present is None and survivors is None:
                raise _NoOwnerRecord
            return self._owner(present, record, history, {**(survivors or {}), **stored}, is_away)

        async with self._writing(box).turn:
            if self._writing(box).is_buried:
                box.require_present()
            record = box.record
            is_away = record.state == "archived" and not self._writing(box).is_returning
            history = await self._history(box)
            await self._pins.store(archive)
            try:
                return await archive.update_owner(box.id, change), history
            except _NoOwnerRecord:
                survivors = await self._survivors(archive, record, history)
                return await archive.update_owner(box.id, change), history

    def _writing(self, box: Box) -> _Writing:
        return self._writings.setdefault(box, _Writing())

    async def _history(self, box: Box) -> History:
        return {each.id: each for each in await self._catalog.checkpoints(box.id)}

    async def _survivors(self, archive: Archive, record: BoxRecord, history: History) -> dict[str, str]:
        """What a record that has been lost must list again at once: a prune frees whatever it leaves out."""
        found = await archive.manifest_digests(record.id)
        own = {
            each.id: each.manifest for each in history.values() if each.manifest and each.manifest in found
        }
        for digest in found.keys() - own.values():
            with contextlib.suppress(Damaged):
                series, number = re.findall(r"\D+|\d+", (await archive.manifest(record.id, digest)).id)
                following = {"v": record.next_version, POINT: record.next_point}
                if int(number) >= following.get(series, record.next_automatic):
                    raise NotOwner("that wrote its later checkpoints")
        return own

    def _owner(
        self,
        present: Owner | None,
        record: BoxRecord,
        history: History,
        stored: Mapping[str, str],
        is_away: bool,
    ) -> Owner:
        if present and (present.host.id != self.host.id or _has_diverged(present, record, history)):
            raise NotOwner(present.host.name)
        manifests = {name: entry.manifest for name, entry in (present.checkpoints if present else {}).items()}
        manifests |= stored
        listed = {
            each.id: Entry(
                manifests[each.id],
                each.parent,
                each.created_at,
                Summary(each.kind, each.written, each.comment, each.machine, each.name),
            )
            for each in history.values()
            if each.id in manifests
        }
        current = newest_stored(history, record.parent, listed)
        return Owner(
            host=self.host,
            settings=Settings(**{name: getattr(record, name) for name in Settings.__struct_fields__}),
            epoch=record.epoch,
            released=is_away and record.released and current == record.parent,
            current=current,
            asleep=is_away and current == record.parent and record.machine is not None,
            next_version=record.next_version,
            next_automatic=record.next_automatic,
            next_point=record.next_point,
            checkpoints=listed,
            unstored={
                name: each.created_at
                for name, each in history.items()
                if not (name in listed or each.is_point)
            },
            secrets=_kept(present, record) | self._vault.values(record.config),
        )


def _kept(owner: Owner | None, record: BoxRecord) -> dict[str, str]:
    """The bucket's values of the secrets that the box still has, even if this host has lost them."""
    wanted = ids([record.config])
    return {name: value for name, value in (owner.secrets if owner else {}).items() if name in wanted}


def _has_diverged(owner: Owner, record: BoxRecord, history: History) -> bool:
    """Whether a copy of this BOX_HOME has written history of its own, before the bucket had a witness."""
    if (
        owner.purged
        or owner.epoch > record.epoch
        or owner.next_version > record.next_version
        or owner.next_automatic > record.next_automatic
        or owner.next_point > record.next_point
    ):
        return True
    return any(
        name in history and history[name].created_at != each.created_at
        for name, each in owner.checkpoints.items()
    )
