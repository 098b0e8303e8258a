"""Turns credentials into callers, and admits their connections. Only these calls need no caller."""

import contextlib
import socket
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import asyncssh

from box_app.audit.actor import Actor, acting_as
from box_app.audit.trail import LOGIN_LENGTH
from box_app.auth.callers import Callers
from box_app.auth.connections import Connections
from box_app.auth.console_logins import ConsoleLogins
from box_app.auth.login_throttle import LoginThrottle
from box_app.auth.sandbox_passes import Holding, Kind, SandboxPasses, opens
from box_app.auth.url_logins import UrlLogins
from box_app.boxes.box import Box
from box_app.boxes.registry import Registry
from box_app.facade.boxes import BoxCalls
from box_app.facade.credentials import require_outside
from box_app.facade.guard import NO_CREDENTIAL, REPEAT_INTERVAL, Guard, Rule
from box_app.facade.types import Caller, ConsoleLogin, Filter, Sandbox, Site, UrlLogin, messages
from box_app.fleet.parts import Fleet
from box_app.identity import tokens
from box_app.identity.callers import SYSTEM
from box_app.identity.host_key import HostKey
from box_app.identity.last_uses import LastUses
from box_app.vms.guest_calls import GuestCalls
from box_client.errors import DatabaseDown, Invalid, Unauthorized

SPENT_CODE = "This link has been used, or is too old. `box console` makes another."
WRONG_TOKEN = "That token is wrong, revoked or expired. `box token create NAME` makes one."
SPENT_TICKET = "This link has been used, or is too old. `box url NAME --login` prints another."


@dataclass(frozen=True)
class GuestLink:
    """The credential of a connection that comes from inside a box."""

    name: str
    _box: Box


@dataclass(frozen=True)
class Access:
    _guard: Guard
    _registry: Registry
    _callers: Callers
    _last_uses: LastUses
    _connections: Connections
    _throttle: LoginThrottle
    _console_logins: ConsoleLogins
    _url_logins: UrlLogins
    _passes: SandboxPasses
    _boxes: BoxCalls
    _guest_calls: GuestCalls
    _host_key: HostKey
    _fleet: Fleet | None

    def stranger(self, address: str) -> Caller:
        """For what needs no credential."""
        return Caller(f"anyone from {address}, at the API")

    def by_token(self, token: str, address: str) -> Caller | None:
        digest = tokens.digest(token)
        return self._throttle.attempt(address, digest, partial(self._callers.of_token, digest, address))

    def by_key(self, fingerprint: str, address: str, name: str) -> Caller | None:
        """For an SSH login to the box `name`. Raises if the key is for other boxes."""
        finding = partial(self._callers.of_key, fingerprint, address)
        if caller := self._throttle.attempt(address, fingerprint, finding):
            self._guard.admit(caller, Rule("read", names_box=True), name)
        return caller

    def by_console_login(self, offered: Iterable[ConsoleLogin], address: str) -> Caller | None:
        return self._at_console(self._console_logins.token_behind(offered), address)

    async def by_host(self, passed: messages.Passed | None) -> Caller:
        """One whom another host of the fleet has let in."""
        for _ in range(2):
            if caller := passed and self._callers.of(passed.label, passed.credential, passed.digest):
                return caller
            await self.catch_up()
        if passed and self._fleet and (error := self._fleet.tables.database.error):
            raise DatabaseDown(f"The box's host has not yet heard of your token or key. {error}")
        raise Unauthorized(NO_CREDENTIAL)

    async def catch_up(self) -> bool:
        """For a credential that is unknown, and may just have been made through another host.

        Returns whether it is worth looking again.
        """
        return self._fleet is not None and await self._fleet.tables.replica.catch_up()

    def by_pass(self, kind: Kind, name: str, text: str, address: str) -> Caller | None:
        """It is good only for that sandbox, and `sandboxes.enter` must be the first call that it makes."""
        token = self._passes.token_behind(kind, name, text)
        return self._callers.of_token(token.digest, f"{address}, through E2B's API") if token else None

    async def find_pass(self, matches: Callable[[str], bool]) -> tuple[str, str] | None:
        """A sandbox's name and access pass, for a URL that is signed with one and does not say which."""

        async def holdings() -> list[Holding]:
            return [
                Holding(each.info.name, each.info.id, holder)
                for each in await self._boxes.list_all(SYSTEM, only=Filter(of_e2b=True))
                if isinstance(each.e2b, Sandbox)
                for holder in each.e2b.holders
            ]

        return await self._passes.find(matches, holdings)

    def by_link(self, link: GuestLink) -> Caller:
        link._box.require_present()
        return self._callers.inside(link._box)

    def visitor(
        self, site: Site, address: str, cookies: Iterable[str], token: str | None, passes: Iterable[str]
    ) -> Caller | None:
        """Of a box's URL. One that is public looks at no credential."""
        if box := self._registry.find(site.name):
            if box.record.config.is_public(site.port):
                return Caller(f"anyone from {address}")
            for cookie in cookies:
                behind = self._url_logins.token_behind(box, site.port, cookie)
                if caller := behind and self._callers.of_token(behind.digest, address):
                    return caller
            for text in passes:
                if opens(text, box.id) and (caller := self.by_pass("traffic", box.name, text, address)):
                    return caller
        return self.by_token(token, address) if token else None

    async def log_in_to_console(
        self, caller: Caller, address: str, *, code: str | None, token: str | None
    ) -> ConsoleLogin:
        with self._guard.noting_refusals(caller, None):
            require_outside(caller)
        if (code is None) == (token is None):
            raise Invalid("Give either a code or a token.")
        if code is not None:
            found = self._at_console(await self._console_logins.redeem(code), address)
        else:
            finding = partial(self.by_token, (token or "").strip(), address)
            found = finding() or (finding() if await self.catch_up() else None)
        if not (found and found.digest):
            self.note_failed_login(address, "the console")
            raise Unauthorized(WRONG_TOKEN if code is None else SPENT_CODE)
        login = await self._console_logins.begin(found.digest)
        if at_console := self._at_console(found.digest, address):
            with acting_as(at_console.actor):
                await self._guard.trail.record("login", action="logged in to the console")
        return login

    def note_failed_login(self, address: str, at: str) -> None:
        with acting_as(Actor(f"anyone from {address}")):
            self._guard.trail.note_unless_recent("login_failed", {"at": at}, REPEAT_INTERVAL)

    def log_in_to_url(self, site: Site, ticket: str) -> UrlLogin:
        box = self._registry.find(site.name)
        if box is None or (login := self._url_logins.redeem(box, site.port, ticket)) is None:
            raise Unauthorized(SPENT_TICKET)
        return login

    @contextlib.contextmanager
    def connection(
        self, caller: Caller, end: Callable[[], object], name: str | None = None
    ) -> Iterator[None]:
        """Goes around each request or connection, and counts it against the caller's limit.

        Calls `end` once the credential is revoked or expires, or the caller loses a right that it has used in
        the block. A connection that is a login to the box `name` counts as using that box from the start.
        """
        if caller.id and not self._callers.renew(caller):
            raise Unauthorized(NO_CREDENTIAL)
        with self._connections.opened(caller, end):
            if caller.id:
                self._last_uses.mark(caller.id)
                with acting_as(caller.actor):
                    self._guard.trail.note_unless_recent("login", {}, LOGIN_LENGTH)
                is_driving = name is not None and caller.has("use")
                self._guard.watch(caller, Rule("use" if is_driving else "read"), name)
            yield

    def check_early(self, caller: Caller, rule: Rule, name: str | None) -> None:
        """Lets a front end refuse before it reads a body or accepts a WebSocket. The call still checks."""
        self._guard.admit(caller, rule, name)

    async def next_guest_connection(self) -> tuple[GuestLink, socket.socket]:
        """From the `box` command inside some box. The socket is the front end's to close."""
        box, connection = await self._guest_calls.accept()
        return GuestLink(box.name, box), connection

    def ssh_host_key(self) -> asyncssh.SSHKey:
        return self._host_key.key

    async def next_ssh_host_key(self) -> asyncssh.SSHKey:
        """Waits until a recovery has brought back the key of a lost host."""
        await self._host_key.changed.wait()
        self._host_key.changed.clear()
        return self._host_key.key

    def _at_console(self, token_digest: str | None, address: str) -> Caller | None:
        return self._callers.of_token(token_digest or "", f"the console at {address}")
