"""Keeps the directory's rows of this host's boxes up to date. No box waits for that for long."""

import asyncio
import contextlib
import itertools
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Mapping
from datetime import datetime, timedelta
from typing import NoReturn
from weakref import WeakKeyDictionary

import structlog
from msgspec.structs import replace

from box_app.boxes import changes
from box_app.boxes.box import Box
from box_app.boxes.lease import uptime
from box_app.boxes.registry import Registry
from box_app.fleet.credentials import Grantee
from box_app.fleet.tables import claims
from box_app.fleet.tables.database import Database
from box_app.fleet.tables.directory import ALWAYS, Directory, Listed, Place, Row
from box_app.fleet.tables.replica import Changes, Replica
from box_app.identity.callers import Caller
from box_app.identity.quotas import Claim, cpus_of, limited_scopes
from box_app.identity.tokens import Tokens
from box_app.identity.vault import Vault
from box_app.operations.descriptions import describe
from box_client.errors import DatabaseDown
from box_storage.single_flight import NextFlight

AT_A_TIME = 500
PAUSE, RETRY_INTERVAL = 0.05, 1
SETTLING_PATIENCE = 3
# A row is not written again for so small a change in how far its box is behind.
JITTER = timedelta(seconds=2)
# After a rebuild, a name may be listed for a deleted box until its host has caught up.
CLASH_PATIENCE = 300

log = structlog.get_logger()


class Listing:
    def __init__(
        self,
        host_id: str,
        registry: Registry,
        tokens: Tokens,
        vault: Vault,
        database: Database,
        directory: Directory,
        replica: Replica,
    ) -> None:
        self._host_id = host_id
        self._registry = registry
        self._tokens = tokens
        self._vault = vault
        self._database = database
        self._directory = directory
        self._replica = replica
        self._changed: dict[Box, None] = {}
        self._written: WeakKeyDictionary[Box, Row] = WeakKeyDictionary()
        self._waiting: set[str] = set()
        self._behind_since: dict[str, datetime] = {}
        self._clashing_since: WeakKeyDictionary[Box, float] = WeakKeyDictionary()
        self._claimed: Counter[str] = Counter()
        self._has_spent_claims = False
        self._news = asyncio.Event()
        self._flushing = NextFlight()
        registry.follow(self.note)
        replica.follow(self._news.set)  # A token may have been granted.

    def note(self, box: Box, *, is_unlisted: bool = False) -> None:
        if is_unlisted:
            self._written.pop(box, None)
        self._changed[box] = None
        self._news.set()

    def refresh(self, waiting: set[str], lags: Mapping[Box, float]) -> None:
        """For what changes with no change to a box's record. Those `waiting` have a checkpoint to upload."""
        changed, self._waiting = self._waiting ^ waiting, waiting
        before, self._behind_since = self._behind_since, {}
        for box, lag in lags.items():
            since = box.clock.now() - timedelta(seconds=lag)
            is_the_same = box.id in before and abs(since - before[box.id]) < JITTER
            self._behind_since[box.id] = before[box.id] if is_the_same else since
        changed |= {box_id for box_id, _ in before.items() ^ self._behind_since.items()}
        registry = self._registry
        for box in (*filter(None, map(registry.with_id, changed)), *registry.awake, *self._clashing_since):
            self.note(box)

    async def require_listed(self, box: Box) -> None:
        if box not in self._written:
            self.note(box)
            await self.flush()

    async def rewrite_all(self) -> None:
        """For when the directory may have missed anything."""
        self._written.clear()
        self._has_spent_claims = True
        for count, box in enumerate(self._registry, 1):
            self.note(box)
            if count % AT_A_TIME == 0:
                await self.flush()
        await self.flush()

    async def keep_up(self) -> NoReturn:
        while True:
            await self._news.wait()
            self._news.clear()
            try:
                await self.flush()
                await asyncio.sleep(PAUSE)
            except DatabaseDown:
                self._news.set()
                await asyncio.sleep(RETRY_INTERVAL)

    async def flush(self) -> None:
        await self._flushing.run(self._flush)

    async def settle(self, name: str | None = None) -> None:
        """For before an answer, so that the caller finds what it has done through any host."""
        box = self._registry.find(name) if name else None
        is_listed = (
            box and box in self._written and _essence(self._written[box]) == _essence(self.row_of(box))
        )
        if self._database.error is None and not is_listed:
            if box:
                self.note(box)
            self._news.set()
            with contextlib.suppress(DatabaseDown, TimeoutError):
                async with asyncio.timeout(SETTLING_PATIENCE):
                    await self.flush()

    async def unlist(self, place: Place) -> None:
        """For a box that turns out to have been deleted."""
        async with self._database.transaction() as connection:
            await self._directory.remove(connection, place.host_id, [place.box_id])
            if self._replica.get("holder", place.box_id, Grantee):
                await self._replica.write(connection, {("holder", place.box_id): None})

    @contextlib.asynccontextmanager
    async def claiming(
        self, caller: Caller, name: str, claim: Claim, before: Claim | None
    ) -> AsyncIterator[None]:
        if any(box.name == name and box.is_deleted for box in self._changed):
            await self.flush()
        self._claimed[name] += 1
        try:
            if self._flushing.turn.locked():  # It may be giving up an earlier claim to this name.
                await self.flush()
            async with self._database.transaction() as connection:
                await claims.add(connection, self._host_id, name, claim, before, limited_scopes(caller))
            yield
        finally:
            self._claimed -= Counter([name])
            self._has_spent_claims = True
            self._news.set()
            await self.settle()

    def row_of(self, box: Box) -> Row:
        record = box.record
        is_always_on = record.idle_seconds is None and (
            record.state == "running" or record.intent == "restart"
        )
        due_at = ALWAYS if is_always_on else record.config.due_at
        is_saved = record.state != "running" and not box.disk_changed
        listed = Listed(
            describe(box),
            record.rested_at,
            is_saved,
            record.config.e2b,
            cpus_of(box),
            self._behind_since.get(box.id),
        )
        secrets = self._vault.values(record.config)
        return Row(box.id, record.epoch, due_at, box.id in self._waiting, listed, secrets)

    async def _flush(self) -> None:
        while await self._write(batch := list(itertools.islice(self._changed, AT_A_TIME))):
            if len(batch) < AT_A_TIME:
                return

    async def _write(self, batch: list[Box]) -> bool:
        """Returns whether any box is still to be written."""
        for box in batch:
            del self._changed[box]
        own = [box for box in batch if not box.is_lost]
        gone = [box.id for box in own if box.is_deleted]
        rows = {
            box: row
            for box in own
            if not (box.is_deleted or box.record.intent == "create")
            and (row := self.row_of(box)) != self._written.get(box)
        }
        grantees = self._grantees(gone)
        # A claim stands until its box is listed.
        kept = {*self._claimed, *(box.name for box in self._changed)}
        is_releasing, self._has_spent_claims = self._has_spent_claims, bool(self._changed)
        if not (gone or rows or grantees or is_releasing):
            return bool(self._changed)
        try:
            async with self._database.transaction() as connection:
                if gone:
                    await self._directory.remove(connection, self._host_id, gone)
                clashing = await self._directory.put(connection, self._host_id, list(rows.values()))
                if is_releasing:
                    await claims.release(connection, self._host_id, kept)
                if grantees:
                    await self._replica.write(connection, grantees)
        except BaseException:
            self._changed = dict.fromkeys([*batch, *self._changed])
            self._has_spent_claims = True
            raise
        for box, row in rows.items():
            if box.id not in clashing:
                self._written[box] = row
                self._clashing_since.pop(box, None)
            elif uptime() - self._clashing_since.setdefault(box, uptime()) > CLASH_PATIENCE:
                box.spawn("giving up its name", _give_up_name(box))
        if grantees:
            await self._replica.refresh()
        return bool(self._changed)

    def _grantees(self, gone: list[str]) -> Changes:
        """What has changed about those of this host's boxes that hold tokens."""

        def own(ids: Iterable[str | None]) -> list[Box]:
            return [box for box in map(self._registry.with_id, ids) if box and not box.is_lost]

        known = self._replica.all("holder", Grantee)
        granted = {token.scope.granted_to for token in self._tokens.records()}
        now: dict[str, Grantee | None] = dict.fromkeys([*gone, *(box.id for box in own(known))])
        now |= {box.id: Grantee(box.name, box.network) for box in own(granted)}
        return {("holder", box_id): each for box_id, each in now.items() if each != known.get(box_id)}


def _essence(row: Row) -> object:
    """Without what every command changes."""
    return (
        replace(row.listed.info, awake_because=[], fetched=0, last_used_at=None),
        row.listed.is_saved,
        row.listed.e2b,
        row.due_at,
        row.secrets,
    )


async def _give_up_name(box: Box) -> None:
    """It was made just as this host was cut off, and its name has been given to another since."""
    notice = f"Another box has its name now. `box recover {box.id} --as NEW` makes a box of it."
    log.warning("name taken", box=box.name, remedy=notice)
    await box.apply(changes.Displace(box.host_name, notice))
