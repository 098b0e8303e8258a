"""Passes, which E2B's clients send to a sandbox in place of a token.

A pass opens one box, with the rights of the token that it was given to, for as long as that token lasts.
It is signed and not stored, so every host of a fleet can check it.
"""

import asyncio
import hmac
import math
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterable
from typing import Literal, NamedTuple

from box_app.auth.url_logins import UrlLogins
from box_app.catalog.records import TokenRecord
from box_app.identity.tokens import Tokens

Kind = Literal["access", "traffic"]
MOST_REMEMBERED = 1000
# Anyone can make the service list every sandbox's passes, but only so often.
LISTING_INTERVAL = 0.5


class Passes(NamedTuple):
    # For its commands and files.
    access: str
    # For its ports' URLs. Clients also start and end the interpreter's contexts with only this.
    traffic: str


class Holding(NamedTuple):
    """A box, and a token that has been given passes to it."""

    name: str
    box_id: str
    token: str


class SandboxPasses:
    def __init__(self, tokens: Tokens, url_logins: UrlLogins) -> None:
        self._tokens = tokens
        self._url_logins = url_logins
        # The names of boxes, by the access passes that were last given out or found.
        self._recent: OrderedDict[str, str] = OrderedDict()
        self._all: dict[str, str] = {}
        self._listed_at = -math.inf
        self._listing = asyncio.Lock()

    def issue(self, name: str, box_id: str, token: TokenRecord) -> Passes:
        passes = Passes(self._sign("access", name, box_id, token), self._sign("traffic", name, box_id, token))
        self._remember(passes.access, name)
        return passes

    def token_behind(self, kind: Kind, name: str, text: str) -> TokenRecord | None:
        """Whether the box of that name is still the same one is for `opens` to say."""
        box_id, _, rest = text.partition(".")
        token = self._tokens.named(rest.partition(".")[2])
        is_good = token and hmac.compare_digest(text.encode(), self._sign(kind, name, box_id, token).encode())
        return token if is_good else None

    async def find(
        self, matches: Callable[[str], bool], holdings: Callable[[], Awaitable[Iterable[Holding]]]
    ) -> tuple[str, str] | None:
        """An access pass that matches, after its box's name."""
        if recent := next(filter(matches, reversed(self._recent)), None):
            return self._recent[recent], recent
        asked_at = time.monotonic()
        async with self._listing:
            if self._listed_at < asked_at:  # All who were waiting share the next list.
                await asyncio.sleep(self._listed_at + LISTING_INTERVAL - time.monotonic())
                began, found = time.monotonic(), await holdings()
                tokens = {token.name: token for token in self._tokens.records()}
                self._all = {
                    self._sign("access", name, box_id, tokens[holder]): name
                    for name, box_id, holder in found
                    if holder in tokens
                }
                self._listed_at = began
        if (text := next(filter(matches, self._all), None)) is None:
            return None
        self._remember(text, self._all[text])
        return self._all[text], text

    def _sign(self, kind: Kind, name: str, box_id: str, token: TokenRecord) -> str:
        signed = f"sandbox {kind} {name} {box_id} {token.digest}".encode()
        return f"{box_id}.{hmac.digest(self._url_logins.key, signed, 'sha256').hex()}.{token.name}"

    def _remember(self, text: str, name: str) -> None:
        self._recent[text] = name
        self._recent.move_to_end(text)
        if len(self._recent) > MOST_REMEMBERED:
            self._recent.popitem(last=False)


def opens(text: str, box_id: str) -> bool:
    return text.startswith(f"{box_id}.")
