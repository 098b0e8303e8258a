"""Lets a browser in to one private URL of a box, without giving it a token."""

import hmac
import secrets
from datetime import UTC, datetime
from typing import NamedTuple

from box_app.base.clock import Clock
from box_app.boxes.box import Box
from box_app.catalog.catalog import Catalog
from box_app.catalog.records import TokenRecord
from box_app.identity.callers import Caller
from box_app.identity.tokens import Tokens
from box_client.errors import Unauthorized
from box_client.types import LoginLink

LOGIN_PATH = "/.box/login"
TICKET_LIFETIME, COOKIE_LIFETIME = 300, 7 * 86400
MAX_TICKETS = 1000


class _Ticket(NamedTuple):
    site: str
    token: TokenRecord
    expiry: float


class UrlLogins:
    def __init__(self, catalog: Catalog, tokens: Tokens, clock: Clock) -> None:
        self._clock = clock
        self._catalog = catalog
        self._tokens = tokens
        self._tickets: dict[str, _Ticket] = {}
        self.key = b""

    async def load(self) -> None:
        if (key := await self._catalog.fact("cookie_key")) is None:
            await self._catalog.set_fact("cookie_key", key := secrets.token_hex(32))
        self.key = bytes.fromhex(key)

    def link(self, box: Box, port: int | None, url: str, caller: Caller) -> LoginLink:
        if (token := self._tokens.with_digest(caller.id or "")) is None:
            raise Unauthorized("The token has been revoked.")
        ticket, expiry = secrets.token_urlsafe(24), self._clock.now().timestamp() + TICKET_LIFETIME
        self._tickets[ticket] = _Ticket(_site(box, port), token, expiry)
        if len(self._tickets) > MAX_TICKETS:
            del self._tickets[next(iter(self._tickets))]
        return LoginLink(f"{url}{LOGIN_PATH}?ticket={ticket}", datetime.fromtimestamp(expiry, UTC))

    def redeem(self, box: Box, port: int | None, ticket: str) -> str | None:
        """The cookie's value."""
        found = self._tickets.pop(ticket, None)
        if found is None or found.site != _site(box, port) or found.expiry < self._clock.now().timestamp():
            return None
        return self._cookie(found.site, found.token, int(self._clock.now().timestamp()) + COOKIE_LIFETIME)

    def token_behind(self, box: Box, port: int | None, cookie: str) -> TokenRecord | None:
        """A cookie is good only as long as the token that it was made with."""
        name, _, expiry = cookie.rpartition(".")[0].rpartition(".")
        token = self._tokens.named(name)
        if (
            token is None
            or not (expiry.isascii() and expiry.isdigit())
            or int(expiry[:12]) < self._clock.now().timestamp()
        ):
            return None
        expected = self._cookie(_site(box, port), token, int(expiry[:12]))
        return token if hmac.compare_digest(cookie.encode(), expected.encode()) else None

    def _cookie(self, site: str, token: TokenRecord, expiry: int) -> str:
        signature = hmac.digest(self.key, f"{site} {token.digest} {expiry}".encode(), "sha256")
        return f"{token.name}.{expiry}.{signature.hex()}"


def _site(box: Box, port: int | None) -> str:
    """What a ticket or a cookie opens."""
    return box.id if port is None else f"{box.id}:{port}"
