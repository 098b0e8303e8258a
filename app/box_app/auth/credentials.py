"""Tokens and SSH keys together: whom they stand for, who may make them, and their end."""

import asyncio
from collections.abc import Callable

from msgspec.structs import asdict, replace

from box_app.auth.connections import Connections
from box_app.base.clock import Clock
from box_app.boxes.box import Box
from box_app.boxes.registry import Registry
from box_app.boxes.validation import valid_name
from box_app.catalog.records import KeyRecord, TokenRecord
from box_app.identity import keys as key_files
from box_app.identity import permissions, scopes
from box_app.identity.callers import SYSTEM, Caller, Holder, covers
from box_app.identity.keys import Keys
from box_app.identity.tokens import Tokens, as_e2b_key, is_admin
from box_client.errors import Busy, Forbidden, Invalid, NotFound, Unauthorized
from box_client.types import AddKeys, CreateToken, KeyInfo, NewToken, TokenInfo
from box_storage.archive.documents import Scope

# For a token that is not an operator's, so that no agent can use up the service's allowance.
MAX_DESCENDANTS = 100

Lineage = tuple[tuple[str, Scope], ...]


class Credentials:
    def __init__(
        self,
        tokens: Tokens,
        keys: Keys,
        registry: Registry,
        find_holder: Callable[[str], Holder | None],
        connections: Connections,
        clock: Clock,
    ) -> None:
        self._find_holder = find_holder
        self._clock = clock
        self._tokens = tokens
        self._keys = keys
        self._registry = registry
        self._connections = connections
        self._changing = asyncio.Lock()

    def token_caller(self, digest: str, address: str) -> Caller | None:
        token = self._tokens.with_digest(digest)
        return self._caller(f"token {token.name} from {address}", digest, token.scope) if token else None

    def key_caller(self, fingerprint: str, address: str) -> Caller | None:
        key = self._keys.records.get(fingerprint)
        return self._caller(f"key {fingerprint} from {address}", fingerprint, key.scope) if key else None

    def passed_on(self, label: str, credential: str) -> Caller | None:
        """One whom another host of the fleet has let in."""
        record = self._tokens.with_digest(credential) or self._keys.records.get(credential)
        return self._caller(label, credential, record.scope) if record else None

    def inside_caller(self, box: Box) -> Caller:
        grant = self._grant_of(box)
        granted = grant and self._caller(
            f"inside {box.name}, with token {grant.name}", grant.digest, grant.scope
        )
        return (
            Caller(granted.label, granted.lineage, box, granted.holders)
            if granted
            else Caller("inside the box", inside=box)
        )

    def is_valid(self, caller: Caller) -> bool:
        """Whether what the caller was made from still holds. A grant ends with the box that holds it."""
        if caller is SYSTEM:
            return True
        if any(box.is_deleted for box in (*caller.holders, caller.inside) if box):
            return False
        if caller.id is None:
            return caller.inside is not None
        record = self._tokens.with_digest(caller.id) or self._keys.records.get(caller.id)
        if record is None or self._has_expired(record.scope):
            return False
        return self._lineage(caller.id, record.scope) == caller.lineage

    def token_of(self, caller: Caller) -> TokenRecord:
        if token := self._tokens.with_digest(caller.id or ""):
            return token
        raise Unauthorized("The token has been revoked.")

    def list_tokens(self, caller: Caller) -> list[TokenInfo]:
        return [self.describe_token(token) for token in self._tokens_of(caller)]

    async def create_token(self, caller: Caller, request: CreateToken) -> NewToken:
        name = valid_name(request.name)
        async with self._changing:
            scope = await self._scope_for(caller, request, 1)
            if request.grant is not None:
                caller.require("manage", request.grant)
                holder = self._registry.get(request.grant, caller.sees)
                permissions.require_to_drive(caller, holder)
                if scope.boxes is None:
                    raise Invalid("Say which boxes it may drive, such as with --boxes 'team-*'.")
                if present := self._grant_of(holder):
                    raise Busy(f"{holder.name} already holds the token {present.name}. Revoke that first.")
                scope = replace(scope, granted_to=holder.id)
            token, record = await self._tokens.create(name, scope)
            if request.grant is not None:
                holder.note("granted", token=name, role=scope.role, boxes=scope.boxes)
        # A box is known by its link, so a granted token's text is given to nobody.
        text, key = (None, None) if request.grant else (token, as_e2b_key(token))
        return NewToken(**asdict(self.describe_token(record)), token=text, e2b_key=key)

    async def revoke_token(self, caller: Caller, name: str) -> None:
        """With the tokens and keys that it made, and theirs."""
        async with self._changing:
            if all(token.name != name.lower() for token in self._tokens_of(caller)):
                raise NotFound(f"There is no token named {name[:80]!r}. `box token list` shows them.")
            await self._tokens.revoke(name.lower())
            await self._sweep()

    def describe_token(self, token: TokenRecord) -> TokenInfo:
        scope = token.scope
        holder = self._find_holder(scope.granted_to) if scope.granted_to else None
        return TokenInfo(
            name=token.name,
            created_at=token.created_at,
            role=scope.role,
            boxes=scope.boxes,
            expires_at=scope.expires_at,
            max_boxes=scope.max_boxes,
            max_memory=scope.max_memory,
            max_disk=scope.max_disk,
            made_by=self._maker(scope),
            granted_to=holder.name if holder else scope.granted_to,
        )

    def list_keys(self, caller: Caller) -> list[KeyInfo]:
        return [self._describe_key(key) for key in self._keys_of(caller)]

    async def add_keys(self, caller: Caller, request: AddKeys) -> list[KeyInfo]:
        parsed = {key.fingerprint: key for key in key_files.parse(request.keys)}
        async with self._changing:
            scope = await self._scope_for(caller, request, len(parsed.keys() - self._keys.records.keys()))
            for fingerprint in parsed.keys() & self._keys.records.keys():
                present = self._keys.records[fingerprint].scope
                if present != scope and not (
                    caller.is_operator and present == Scope() == replace(scope, parent=None)
                ):
                    raise Busy(
                        f"The key {fingerprint} is there already, with another scope. Remove it first."
                    )
            await self._keys.add([replace(key, scope=scope) for key in parsed.values()])
        return [self._describe_key(self._keys.records[fingerprint]) for fingerprint in parsed]

    async def remove_key(self, caller: Caller, fingerprint_or_comment: str) -> None:
        async with self._changing:
            found = [
                key.fingerprint
                for key in self.list_keys(caller)
                if fingerprint_or_comment in (key.fingerprint, key.comment)
            ]
            if not found:
                raise NotFound(f"There is no key {fingerprint_or_comment[:80]!r}. `box key list` shows them.")
            if len(found) > 1:
                raise Invalid(f"{len(found)} keys have that comment. Give a fingerprint: {', '.join(found)}")
            await self._keys.remove(found[0])
            await self._sweep()

    def end_void_connections(self) -> set[str]:
        """Returns the tokens' digests and the keys' fingerprints that are still good."""
        good = {each[0] for each in self._all() if self._lineage(*each) and not self._has_expired(each[1])}
        self._connections.end_all_but(good)
        return good

    def _caller(self, label: str, credential: str, scope: Scope) -> Caller | None:
        lineage = self._lineage(credential, scope)
        if lineage is None or self._has_expired(scope):
            return None
        wanted = [each.granted_to for _, each in lineage if each.granted_to]
        holders = tuple(filter(None, map(self._find_holder, wanted)))
        return Caller(label, lineage, holders=holders) if len(holders) == len(wanted) else None

    def _lineage(self, credential: str, scope: Scope) -> Lineage | None:
        """None if a token on the way has been revoked."""
        lineage = {credential: scope}
        while scope.parent is not None:
            parent = self._tokens.with_digest(scope.parent)
            if parent is None or parent.digest in lineage:
                return None
            lineage[parent.digest] = scope = parent.scope
        return tuple(lineage.items())

    def _descends_from(self, ancestor: str | None, credential: str, scope: Scope) -> bool:
        return ancestor in dict(self._lineage(credential, scope) or ())

    def _tokens_of(self, caller: Caller) -> list[TokenRecord]:
        tokens = self._tokens.records()
        return [
            each
            for each in tokens
            if caller.is_operator or self._descends_from(caller.id, each.digest, each.scope)
        ]

    def _keys_of(self, caller: Caller) -> list[KeyRecord]:
        keys = self._keys.records.values()
        return [
            each
            for each in keys
            if caller.is_operator or self._descends_from(caller.id, each.fingerprint, each.scope)
        ]

    def _grant_of(self, box: Box) -> TokenRecord | None:
        return next((token for token in self._tokens.records() if token.scope.granted_to == box.id), None)

    async def _scope_for(self, caller: Caller, request: CreateToken | AddKeys, how_many: int) -> Scope:
        assert caller.scope
        scope = scopes.narrowed(caller.scope, request, self._clock.now())
        if how_many:
            await self._sweep()
        for ancestor, its in caller.lineage if how_many else ():
            if not (its.role == "admin" and covers(its, "*")):
                made = sum(self._descends_from(ancestor, *each) for each in self._all())
                if made + how_many > MAX_DESCENDANTS + 1:
                    raise Forbidden(
                        f"At most {MAX_DESCENDANTS} tokens and keys may stem from one token. Revoke some."
                    )
        # The admin token is replaced by removing its file, and lost with its host. That must void nothing.
        maker = self._tokens.with_digest(caller.id or "")
        return replace(scope, parent=None if maker and is_admin(maker.name) else caller.id)

    def _all(self) -> list[tuple[str, Scope]]:
        tokens = [(token.digest, token.scope) for token in self._tokens.records()]
        return tokens + [(key.fingerprint, key.scope) for key in self._keys.records.values()]

    async def _sweep(self) -> None:
        """Ends the connections of what is void or has expired, and removes it."""
        good = self.end_void_connections()
        void_keys = self._keys.records.keys() - good
        for token in [token for token in self._tokens.records() if token.digest not in good]:
            await self._tokens.revoke(token.name)
        for fingerprint in void_keys:
            await self._keys.remove(fingerprint)

    def _describe_key(self, key: KeyRecord) -> KeyInfo:
        algorithm, _, *comment = key.line.split(" ", 2)
        scope = key.scope
        return KeyInfo(
            *(key.fingerprint, algorithm, "".join(comment), key.added_at),
            *(scope.role, scope.boxes, scope.expires_at, self._maker(scope)),
        )

    def _maker(self, scope: Scope) -> str | None:
        parent = self._tokens.with_digest(scope.parent or "")
        return parent.name if parent else None

    def _has_expired(self, scope: Scope) -> bool:
        return scope.expires_at is not None and scope.expires_at <= self._clock.now()
