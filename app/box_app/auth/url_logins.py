"""Lets a browser in to one private URL of a box, without giving it a token."""

import hmac
import secrets
from collections.abc import Mapping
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
    further_links: list[str]
    is_for_a_page: bool


class UrlLogin(NamedTuple):
    cookie: str
    # The browser is to open these too, from a page at this URL.
    further_links: list[str]
    # Whether it came from such a link.
    is_for_a_page: bool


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

    def link(
        self, box: Box, caller: Caller, port: int | None, url: str, also: Mapping[int, str]
    ) -> LoginLink:
        """`also` has the URLs of other ports, which the pages at `url` are to be let in to."""

        def issue(url: str, ticket: _Ticket) -> str:
            self._tickets[text := secrets.token_urlsafe(24)] = ticket
            if len(self._tickets) > MAX_TICKETS:
                del self._tickets[next(iter(self._tickets))]
            return f"{url}{LOGIN_PATH}?ticket={text}"

        if (token := self._tokens.with_id(caller.id)) is None:
            raise Unauthorized("The token has been revoked.")
        expiry = self._clock.now().timestamp() + TICKET_LIFETIME
        further = [issue(also[each], _Ticket(_site(box, each), token, expiry, [], True)) for each in also]
        link = issue(url, _Ticket(_site(box, port), token, expiry, further, False))
        return LoginLink(link, datetime.fromtimestamp(expiry, UTC))

    def redeem(self, box: Box, port: int | None, ticket: str) -> UrlLogin | None:
        found, now = self._tickets.pop(ticket, None), self._clock.now().timestamp()
        if found is None or found.site != _site(box, port) or found.expiry < now:
            return None
        cookie = self._cookie(found.site, found.token, int(now) + COOKIE_LIFETIME)
        return UrlLogin(cookie, found.further_links, found.is_for_a_page)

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
