"""Makes a caller of a token, a key or a box's link, and says whether it still stands."""

from collections.abc import Callable

from box_app.base.clock import Clock
from box_app.boxes.box import Box
from box_app.catalog.records import TokenRecord
from box_app.identity.callers import SYSTEM, Caller, Holder, Lineage, is_operators
from box_app.identity.keys import Keys, comment_of
from box_app.identity.lineages import Lineages
from box_app.identity.tokens import Tokens
from box_client.errors import Unauthorized
from box_storage.archive.access import Defaults

MAX_COMMENT = 80


class Callers:
    def __init__(
        self,
        tokens: Tokens,
        keys: Keys,
        lineages: Lineages,
        find_holder: Callable[[str], Holder | None],
        service_defaults: Defaults,
        clock: Clock,
    ) -> None:
        self.find_holder = find_holder
        self._tokens = tokens
        self._keys = keys
        self._lineages = lineages
        self._defaults = service_defaults
        self._clock = clock

    def of_token(self, digest: str, address: str) -> Caller | None:
        token = self._tokens.with_digest(digest)
        return self.of(f"token {token.name} from {address}", token.id, digest) if token else None

    def of_key(self, fingerprint: str, address: str) -> Caller | None:
        """Its token comes first in the label, since whoever adds a key chooses its comment."""
        if (key := self._keys.records.get(fingerprint)) is None:
            return None
        token = self._tokens.with_id(key.scope.parent)
        person = ": ".join(
            filter(None, [f"token {token.name}" if token else "", comment_of(key)[:MAX_COMMENT]])
        )
        return self.of(f"key {fingerprint} from {address}" + f" ({person})" * bool(person), fingerprint)

    def inside(self, box: Box) -> Caller:
        grant = self.grant_of(box)
        granted = self.of(f"inside {box.name}, with token {grant.name}", grant.id) if grant else None
        caller = granted or Caller("inside the box")
        caller.inside = box
        return caller

    def of(self, label: str, credential: str, digest: str | None = None) -> Caller | None:
        return self.with_lineage(label, self.good_lineage(credential), digest)

    def with_lineage(self, label: str, lineage: Lineage, digest: str | None = None) -> Caller | None:
        wanted = [scope.granted_to for _, scope in lineage if scope.granted_to]
        holders = tuple(filter(None, map(self.find_holder, wanted)))
        if not lineage or len(holders) < len(wanted):
            return None
        if digest is not None and self._tokens.with_digest(digest) is None:
            return None
        highest = next((each for each, scope in reversed(lineage) if not is_operators(scope)), None)
        person = token.name if (token := self._tokens.with_id(highest)) else None
        return Caller(label, lineage, None, holders, self._defaults, digest, person)

    def renew(self, caller: Caller) -> bool:
        """Gives the caller its scope as that is now. False if it has none. A grant ends with its box."""
        if caller is SYSTEM:
            return True
        if any(box.is_deleted for box in (*caller.holders, caller.inside) if box):
            return False
        if caller.id is None:
            return caller.inside is not None
        is_replaced = caller.digest is not None and self._tokens.with_digest(caller.digest) is None
        lineage = self.good_lineage(caller.id)
        if is_replaced or [each for each, _ in lineage] != caller.credentials:
            return False
        caller.lineage = lineage
        return True

    def good_lineage(self, credential: str) -> Lineage:
        """Empty if it is revoked or has expired."""
        lineage = self._lineages.of(credential)
        expiry = lineage[0][1].expires_at if lineage else None
        return () if expiry and expiry <= self._clock.now() else lineage

    def token_of(self, caller: Caller) -> TokenRecord:
        if token := self._tokens.with_id(caller.id):
            return token
        raise Unauthorized("The token has been revoked.")

    def grant_of(self, box: Box) -> TokenRecord | None:
        return next((token for token in self._tokens.records() if token.scope.granted_to == box.id), None)
