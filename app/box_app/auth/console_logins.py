"""Browsers that are logged in to the console, and the one-time codes that let them in.

A login has two parts. Scripts cannot read the cookie, but a browser sends it to every port of the host, and
so to a box behind `box forward`. The key stays with the console's own origin. Neither works alone.
"""

import asyncio
import secrets
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec

from box_app.base.clock import Clock
from box_app.catalog.catalog import Catalog
from box_app.identity.tokens import digest
from box_client.types import ConsoleCode

CODE_LIFETIME, LOGIN_LIFETIME = timedelta(minutes=2), timedelta(days=7)
# Of codes, and of logins. A token's oldest give way, so that none can push out another's.
MAX_PER_TOKEN = 20
FACT = "console_logins"


class ConsoleLogin(NamedTuple):
    cookie: str
    key: str

    @property
    def digest(self) -> str:
        return digest(f"{self.cookie} {self.key}")


class Pass(msgspec.Struct, frozen=True):
    token_digest: str
    expires_at: datetime


class ConsoleLogins:
    def __init__(self, catalog: Catalog, clock: Clock) -> None:
        self._clock = clock
        self._catalog = catalog
        self._codes: dict[str, Pass] = {}
        self._logins: dict[str, Pass] = {}
        self._changing = asyncio.Lock()

    async def load(self) -> None:
        self._logins = msgspec.json.decode(await self._catalog.fact(FACT) or "{}", type=dict[str, Pass])

    async def new_code(self, token_digest: str) -> ConsoleCode:
        code, granted = secrets.token_urlsafe(24), Pass(token_digest, self._clock.now() + CODE_LIFETIME)
        await self._store_codes(self._with(self._codes, digest(code), granted))
        return ConsoleCode(code, granted.expires_at)

    async def redeem(self, code: str) -> str | None:
        """The digest of the token that made it."""
        found = await self._take_code(digest(code))
        return found.token_digest if found and self._is_current(found) else None

    async def begin(self, token_digest: str) -> ConsoleLogin:
        login = ConsoleLogin(secrets.token_urlsafe(32), secrets.token_urlsafe(32))
        async with self._changing:
            granted = Pass(token_digest, self._clock.now() + LOGIN_LIFETIME)
            await self._store(self._with(self._logins, login.digest, granted))
        return login

    async def end(self, offered: Iterable[ConsoleLogin]) -> None:
        ended = {login.digest for login in offered}
        async with self._changing:
            await self._store({name: each for name, each in self._logins.items() if name not in ended})

    def token_behind(self, offered: Iterable[ConsoleLogin]) -> str | None:
        """Its digest. Whether that token is still good is for the caller to check."""
        found = (self._logins.get(login.digest) for login in offered)
        return next((each.token_digest for each in found if each and self._is_current(each)), None)

    async def _store(self, logins: dict[str, Pass]) -> None:
        await self._catalog.set_fact(FACT, msgspec.json.encode(logins).decode())
        self._logins = logins

    async def _store_codes(self, codes: dict[str, Pass]) -> None:
        self._codes = codes

    async def _take_code(self, code_digest: str) -> Pass | None:
        return self._codes.pop(code_digest, None)

    def _is_current(self, granted: Pass) -> bool:
        return granted.expires_at > self._clock.now()

    def _with(self, passes: dict[str, Pass], name: str, new: Pass) -> dict[str, Pass]:
        kept = {each: granted for each, granted in passes.items() if self._is_current(granted)} | {name: new}
        of_its_token = [each for each, granted in kept.items() if granted.token_digest == new.token_digest]
        for each in of_its_token[:-MAX_PER_TOKEN]:
            del kept[each]
        return kept
