"""Brings a host into its fleet: for the first time, at each start, and after it was taken for dead."""

import os
import secrets
import socket
from collections.abc import Callable, Collection

import structlog
from msgspec.structs import replace

from box_app.auth.url_logins import UrlLogins
from box_app.boxes.lease import uptime
from box_app.boxes.registry import Registry
from box_app.catalog.catalog import Catalog
from box_app.catalog.records import KeyRecord, TokenRecord
from box_app.config.settings import Settings
from box_app.fleet.credentials import COOKIE_KEY, SSH_HOST_KEY
from box_app.fleet.images import SharedImage
from box_app.fleet.leases import LeaseKeeper
from box_app.fleet.listing import Listing
from box_app.fleet.peers.trust import Member, Trust
from box_app.fleet.tables import Tables
from box_app.fleet.tables.database import Connection
from box_app.fleet.tables.hosts import Introduction, Renewal, Report
from box_app.fleet.tables.replica import FACT, Changes, Copy, Kind
from box_app.identity import shared_secrets
from box_app.identity.host_key import HostKey
from box_app.identity.tokens import ADMIN, admin_of
from box_app.identity.vault import Vault
from box_app.operations.recovery.recovery import ADOPTED_HOSTS
from box_app.replication.archives import Archives
from box_client.errors import Invalid, NameTaken
from box_storage.archive.access import SharedSecret
from box_storage.archive.archive import Archive
from box_storage.archive.documents import Fleet

KEY_SIZE = 32
REGISTERING_DEADLINE = 15
ONLY_WITH_ITS_FLEET = (
    "This host is in a fleet, which may have started its boxes elsewhere, and BOX_FLEET is not set. Set it. "
    "To take the host out of the fleet, run `box host drain` and `box host remove` first."
)

log = structlog.get_logger()


def fleet_key(fleet_id: str) -> str:
    """A fleet's own documents lie where those of a host with its id would."""
    return f"hosts/{fleet_id}/fleet.json"


async def require_no_fleet(catalog: Catalog) -> None:
    """For a service with no BOX_FLEET. One that has left its fleet keeps none of the fleet's credentials."""
    if await catalog.fact(FACT):
        if await catalog.epochs():
            raise Invalid(ONLY_WITH_ITS_FLEET)
        await catalog.set_fact(FACT, "")


class Membership:
    def __init__(
        self,
        settings: Settings,
        own: Introduction,
        report: Callable[[], Report],
        tables: Tables,
        catalog: Catalog,
        registry: Registry,
        archives: Archives,
        host_key: HostKey,
        url_logins: UrlLogins,
        vault: Vault,
        trust: Trust,
        listing: Listing,
        keeper: LeaseKeeper,
    ) -> None:
        # Set by each registration. Whoever brings the catalog and the directory into line clears it.
        self.is_unsettled = False
        self._settings = settings
        self._vault = vault
        self._own = own
        self._report = report
        self._tables = tables
        self._catalog = catalog
        self._registry = registry
        self._archives = archives
        self._host_key = host_key
        self._url_logins = url_logins
        self._trust = trust
        self._listing = listing
        self._keeper = keeper

    async def join(self) -> None:
        """Brings this host's boxes, tokens and keys along, all in one transaction or not at all."""
        tables, archive = self._tables, await self._shareable_archive()
        await tables.database.migrate()
        boxes = list(self._registry.owned())
        async with tables.database.founding() as connection:
            fleet_id = await tables.replica.found(connection, proposed := secrets.token_hex(16))
            if fleet_id == proposed:
                await archive.write(fleet_key(fleet_id), Fleet(os.urandom(KEY_SIZE)))
            if (fleet := (await archive.read(fleet_key(fleet_id), Fleet))[0]) is None:
                raise Invalid(
                    f"The fleet in {tables.database.label} has another bucket than "
                    f"{self._archives.location.url}. Set BOX_BUCKET as its other hosts have it."
                )
            tables.sealing.key = fleet.key
            present = await tables.replica.read(connection)
            await self._introduce(connection)
            taken = await tables.directory.taken(connection, self._own.id, [box.name for box in boxes])
            await tables.replica.write(connection, await self._belongings(present, taken))
            if await tables.directory.put(connection, self._own.id, list(map(self._listing.row_of, boxes))):
                raise NameTaken("A box was made in the fleet with a name that this host has. Start it again.")
            copy = await tables.replica.read(connection)
        await tables.replica.begin(copy)
        log.info("joined the fleet", boxes=len(boxes))

    async def forget_own_credentials(self) -> None:
        """The fleet has them now. Here they would miss their revocation."""
        for token in await self._catalog.tokens():
            await self._catalog.remove_token(token.name)
        for key in await self._catalog.keys():
            await self._catalog.remove_key(key.fingerprint)
        if await self._catalog.fact(shared_secrets.FACT):
            await self._catalog.set_fact(shared_secrets.FACT, "")

    async def register(self) -> None:
        """Learns which boxes it has lost, and only then takes up its lease."""
        tables, own = self._tables, self._own
        await tables.database.migrate()
        await tables.replica.refresh()
        epochs, asked_at = await self._catalog.epochs(), uptime()
        async with tables.database.transaction(REGISTERING_DEADLINE) as connection:
            if self._trust.members.get(own.id) != (member := Member(own.name, self._trust.certificate)):
                await tables.replica.write(connection, {("host", own.id): member})
            renewal = await self._introduce(connection)
            lost = await tables.handovers.lost_by(connection, own.id, epochs)
        evictions = self._registry.lease.evictions
        evictions |= {box_id: max(epoch, evictions.get(box_id, epoch)) for box_id, epoch in lost.items()}
        self._keeper.accept(renewal, asked_at)
        self.is_unsettled = True
        await tables.replica.refresh()

    async def _introduce(self, connection: Connection) -> Renewal:
        hosts = self._tables.hosts
        is_emulating_unasked = self._own.accelerator == "tcg" and self._settings.accelerator is None
        if is_emulating_unasked and await hosts.any_has_kvm(connection):
            raise Invalid(
                "The fleet's boxes run on KVM, which is not working on this host: see `box doctor`. To "
                "emulate them here, which is slow and is no security boundary, set BOX_ACCELERATOR=tcg."
            )
        return await hosts.register(
            connection, self._own, self._report(), socket.gethostname(), self._keeper.renewed
        )

    async def _shareable_archive(self) -> Archive:
        if self._settings.has_bucket_in_home:
            raise Invalid(
                "A fleet needs a bucket that all its hosts reach. Set BOX_BUCKET=s3://BUCKET/PREFIX."
            )
        if not (archive := await self._archives.current()).fences_hosts:
            raise Invalid("The bucket ignores conditional writes, so a fleet cannot use it. See docs/s3.md.")
        return archive

    async def _belongings(self, fleet: Copy, taken_boxes: Collection[str]) -> Changes:
        """Raises if any has a name that the fleet uses for something else."""
        own, find = self._own, fleet.get
        tokens = [
            replace(token, name=admin_of(own.name)) if token.name == ADMIN else token
            for token in await self._catalog.tokens()
        ]
        keys = await self._catalog.keys()
        shared = await shared_secrets.stored_in(self._catalog, self._vault)
        names = {each.id: name for name, each in fleet.all("token", TokenRecord).items()}
        clashes = {
            "boxes": list(taken_boxes),
            "tokens": [
                each.name
                for each in tokens
                if each.name in names.values() and each.id not in names and each.name != admin_of(own.name)
            ],
            "keys, with other scopes,": [
                each.fingerprint
                for each in keys
                if (found := find("key", each.fingerprint, KeyRecord)) and found.scope != each.scope
            ],
            "shared secrets": [
                name
                for name, each in shared.items()
                if (theirs := find("secret", name, SharedSecret)) and theirs.id != each.id
            ],
            "images": [
                each.name
                for each in await self._catalog.images()
                if (image := find("image", each.name, SharedImage))
                and image.record.created_at != each.created_at
            ],
        }
        if found_clashes := [f"the {kind} {', '.join(each[:20])}" for kind, each in clashes.items() if each]:
            raise NameTaken(
                f"This host cannot join, because the fleet also has {', and '.join(found_clashes)}. "
                "Nothing has changed. Remove them on one side, or fork a box to a new name, and start again."
            )
        brought: dict[tuple[Kind, str], object] = {
            ("fact", SSH_HOST_KEY): self._host_key.key.export_private_key().decode(),
            ("fact", COOKIE_KEY): self._url_logins.key,
            **{("key", each.fingerprint): each for each in keys},
            **{("secret", name): each for name, each in shared.items()},
        }
        adopted = f"{find('fact', ADOPTED_HOSTS, str) or ''} {await self._catalog.fact(ADOPTED_HOSTS) or ''}"
        return {
            ("fact", ADOPTED_HOSTS): adopted.strip(),
            **{
                (kind, key): value
                for (kind, key), value in brought.items()
                if key not in fleet.entries.get(kind, {})
            },
            **{("token", each.name): each for each in tokens if each.id not in names},
            ("host", own.id): Member(own.name, self._trust.certificate),
        }
