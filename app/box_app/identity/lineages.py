"""Which tokens a token or key stems from, and what its scope comes to under theirs."""

from collections.abc import Iterable

from box_app.catalog.records import KeyRecord, TokenRecord
from box_app.identity import scopes
from box_app.identity.callers import Lineage
from box_app.identity.keys import MAX_KEYS, Keys
from box_app.identity.tokens import MAX_TOKENS, Tokens
from box_storage.archive.access import Scope


class Lineages:
    """A credential is a token's id or a key's fingerprint."""

    def __init__(self, tokens: Tokens, keys: Keys) -> None:
        self._tokens = tokens
        self._keys = keys
        self._known: dict[str, tuple[Scope, Scope, Scope]] = {}

    def record(self, credential: str) -> TokenRecord | KeyRecord | None:
        return self._tokens.with_id(credential) or self._keys.records.get(credential)

    def credentials(self) -> list[str]:
        return [*(token.id for token in self._tokens.records()), *self._keys.records]

    def of(self, credential: str) -> Lineage:
        """Empty if it, or a token on the way, has been revoked."""
        record = self.record(credential)
        return self.with_scope(credential, record.scope) if record else ()

    def with_scope(self, credential: str, scope: Scope) -> Lineage:
        """As it would be, if that scope were stored for it."""
        found: list[tuple[str, Scope]] = []
        for each, stored in reversed(self._chain(credential, scope).items()):
            found.append((each, self._under(found[-1][1], each, stored) if found else stored))
        return tuple(reversed(found))

    def descends_from(self, ancestor: str | None, credential: str) -> bool:
        """Or is it."""
        record = self.record(credential)
        return record is not None and ancestor in self._chain(credential, record.scope)

    def of_first(self, credentials: Iterable[str]) -> Lineage:
        """That has not been revoked."""
        return next(filter(None, map(self.of, credentials)), ())

    def _chain(self, credential: str, scope: Scope) -> dict[str, Scope]:
        """The scopes as they are stored, nearest first."""
        chain = {credential: scope}
        while scope.parent is not None:
            parent = self._tokens.with_id(scope.parent)
            if parent is None or parent.id in chain:
                return {}
            chain[parent.id] = scope = parent.scope
        return chain

    def _under(self, parent: Scope, credential: str, scope: Scope) -> Scope:
        """Every request asks, and long lists of boxes or rules are slow to compare."""
        known = self._known.get(credential)
        if known is None or known[:2] != (parent, scope):
            if len(self._known) > MAX_TOKENS + MAX_KEYS:  # Some have been revoked.
                self._known.clear()
            known = self._known[credential] = parent, scope, scopes.under(parent, scope)
        return known[2]
