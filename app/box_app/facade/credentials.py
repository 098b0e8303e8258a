"""Tokens, SSH keys and console logins. A caller sees those that stem from it; an operator, all."""

from collections.abc import Iterable
from dataclasses import dataclass

from msgspec.structs import asdict, replace

from box_app.auth.callers import Callers
from box_app.auth.console_logins import ConsoleLogins
from box_app.auth.credentials import Credentials
from box_app.auth.descriptions import Descriptions
from box_app.base.tasks import Tasks
from box_app.boxes import policies
from box_app.facade.boxes import BoxCalls
from box_app.facade.guard import Calls, on_host
from box_app.facade.types import Caller, ConsoleLogin, messages
from box_app.fleet.parts import Fleet
from box_app.identity.callers import covers
from box_client.errors import Forbidden
from box_client.types import AddKeys, ConsoleCode, CreateToken, EditToken, KeyInfo, NewToken, TokenInfo
from box_storage.archive.access import Scope
from box_storage.archive.documents import Network

MOST_NAMED = 20


@dataclass(frozen=True)
class CredentialCalls(Calls):
    """What a caller makes gets its own scope, or a narrower one."""

    _tasks: Tasks
    _credentials: Credentials
    _callers: Callers
    _descriptions: Descriptions
    _boxes: BoxCalls
    _console_logins: ConsoleLogins
    _fleet: Fleet | None

    @on_host("read")
    async def list_tokens(self, caller: Caller) -> list[TokenInfo]:
        await self._catch_up()
        return await self._descriptions.tokens(self._credentials.tokens_of(caller))

    @on_host("read")
    async def create_token(self, caller: Caller, request: CreateToken) -> NewToken:
        """Granting it to a box takes the role `manage` on that box."""

        async def create() -> NewToken:
            await self._catch_up()
            made = await self._tasks.finish(self._credentials.create_token(caller, request), "making a token")
            if self._fleet and request.grant:
                await self._fleet.listing.settle()
            return replace(made, notice=await self._out_of_reach(caller, made))

        if self._fleet and request.grant:
            return await self._fleet.dispatcher.beside(
                request.grant, caller, messages.Grant(request), NewToken, create
            )
        return await create()

    @on_host("read")
    async def edit_token(self, caller: Caller, token: str, request: EditToken) -> TokenInfo:
        await self._catch_up()
        editing = self._credentials.edit_token(caller, token, request)
        edited = await self._tasks.finish(editing, "editing a token")
        return replace(edited, notice=await self._out_of_reach(caller, edited))

    @on_host("read")
    async def rotate_token(self, caller: Caller, token: str) -> NewToken:
        await self._catch_up()
        return await self._tasks.finish(self._credentials.rotate_token(caller, token), "rotating a token")

    @on_host("read")
    async def revoke_token(self, caller: Caller, token: str) -> None:
        await self._catch_up()
        await self._tasks.finish(self._credentials.revoke_token(caller, token), "revoking a token")

    @on_host("read")
    async def list_keys(self, caller: Caller) -> list[KeyInfo]:
        await self._catch_up()
        return await self._descriptions.keys(self._credentials.keys_of(caller))

    @on_host("read")
    async def add_keys(self, caller: Caller, request: AddKeys) -> list[KeyInfo]:
        await self._catch_up()
        return await self._tasks.finish(self._credentials.add_keys(caller, request), "adding keys")

    @on_host("read")
    async def remove_key(self, caller: Caller, key: str) -> None:
        """`key` is a fingerprint or a comment."""
        await self._catch_up()
        await self._tasks.finish(self._credentials.remove_key(caller, key), "removing a key")

    @on_host("read")
    async def console_code(self, caller: Caller) -> ConsoleCode:
        """Logs one browser in to the console, with the caller's token."""
        require_outside(caller)
        return await self._console_logins.new_code(self._callers.token_of(caller).digest)

    @on_host("read")
    async def console_identity(self, caller: Caller) -> TokenInfo:
        require_outside(caller)
        return self._descriptions.token(self._callers.token_of(caller))

    @on_host("read")
    async def log_out_of_console(self, caller: Caller, offered: Iterable[ConsoleLogin]) -> None:
        await self._console_logins.end(offered)
        await self._guard.trail.record("login", action="logged out of the console")

    async def _out_of_reach(self, caller: Caller, token: TokenInfo) -> str | None:
        """A token's policy changes no box that exists."""
        if token.network is None:
            return None
        scope, bound = Scope(boxes=token.boxes), Network(**asdict(token.network))
        looser = [
            box.name
            for box in (each.info for each in await self._boxes.list_all(caller))
            if covers(scope, box.name)
            and not policies.is_within(policies.without_neighbours(Network(**asdict(box.network))), bound)
        ]
        named = ", ".join(looser[:MOST_NAMED]) + " and more" * (len(looser) > MOST_NAMED)
        return f"It cannot use these boxes until their policies are tightened: {named}." if looser else None

    async def _catch_up(self) -> None:
        if self._fleet:
            await self._fleet.tables.replica.catch_up()


def require_outside(caller: Caller) -> None:
    if caller.inside:
        raise Forbidden("A box cannot log in to the console.")
