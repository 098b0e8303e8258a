"""Takes boxes on: from a host that hands one over, or from one that is down.

The box's owner record in the bucket is changed by compare-and-swap, so only one host gets each epoch. It is
taken only if its host has released it, or the database has evicted that host.
"""

import asyncio
import contextlib
from datetime import UTC, datetime
from functools import partial
from types import NoneType

import structlog
from msgspec.structs import replace

from box_app.base import metrics
from box_app.boxes import changes, sandboxes
from box_app.boxes.box import Box
from box_app.boxes.registry import Registry
from box_app.catalog.catalog import Catalog
from box_app.catalog.records import BoxRecord, CheckpointRecord
from box_app.features.wakes import without_spent_runs
from box_app.fleet.images import FleetImages
from box_app.fleet.leftovers import Leftovers
from box_app.fleet.listing import Listing
from box_app.fleet.peers import messages
from box_app.fleet.peers.dialling import Dialler, NotBegun, Peer
from box_app.fleet.peers.link import LinkLost
from box_app.fleet.placement import Placement, Unsuitable
from box_app.fleet.tables import Tables
from box_app.fleet.tables.directory import ALWAYS, Entry, Place
from box_app.fleet.tables.handovers import Loss
from box_app.operations.recovery.claiming import Claimer, OwnerMovedOn
from box_app.operations.recovery.reading import with_point_kept
from box_app.power.power import Power
from box_app.replication.archives import Archives
from box_app.replication.uploads import Uploads
from box_client.errors import Busy
from box_client.types import BoxInfo
from box_client.units import format_duration
from box_storage.archive.documents import Config, Host, Network, Owner, Settings
from box_storage.single_flight import SingleFlight

log = structlog.get_logger()


class Arrivals:
    def __init__(
        self,
        host: Host,
        tables: Tables,
        catalog: Catalog,
        registry: Registry,
        archives: Archives,
        claimer: Claimer,
        uploads: Uploads,
        power: Power,
        listing: Listing,
        leftovers: Leftovers,
        images: FleetImages,
        placement: Placement,
        dialler: Dialler,
    ) -> None:
        self._host = host
        self._tables = tables
        self._catalog = catalog
        self._registry = registry
        self._archives = archives
        self._claimer = claimer
        self._uploads = uploads
        self._power = power
        self._listing = listing
        self._leftovers = leftovers
        self._images = images
        self._placement = placement
        self._dialler = dialler
        self._taking = SingleFlight[str, None]()
        self._rehousing = SingleFlight[str, None]()

    async def rehouse(self, place: Place) -> None:
        """Has some host take a box whose own is down."""

        async def take_on(peer: Peer) -> None:
            if peer.id == self._host.id:
                return await self.take(place.box_id)
            try:
                await self._dialler.ask(peer, messages.Take(place.box_id), NoneType)
            except LinkLost as error:  # Asking twice does no harm.
                raise NotBegun(str(error)) from None
            except Busy as error:
                raise Unsuitable(str(error)) from None

        await self._rehousing.run(
            place.box_id,
            partial(self._placement.on_first_with_room, take_on, place.memory, unwanted=[place.host_id]),
        )

    async def take(self, box_id: str) -> None:
        """Afterwards the directory is right about the box: it is here, on a host that is up, or gone."""
        await self._taking.run(box_id, partial(self._take, box_id, None))

    async def accept(self, request: messages.HandOver) -> BoxInfo:
        async def take() -> None:
            has_begun.set()
            await self._take(request.box_id, request)

        has_begun = asyncio.Event()
        while not has_begun.is_set():  # It may first find itself sharing a run that knows of no hand-over.
            await self._taking.run(request.box_id, take)
        if (box := self._registry.with_id(request.box_id)) is None or box.is_lost:
            raise Busy("The box was used on its own host meanwhile, so it stays there.")
        if request.held_until:
            await box.apply(changes.Hold(request.held_until))
        if request.state != "archived":
            bringing = (
                self._power.ensure_running if request.state == "running" else self._power.make_reachable
            )
            await self._power.operate(box, "move", partial(bringing, box), "it has moved here")
        await self._listing.settle(box.name)
        return self._listing.row_of(box).listed.info

    async def close(self) -> None:
        await self._rehousing.close()
        await self._taking.close()

    async def _take(self, box_id: str, handed: messages.HandOver | None) -> None:
        self._registry.lease.require()
        if (box := self._registry.with_id(box_id)) is None or box.is_lost:
            while True:
                with contextlib.suppress(OwnerMovedOn):
                    box = await self._claim(box_id, handed)
                    break
        if box:
            self._listing.note(box, is_unlisted=True)
            await self._listing.flush()

    async def _claim(self, box_id: str, handed: messages.HandOver | None) -> Box | None:
        tables, archive = self._tables, await self._archives.current()
        if (entry := await tables.directory.entry(box_id)) is None:
            return None
        place = entry.place
        # In this order, since its row goes once the bucket has been told.
        is_deleted = await self._catalog.is_deleting(box_id)
        owner = await archive.owner(box_id)
        if owner is None and place.is_down:
            owner = await archive.update_owner(box_id, lambda present: present or _owner_from(entry))
        if is_deleted or owner is None or owner.purged or owner.deleted_at:
            if place.is_down or place.host_id == self._host.id:
                await self._listing.unlist(place)
            return None
        # A host that is lost may have renamed the box, and told only one of the two.
        owner = replace(owner, settings=replace(owner.settings, name=place.name))
        loss = None
        if owner.host.id != self._host.id and not (handed and owner.released):
            loss = await tables.handovers.evict(owner.host.id, box_id, owner.epoch)
            if loss is None:
                await tables.directory.follow(box_id, owner.host.id, owner.epoch)
                return None
        await self._leftovers.make_way(box_id, place.name)
        if not owner.checkpoints:
            await self._images.fetch(owner.settings.image)
        # A host that hands a box over has stored all that it knew.
        is_cut_short = not (handed or owner.released)
        firings = (
            await tables.handovers.firings(box_id) if is_cut_short and owner.settings.config.wakes else {}
        )

        def amend(record: BoxRecord, history: list[CheckpointRecord]) -> BoxRecord:
            is_meant_to_run = handed.state == "running" if handed else entry.row.due_at == ALWAYS
            last = next((each for each in history if each.id == record.parent), None)
            notice = _what_happened(loss, entry, self._host, last) if loss and not owner.released else None
            if is_cut_short and record.machine and not loss:
                notice = "Its move was cut short, so it lost its processes. Its disk is whole."
            is_damaged = record.parent != with_point_kept(owner).current  # Its notice says so.
            return replace(
                record,
                config=_caught_up(without_spent_runs(record.config, firings), entry)
                if is_cut_short
                else record.config,
                # Its last host may have resumed those processes, and they must not do the same work twice.
                machine=None if is_cut_short else record.machine,
                released=handed.state == "archived" if handed else owner.released,
                intent="restart" if is_meant_to_run else None,
                notice=record.notice if is_damaged else notice,
            )

        box = await self._claimer.take(
            archive, box_id, owner, entry.row.secrets, amend, with_trail=not handed
        )
        if box.record.released or box.record.config != owner.settings.config:
            self._uploads.request(box)
        box.note("moved", source=owner.host.name, host=self._host.name, notice=box.record.notice)
        (metrics.failovers if loss else metrics.moves).inc()
        log.info("arrived", box=box.name, source=owner.host.name, was_lost=bool(loss))
        return box


def _caught_up(config: Config, entry: Entry) -> Config:
    """The directory hears of a change before the bucket does. No box must go for what was taken back."""
    info = entry.row.listed.info
    later = max(config.expires_at, info.expires_at) if config.expires_at and info.expires_at else None
    return replace(
        config, labels=info.labels, expires_at=later, e2b=sandboxes.safer(config, entry.row.listed.e2b)
    )


def _what_happened(loss: Loss, entry: Entry, here: Host, last: CheckpointRecord | None) -> str:
    state = entry.row.listed.info.state
    when = f"At {_time(loss.last_heard)} its" if loss.last_heard else "Its"
    processes = " without its processes" * (state in ("running", "asleep"))
    happened = f"{when} host {loss.host_name} was lost, so it moved to {here.name}{processes}."
    kept = f"If {loss.host_name} returns, later work is kept as a checkpoint."
    if last is None:
        return f"{happened} {kept}"
    disk = f"Its disk is as it was at {_time(last.created_at)} ({last.id})"
    until = loss.last_heard if state == "running" else entry.row.listed.rested_at
    if entry.row.listed.is_saved and entry.row.listed.info.checkpoint == last.id:
        return f"{happened} {disk}, and had not changed since, so no work was lost."
    if until is None:
        return f"{happened} {disk}. {kept}"
    lost = format_duration(max(round((until - last.created_at).total_seconds()), 1))
    return f"{happened} {disk}, so it lost up to about {lost} of work. {kept}"


def _time(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def _owner_from(entry: Entry) -> Owner:
    """For a box whose host died before the bucket had heard of it."""
    info, place = entry.row.listed.info, entry.place
    config = Config(
        public=info.public,
        public_ports=info.public_ports,
        before_sleep=info.before_sleep,
        after_wake=info.after_wake,
        labels=info.labels,
        env=info.env,
        network=Network(info.network.mode, info.network.allow, info.network.deny),
        user=info.user,
        workdir=info.workdir,
        expires_at=info.expires_at,
        auto_wake=info.auto_wake,
        all_ports_public=info.all_ports_public,
        e2b=entry.row.listed.e2b,
    )
    sizes = info.memory, info.cpus, info.disk, info.idle_seconds
    settings = Settings(
        info.name,
        info.image,
        *sizes,
        info.created_at,
        config,
        created_by=info.created_by,
        forked_from=info.parent,
    )
    return Owner(host=Host(place.host_id, place.host_name), settings=settings, epoch=entry.row.epoch)
