"""Fills an empty database from the bucket and from this host. The others then add what only they know."""

from collections import defaultdict

from msgspec.structs import asdict

from box_app.boxes.registry import Registry
from box_app.catalog.records import BoxRecord
from box_app.fleet.leases import lease_key
from box_app.fleet.membership import Membership
from box_app.fleet.tables import Tables
from box_app.fleet.tables.directory import ALWAYS, Listed, Row
from box_app.operations.descriptions import describe
from box_app.replication.archives import Archives
from box_app.replication.owners import read_owners
from box_client.errors import Busy
from box_client.types import Problem, Rebuilt
from box_storage.archive import disks
from box_storage.archive.archive import Archive
from box_storage.archive.documents import HostLease, Owner

AT_A_TIME = 1000


class Rebuilder:
    def __init__(
        self, tables: Tables, registry: Registry, archives: Archives, membership: Membership
    ) -> None:
        self._tables = tables
        self._registry = registry
        self._archives = archives
        self._membership = membership

    async def rebuild(self) -> Rebuilt:
        tables, archive = self._tables, await self._archives.current()
        await tables.database.migrate()
        async with tables.database.founding() as connection:
            await tables.replica.require_no_fleet(connection)
        problems: list[Problem] = []
        members, owners = await self._members(archive), await read_owners(archive, problems)
        by_host, names = defaultdict(list), set()
        for box_id, owner in sorted(
            owners.items(), key=lambda each: each[1].settings.created_at, reverse=True
        ):
            if owner.deleted_at or owner.host.id not in members:
                continue
            if (name := owner.settings.name) in names:
                problems.append(
                    Problem(name, f"A later box has its name. Try: box recover {box_id} --as NEW")
                )
            else:
                by_host[owner.host.id].append(self._row(box_id, owner))
                names.add(name)
        # A host that was removed has no boxes. Any other that has none registers by itself.
        hosts = {host_id: members[host_id] for host_id in by_host}
        async with tables.database.founding() as connection:
            await tables.replica.require_no_fleet(connection)
            if await tables.replica.found(connection, tables.replica.fleet_id) != tables.replica.fleet_id:
                raise Busy("Another fleet has just been started in the database.")
            leftovers = {box_id: each.leftover_of for box_id, each in owners.items() if each.leftover_of}
            await tables.handovers.restore_leftovers(connection, leftovers)
            for host_id, lease in hosts.items():
                await tables.hosts.expect(connection, host_id, lease.name, lease.seconds)
                for start in range(0, len(by_host[host_id]), AT_A_TIME):
                    await tables.directory.put(
                        connection, host_id, by_host[host_id][start : start + AT_A_TIME]
                    )
        await self._membership.register()
        return Rebuilt(len(await tables.hosts.states()), len(names), problems)

    async def _members(self, archive: Archive) -> dict[str, HostLease]:
        async def read(host_id: str) -> None:
            lease, _ = await archive.read(lease_key(host_id), HostLease)
            if lease and lease.fleet == self._tables.replica.fleet_id:
                members[host_id] = lease

        members: dict[str, HostLease] = {}
        await disks.each(await archive.host_ids(), read)
        return members

    def _row(self, box_id: str, owner: Owner) -> Row:
        settings = owner.settings
        record = BoxRecord(
            **asdict(settings),
            id=box_id,
            state="archived" if owner.released else "stopped",
            rested_at=max(
                (each.created_at for each in owner.checkpoints.values()), default=settings.created_at
            ),
        )
        is_always_on = settings.idle_seconds is None and not owner.released
        due_at = ALWAYS if is_always_on else settings.config.due_at
        listed = Listed(describe(self._registry.unlisted(record)), record.rested_at, e2b=record.config.e2b)
        return Row(box_id, owner.epoch, due_at, False, listed, {})
