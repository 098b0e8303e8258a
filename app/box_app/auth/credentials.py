"""Makes, changes and ends tokens and SSH keys. Nobody can give one more than they have themselves."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

import msgspec
from msgspec import UNSET
from msgspec.structs import asdict, replace

from box_app.audit.actor import SERVICE, acting_as, current_actor
from box_app.auth.callers import Callers
from box_app.auth.connections import Connections
from box_app.auth.descriptions import Descriptions
from box_app.base.clock import Clock
from box_app.boxes.registry import Registry
from box_app.boxes.validation import valid_name
from box_app.catalog.records import KeyRecord, TokenRecord
from box_app.identity import keys as key_files
from box_app.identity import permissions, scopes
from box_app.identity.callers import Caller, Lineage, is_operators
from box_app.identity.keys import Keys, comment_of
from box_app.identity.lineages import Lineages
from box_app.identity.tokens import Tokens, as_e2b_key, is_admin
from box_client.errors import Busy, Forbidden, Invalid, NotFound, Unauthorized
from box_client.types import AddKeys, CreateToken, EditToken, KeyInfo, NewToken, TokenInfo
from box_storage.archive.access import Scope
from box_storage.archive.documents import Network

# For a token that is not an operator's, so that no agent can use up the service's allowance.
MAX_DESCENDANTS = 100
# Stands for a token or key that has yet to be stored.
NEW = ""


class Credentials:
    def __init__(
        self,
        tokens: Tokens,
        keys: Keys,
        lineages: Lineages,
        registry: Registry,
        callers: Callers,
        descriptions: Descriptions,
        connections: Connections,
        clock: Clock,
    ) -> None:
        self._tokens = tokens
        self._keys = keys
        self._lineages = lineages
        self._registry = registry
        self._trail = registry.service_trail
        self._callers = callers
        self._descriptions = descriptions
        self._connections = connections
        self._clock = clock
        self._changing = asyncio.Lock()

    def tokens_of(self, caller: Caller) -> list[TokenRecord]:
        return [token for token in self._tokens.records() if self._owns(caller, token.id)]

    def keys_of(self, caller: Caller) -> list[KeyRecord]:
        return [key for key in self._keys.records.values() if self._owns(caller, key.fingerprint)]

    async def create_token(self, caller: Caller, request: CreateToken) -> NewToken:
        name = valid_name(request.name)
        async with self._turn(caller):
            scope = await self._scope_under(caller.lineage, request, 1)
            if request.grant is not None:
                caller.require("manage", request.grant)
                holder = self._registry.get(request.grant, caller.sees)
                permissions.require_to_drive(caller, holder)
                if present := self._callers.grant_of(holder):
                    raise Busy(f"{holder.name} already holds the token {present.name}. Revoke that first.")
                scope = replace(scope, granted_to=holder.id)
            self._require_allowed(caller, NEW, scope, None)
            text, record = await self._tokens.create(name, scope)
            made = self._descriptions.token(record)
            if request.grant is not None:
                holder.note("granted", token=name, role=made.role, boxes=made.boxes)
            await self._trail.record("token", action="created", **_details(made))
        # A box is known by its link, so a granted token's text is given to nobody.
        return _with_text(made, None if request.grant else text)

    async def edit_token(self, caller: Caller, name: str, request: EditToken) -> TokenInfo:
        """What stems from it follows, and connections stay open for as long as they are allowed."""
        async with self._turn(caller):
            token = self._token(caller, name)
            self._tokens.require_ordinary(token.name)
            changed = scopes.limits_in(request, or_lifted=True)
            if token.id == caller.id and changed:
                raise Forbidden("A token can change its own defaults, but not its own limits.")
            scope = scopes.edited(token.scope, request, self._clock.now())
            (_, result), *parents = self._lineages.with_scope(token.id, scope)
            if parents:
                scopes.require_within(parents[0][1], scope, scopes.limits_in(request), "its parent's")
            if not scopes.is_within(self._lineages.of(token.id)[0][1], result):
                scopes.require_within(caller.lineage[0][1], result, scopes.LIMITS)
            self._require_allowed(caller, token.id, scope, token.scope)
            edited = self._descriptions.token(await self._tokens.edit(token, scope))
            self._connections.recheck()
            given = [field for field, value in asdict(request).items() if value is not UNSET]
            await self._trail.record("token", action="edited", changed=given, **_details(edited))
        return edited

    async def rotate_token(self, caller: Caller, name: str) -> NewToken:
        """All that was opened with its old text ends. Its keys and children stay."""
        async with self._turn(caller):
            token = self._token(caller, name)
            self._tokens.require_ordinary(token.name)
            if token.scope.granted_to:
                raise Invalid(f"{token.name} is granted to a box, so it has no text to replace.")
            self._require_no_wider(caller, token)
            text, rotated = await self._tokens.rotate(token)
            await self._trail.record("token", action="rotated", name=token.name)
            self._connections.recheck()
        return _with_text(self._descriptions.token(rotated), text)

    async def revoke_token(self, caller: Caller, name: str) -> None:
        """With the tokens and keys that it made, and theirs."""
        async with self._turn(caller):
            await self._tokens.revoke((token := self._token(caller, name)).name)
            await self._trail.record("token", action="revoked", name=token.name)
            await self._sweep()

    async def add_keys(self, caller: Caller, request: AddKeys) -> list[KeyInfo]:
        parsed = {key.fingerprint: key for key in key_files.parse(request.keys)}
        async with self._turn(caller):
            maker = caller.lineage
            if request.token is not None:
                self._require_no_wider(caller, token := self._token(caller, request.token))
                if token.id != caller.id:  # Its keys would outlast whoever added them.
                    self._tokens.require_ordinary(token.name)
                if not (maker := self._callers.good_lineage(token.id)):
                    raise Invalid(f"The token {token.name} has expired.")
            scope = await self._scope_under(maker, request, len(parsed.keys() - self._keys.records.keys()))
            wanted = self._lineages.with_scope(NEW, scope)[0][1]
            new = parsed.keys() - self._keys.records.keys()
            for fingerprint in parsed.keys() - new:
                present = [its for _, its in self._lineages.of(fingerprint)[:1]]
                is_operators_own = request.token is None and present == [Scope()] == [
                    replace(wanted, parent=None)
                ]
                if present != [wanted] and not is_operators_own:
                    raise Busy(
                        f"The key {fingerprint} is there already, with another scope. Remove it first."
                    )
            await self._keys.add([replace(key, scope=scope) for key in parsed.values()])
            added = [self._descriptions.key(self._keys.records[fingerprint]) for fingerprint in parsed]
            for key in added:
                if key.fingerprint in new:
                    await self._trail.record("key", action="added", **_details(key))
        return added

    async def remove_key(self, caller: Caller, fingerprint_or_comment: str) -> None:
        async with self._turn(caller):
            found = [
                key
                for key in self.keys_of(caller)
                if fingerprint_or_comment in (key.fingerprint, comment_of(key))
            ]
            if not found:
                raise NotFound(f"There is no key {fingerprint_or_comment[:80]!r}. `box key list` shows them.")
            if len(found) > 1:
                choices = ", ".join(key.fingerprint for key in found)
                raise Invalid(f"{len(found)} keys have that comment. Give a fingerprint: {choices}")
            await self._remove_key(found[0])
            await self._sweep()

    @contextlib.asynccontextmanager
    async def _turn(self, caller: Caller) -> AsyncIterator[None]:
        """The change before this one may have been the end of the caller's own rights."""
        async with self._changing:
            if not self._callers.renew(caller):
                raise Unauthorized("The token has just been revoked or replaced.")
            yield

    def _owns(self, caller: Caller, credential: str) -> bool:
        return caller.is_operator or self._lineages.descends_from(caller.id, credential)

    def _token(self, caller: Caller, name: str) -> TokenRecord:
        token = self._tokens.named(name.lower())
        if token is None or not (self._owns(caller, token.id) and self._lineages.of(token.id)):
            raise NotFound(f"There is no token named {name[:80]!r}. `box token list` shows them.")
        return token

    def _require_no_wider(self, caller: Caller, token: TokenRecord) -> None:
        """An operator sees every token, but may itself have an expiry, a quota or a policy."""
        if not self._lineages.descends_from(caller.id, token.id):
            scopes.require_within(caller.lineage[0][1], self._lineages.of(token.id)[0][1], scopes.LIMITS)

    def _require_allowed(self, caller: Caller, token_id: str, scope: Scope, before: Scope | None) -> None:
        """Its policy and its default one say what its new boxes may reach, so loosening them takes rights."""

        def usual_policy(its: Scope) -> Network | None:
            token = self._callers.with_lineage("", self._lineages.with_scope(token_id, its))
            return permissions.policy_for_a_new_box(token) if token else None

        result = self._lineages.with_scope(token_id, scope)[0][1]
        if scope.granted_to and scope.role == "admin":
            raise Invalid("A box cannot be granted the role admin, which could loosen its own policy.")
        if scope.granted_to and result.boxes is None:
            raise Invalid("Say which boxes it may drive, such as with --boxes 'team-*'.")
        own = permissions.policy_for_a_new_box(caller)
        earlier = (
            (before.network, before.defaults.network, usual_policy(before)) if before else (None, None, own)
        )
        for policy, was in zip(
            (scope.network, scope.defaults.network, usual_policy(scope)), earlier, strict=True
        ):
            if policy and policy != was and not (scope.granted_to and policy == self._holders_policy(scope)):
                permissions.require_to_choose_policy(caller, policy, own)

    def _holders_policy(self, scope: Scope) -> Network | None:
        holder = self._callers.find_holder(scope.granted_to or "")
        return holder.network if holder else None

    async def _scope_under(self, maker: Lineage, request: CreateToken | AddKeys, how_many: int) -> Scope:
        maker_id, its_scope = maker[0]
        scope = scopes.asked_for(its_scope, request, self._clock.now())
        if how_many:
            await self._sweep()
        for ancestor, its in maker if how_many else ():
            if not is_operators(its):
                made = sum(
                    self._lineages.descends_from(ancestor, each) for each in self._lineages.credentials()
                )
                if made + how_many > MAX_DESCENDANTS + 1:
                    raise Forbidden(
                        f"At most {MAX_DESCENDANTS} tokens and keys may stem from one token. Revoke some."
                    )
        if (token := self._tokens.with_id(maker_id)) is None:
            raise Unauthorized("The token has been revoked.")
        # The admin token is replaced by removing its file, and lost with its host. That must void nothing.
        return replace(scope, parent=None if is_admin(token.name) else maker_id)

    async def _sweep(self) -> None:
        """Ends the connections of what is void or has expired, and removes it."""
        self._connections.recheck()
        ended = [each for each in self._lineages.credentials() if not self._callers.good_lineage(each)]
        expired = [each for each in ended if self._lineages.of(each)]
        for credential in ended:
            record, why = (
                self._lineages.record(credential),
                "it expired" if credential in expired else "its token ended",
            )
            with acting_as(SERVICE if credential in expired else current_actor()):
                if isinstance(record, TokenRecord):
                    await self._tokens.revoke(record.name)
                    await self._trail.record("token", action="removed", name=record.name, why=why)
                elif record:
                    await self._remove_key(record, why)

    async def _remove_key(self, key: KeyRecord, why: str | None = None) -> None:
        await self._keys.remove(key.fingerprint)
        await self._trail.record(
            "key", action="removed", fingerprint=key.fingerprint, comment=comment_of(key), why=why
        )


def _with_text(token: TokenInfo, text: str | None) -> NewToken:
    return NewToken(**asdict(token), token=text, e2b_key=text and as_e2b_key(text))


def _details(credential: TokenInfo | KeyInfo) -> dict[str, object]:
    """For the trail: whose it is, and what it may do."""
    details = msgspec.to_builtins(credential)
    for field in ("created_at", "added_at", "algorithm", "last_used_at"):
        details.pop(field, None)
    defaults = details.pop("defaults", {})
    return {**details, **{f"default_{field}": value for field, value in defaults.items()}}
