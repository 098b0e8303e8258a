"""A host's lease, which lets it run boxes, and the watch that each host keeps on the others' leases.

A lease has two witnesses. A host renews it in the database or, failing that, in the bucket. So neither being
down stops a box. Another host ends it only after seeing both unchanged for its whole length, and only then
may its boxes be taken. Each host times that by its own uptime, so no two clocks need agree.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import NamedTuple, NoReturn

import structlog
from msgspec.structs import replace

from box_app.base.tasks import Tasks
from box_app.boxes.lease import Lease, uptime
from box_app.fleet.tables.database import DEADLINE
from box_app.fleet.tables.hosts import HostRow, HostTable, Renewal, Report
from box_app.fleet.tables.replica import Replica
from box_app.replication.archives import Archives
from box_client.errors import BoxError, DatabaseDown
from box_storage.archive.documents import Host, HostLease
from box_storage.errors import StorageError

# As shares of a lease: how often it is renewed, how much of it its host uses, and how little may be left
# before the host turns to the bucket. The part that it does not use is for its boxes to go to sleep in.
BEAT, USED, LOW = 0.1, 0.8, 0.55
CUT_OFF = "it can reach neither its fleet's database nor its bucket"
DECLARED_DOWN = "its fleet has taken it for dead, and it cannot ask the database which boxes it still has"
REMOVED = "it has been removed from its fleet. To have it join again, restart its service"

log = structlog.get_logger()


class _Revoked(Exception):
    pass


class _Renewed(Exception):
    pass


def lease_key(host_id: str) -> str:
    return f"hosts/{host_id}/lease.json"


class LeaseKeeper:
    def __init__(
        self,
        host: Host,
        seconds: float,
        lease: Lease,
        hosts: HostTable,
        replica: Replica,
        archives: Archives,
        report: Callable[[], Report],
    ) -> None:
        self.seconds = seconds
        self.state = "up"
        # The last renewal that the database has confirmed to this process.
        self.renewed = 0
        self._host = host
        self._lease = lease
        self._hosts = hosts
        self._replica = replica
        self._archives = archives
        self._report = report

    def accept(self, renewal: Renewal, asked_at: float) -> None:
        self.renewed, self.state = renewal
        if self.state == "removed":
            log.warning("removed from the fleet")
            self._lease.give_up(REMOVED)
        else:
            self._extend(asked_at)

    async def renew_in_database(self, register: Callable[[], Awaitable[None]]) -> None:
        """Until the host is removed."""
        said, is_registered = None, bool(self.renewed)
        while self.state != "removed":
            asked_at = uptime()
            try:
                deadline = min(DEADLINE, self.seconds / 2)
                if is_registered and (
                    renewal := await self._hosts.renew(self._host.id, self.renewed, self._report(), deadline)
                ):
                    self.accept(renewal, asked_at)
                else:
                    # If the answer is lost, a plain renewal would pass with no word of the boxes it lost.
                    is_registered = False
                    await register()
                    is_registered = True
            except BoxError as error:
                if not isinstance(error, DatabaseDown) and said != (said := str(error)):
                    log.warning("registering failed", cause=said)
            await asyncio.sleep(self.seconds * BEAT)

    async def stand_by(self) -> NoReturn:
        while True:
            if self._lease.seconds_left < self.seconds * LOW and self.state != "removed":
                await self.renew_in_bucket()
            await asyncio.sleep(self.seconds * BEAT)

    async def renew_in_bucket(self) -> None:
        asked_at = uptime()
        try:
            async with asyncio.timeout(self.seconds / 2):
                await self._write(self.renewed, is_settled=False)
        except (StorageError, TimeoutError):
            return
        except _Revoked:
            self._lease.why_not = DECLARED_DOWN
        else:
            if self.state != "removed":
                self._extend(asked_at)

    async def lift_revocation(self, renewed: int) -> None:
        """Only once the catalog has the boxes lost as of that renewal, so that a restart knows them too."""
        with contextlib.suppress(_Revoked):
            await self._write(renewed, is_settled=True)

    async def _write(self, renewed: int, *, is_settled: bool) -> None:
        def renew(present: HostLease | None) -> HostLease:
            revoked_after = present.revoked_after if present else None
            if revoked_after is not None and revoked_after >= renewed:
                raise _Revoked
            return HostLease(
                fleet=self._replica.fleet_id,
                name=self._host.name,
                seconds=self.seconds,
                beat=present.beat + 1 if present else 1,
                renewed_at=self._report().clock,
                revoked_after=None if is_settled else revoked_after,
            )

        await (await self._archives.current()).update(lease_key(self._host.id), HostLease, renew)

    def _extend(self, asked_at: float) -> None:
        self._lease.extend(asked_at + self.seconds * USED)
        self._lease.why_not = CUT_OFF


class _Watch(NamedTuple):
    renewed: int
    task: asyncio.Task[None]


class LeaseWatcher:
    def __init__(self, host_id: str, hosts: HostTable, replica: Replica, archives: Archives) -> None:
        self._host_id = host_id
        self._hosts = hosts
        self._replica = replica
        self._archives = archives
        self._watches: dict[str, _Watch] = {}
        self._tasks = Tasks()

    async def watch_late_hosts(self) -> None:
        late = {host.id: host for host in await self._hosts.late() if host.id != self._host_id}
        for host_id, watch in list(self._watches.items()):
            if watch.task.done() or host_id not in late or late[host_id].renewed != watch.renewed:
                self._watches.pop(host_id).task.cancel()
        for host in late.values():
            if host.id not in self._watches:
                self._watches[host.id] = _Watch(
                    host.renewed, self._tasks.spawn(self._watch(host), "watching")
                )

    async def close(self) -> None:
        await self._tasks.close()

    async def _watch(self, host: HostRow) -> None:
        def revoke(present: HostLease | None) -> HostLease:
            if (present := present or unwritten).beat != seen.beat:
                raise _Renewed
            return replace(present, revoked_after=max(present.revoked_after or 0, host.renewed))

        async def read() -> HostLease:
            return (await archive.read(key, HostLease))[0] or unwritten

        key, unwritten = lease_key(host.id), HostLease(self._replica.fleet_id, host.name, host.lease)
        with contextlib.suppress(_Renewed, DatabaseDown):
            try:
                archive = await self._archives.current()
                seen = await read()
                ends_at = uptime() + max(host.lease, seen.seconds)
                while (left := ends_at - uptime()) > 0:
                    await asyncio.sleep(min(left, host.lease * BEAT * 2))
                    if (await read()).beat != seen.beat:
                        raise _Renewed
                await archive.update(key, HostLease, revoke)
            except StorageError:  # Its boxes could not start elsewhere anyway.
                return await asyncio.sleep(host.lease * BEAT)
            if await self._hosts.declare_down(host, seen.renewed_at):
                log.warning("host down", host=host.name)
