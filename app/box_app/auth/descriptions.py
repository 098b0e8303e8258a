"""Tokens and keys as callers are told them, with what their scopes come to."""

import contextlib
from collections.abc import Iterable

from msgspec.structs import replace

from box_app.auth.callers import Callers
from box_app.boxes import policies
from box_app.catalog.records import KeyRecord, TokenRecord
from box_app.identity import defaults, scopes
from box_app.identity.keys import comment_of
from box_app.identity.last_uses import LastUses
from box_app.identity.lineages import Lineages
from box_app.identity.quotas import Quotas
from box_client.errors import DatabaseDown
from box_client.types import KeyInfo, QuotaUse, TokenInfo
from box_storage.archive.access import Scope


class Descriptions:
    def __init__(self, lineages: Lineages, callers: Callers, last_uses: LastUses, quotas: Quotas) -> None:
        self._lineages = lineages
        self._callers = callers
        self._last_uses = last_uses
        self._quotas = quotas

    async def tokens(self, records: Iterable[TokenRecord]) -> list[TokenInfo]:
        """With how much of its quota each has used."""
        await self._last_uses.catch_up()
        found = [self.token(record) for record in records]
        used: dict[str, QuotaUse] = {}
        with contextlib.suppress(DatabaseDown):
            for token in found:
                if str(token.boxes) not in used:
                    used[str(token.boxes)] = await self._quotas.used(Scope(boxes=token.boxes))
        return [replace(token, used=used.get(str(token.boxes))) for token in found]

    async def keys(self, records: Iterable[KeyRecord]) -> list[KeyInfo]:
        await self._last_uses.catch_up()
        return [self.key(record) for record in records]

    def token(self, token: TokenRecord) -> TokenInfo:
        scope = self._scope(token.id, token.scope)
        holder = self._callers.find_holder(scope.granted_to) if scope.granted_to else None
        return TokenInfo(
            name=token.name,
            created_at=token.created_at,
            role=scope.role,
            boxes=scope.boxes,
            expires_at=scope.expires_at,
            **{quota: getattr(scope, quota) for quota in scopes.QUOTAS},
            made_by=self._maker(scope),
            granted_to=holder.name if holder else scope.granted_to,
            network=policies.describe(scope.network) if scope.network else None,
            defaults=defaults.describe(scope.defaults),
            last_used_at=self._last_uses.of(token.id, token.created_at),
        )

    def key(self, key: KeyRecord) -> KeyInfo:
        scope = self._scope(key.fingerprint, key.scope)
        return KeyInfo(
            *(key.fingerprint, key.line.partition(" ")[0], comment_of(key), key.added_at),
            *(scope.role, scope.boxes, scope.expires_at, self._maker(scope)),
            self._last_uses.of(key.fingerprint, key.added_at),
        )

    def _scope(self, credential: str, stored: Scope) -> Scope:
        """One whose parent has just gone covers nothing."""
        lineage = self._lineages.with_scope(credential, stored)
        return lineage[0][1] if lineage else replace(stored, role="read", boxes=[])

    def _maker(self, scope: Scope) -> str | None:
        parent = self._lineages.record(scope.parent or "")
        return parent.name if isinstance(parent, TokenRecord) else None
