"""Which tokens a token or key stems from, and what its scope comes to under theirs."""

from box_app.catalog.records import KeyRecord, TokenRecord
from box_app.identity import scopes
from box_app.identity.callers import Lineage
from box_app.identity.keys import Keys
from box_app.identity.tokens import Tokens
from box_storage.archive.access import Scope


class Lineages:
    """A credential is a token's id or a key's fingerprint."""

    def __init__(self, tokens: Tokens, keys: Keys) -> None:
        self._tokens = tokens
        self._keys = keys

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
        stored = {credential: scope}
        while scope.parent is not None:
            parent = self._tokens.with_id(scope.parent)
            if parent is None or parent.id in stored:
                return ()
            stored[parent.id] = scope = parent.scope
        lineage: Lineage = ()
        for each, its in reversed(stored.items()):
            lineage = ((each, scopes.under(lineage[0][1], its) if lineage else its), *lineage)
        return lineage

    def descends_from(self, ancestor: str | None, credential: str) -> bool:
        """Or is it."""
        return ancestor in dict(self.of(credential))

    def of_creator(self, created_by: str | None) -> Lineage:
        """Of the token that a box's `created_by` names."""
        token = self._tokens.named((created_by or "").partition("token ")[2])
        return self.of(token.id) if token else ()
