"""Tokens, keys and log-ins as the fleet's. A change goes to the database, and shows by way of the replica."""

import contextlib
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from box_app.audit.trail import EPOCH
from box_app.auth.console_logins import ConsoleLogins, Pass
from box_app.auth.url_logins import UrlLogins
from box_app.base.clock import Clock
from box_app.boxes.box import Box
from box_app.boxes.registry import Registry
from box_app.catalog.catalog import Catalog
from box_app.catalog.records import KeyRecord, TokenRecord
from box_app.fleet.tables.replica import Changes, Kind, Replica
from box_app.fleet.tables.uses import Uses
from box_app.identity.host_key import HostKey
from box_app.identity.keys import Keys
from box_app.identity.last_uses import LastUses
from box_app.identity.shared_secrets import SharedSecrets
from box_app.identity.tokens import Tokens, admin_of, is_admin
from box_app.identity.vault import Vault
from box_client.errors import Busy, DatabaseDown, NameTaken, Unauthorized
from box_storage.archive.access import SharedSecret
from box_storage.archive.documents import Network

SSH_HOST_KEY, COOKIE_KEY = "ssh host key", "cookie key"


class FleetTokens(Tokens):
    def __init__(
        self, catalog: Catalog, admin_file: Path, clock: Clock, host_name: str, replica: Replica
    ) -> None:
        super().__init__(catalog, admin_file, clock, admin_of(host_name))
        self._replica = replica
        replica.follow(self._follow)

    async def ensure_admin(self) -> None:
        await super().ensure_admin()
        # The host may have been renamed.
        if (own := self.of_admin_file()) and is_admin(own.name) and own.name != self.admin_name:
            renamed = replace(own, name=self.admin_name)
            with contextlib.suppress(DatabaseDown):
                await self._replica.change({("token", own.name): None, ("token", renamed.name): renamed})

    async def _store(self, record: TokenRecord) -> None:
        def require_new(present: object) -> None:
            if present and record.name != self.admin_name:
                raise NameTaken(
                    f"There is already a token named {record.name}. Pick another name, or revoke it."
                )

        await self._replica.change({("token", record.name): record}, require_new)

    async def _remove(self, name: str) -> None:
        await self._replica.change({("token", name): None})

    async def _replace(self, before: TokenRecord, after: TokenRecord) -> None:
        await self._replica.swap("token", before.name, before, after)

    def _follow(self) -> None:
        self._show(self._replica.all("token", TokenRecord).values())


class FleetKeys(Keys):
    def __init__(self, catalog: Catalog, replica: Replica) -> None:
        super().__init__(catalog)
        self._replica = replica
        replica.follow(self._follow)

    async def _store(self, new: dict[str, KeyRecord]) -> None:
        def require_new(present: object) -> None:
            if present:
                raise Busy("That key has just been added through another host. `box key list` shows it.")

        await self._replica.change({("key", name): key for name, key in new.items()}, require_new)

    async def _remove(self, fingerprint: str) -> None:
        await self._replica.change({("key", fingerprint): None})

    def _follow(self) -> None:
        found = sorted(self._replica.all("key", KeyRecord).values(), key=lambda each: each.added_at)
        if (records := {record.fingerprint: record for record in found}) != self.records:
            self.records = records
            self.changed.set()


class FleetHostKey(HostKey):
    def __init__(self, path: Path, replica: Replica) -> None:
        super().__init__(path)
        self._replica = replica
        self._last_seen: str | None = None
        replica.follow(self._follow)

    async def adopt(self, private_key: str) -> None:
        await self._replica.change({("fact", SSH_HOST_KEY): private_key})

    def _follow(self) -> None:
        if (private_key := self._replica.get("fact", SSH_HOST_KEY, str)) != self._last_seen and private_key:
            self._replace(private_key)
            self._last_seen = private_key


class FleetLogins(ConsoleLogins):
    def __init__(self, catalog: Catalog, clock: Clock, replica: Replica) -> None:
        super().__init__(catalog, clock)
        self._replica = replica
        replica.follow(self._follow)

    async def _store(self, logins: dict[str, Pass]) -> None:
        await self._replica.change(_differences("login", self._logins, logins))

    async def _store_codes(self, codes: dict[str, Pass]) -> None:
        await self._replica.change(_differences("code", self._codes, codes))

    async def _take_code(self, code_digest: str) -> Pass | None:
        def require_unused(present: object) -> None:
            if not present:
                raise Unauthorized

        await self._replica.refresh()
        if found := self._codes.get(code_digest):
            with contextlib.suppress(Unauthorized):
                await self._replica.change({("code", code_digest): None}, require_unused)
                return found
        return None

    def _follow(self) -> None:
        def oldest_first(kind: Kind) -> dict[str, Pass]:
            return dict(sorted(self._replica.all(kind, Pass).items(), key=lambda each: each[1].expires_at))

        self._logins, self._codes = oldest_first("login"), oldest_first("code")


class FleetSecrets(SharedSecrets):
    def __init__(self, catalog: Catalog, vault: Vault, replica: Replica) -> None:
        super().__init__(catalog, vault)
        self._replica = replica
        replica.follow(lambda: self._show(replica.all("secret", SharedSecret)))

    async def put(self, secret: SharedSecret) -> None:
        await self._replica.swap("secret", secret.name, self.by_name.get(secret.name), secret)

    async def remove(self, name: str) -> None:
        await self._replica.change({("secret", name): None})


class FleetLastUses(LastUses):
    def __init__(self, catalog: Catalog, clock: Clock, table: Uses) -> None:
        super().__init__(catalog, clock)
        self._table = table

    async def catch_up(self) -> None:
        with contextlib.suppress(DatabaseDown):
            for credential, at in (await self._table.all()).items():
                if at > self._last.get(credential, EPOCH):
                    self._last[credential] = self._stored[credential] = at

    async def _write(self, last: dict[str, datetime]) -> None:
        await self._table.put(last)
        await super()._write(last)


def follow_cookie_key(replica: Replica, logins: UrlLogins) -> None:
    logins.key = replica.get("fact", COOKIE_KEY, bytes) or logins.key


class Grantee(Struct, frozen=True):
    """What every host must know of a box that holds a token. Its own host keeps this up to date."""

    name: str
    network: Network


@dataclass(frozen=True)
class FleetHolder:
    """Such a box, on whichever host it is at the moment."""

    _box_id: str
    _registry: Registry
    _replica: Replica

    @property
    def name(self) -> str:
        return found.name if (found := self._found()) else self._box_id

    @property
    def network(self) -> Network:
        return found.network if (found := self._found()) else Network("off")

    @property
    def is_deleted(self) -> bool:
        return self._found() is None

    def _found(self) -> Box | Grantee | None:
        box = self._registry.with_id(self._box_id)
        return box if box and not box.is_lost else self._replica.get("holder", self._box_id, Grantee)


def find_holder(registry: Registry, replica: Replica, box_id: str) -> FleetHolder | None:
    return None if (holder := FleetHolder(box_id, registry, replica)).is_deleted else holder


def _differences(kind: Kind, before: dict[str, Pass], after: dict[str, Pass]) -> Changes:
    return {(kind, name): after.get(name) for name in before.keys() ^ after.keys()}
