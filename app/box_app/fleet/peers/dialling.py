"""Begins exchanges with other hosts, on connections that are kept for the next."""

import asyncio
import contextlib
import os
import ssl
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from typing import NamedTuple, TypeVar

from box_app.fleet.peers.link import Link, LinkLost
from box_app.fleet.peers.messages import Accepted, Message, Open, Passed
from box_app.fleet.peers.trust import Trust
from box_app.fleet.tables.directory import Place
from box_app.fleet.tables.hosts import HostRow
from box_app.identity.callers import Caller
from box_client.errors import Unreachable

T = TypeVar("T")

# For a connection, and then for each sign of life until the exchange is accepted.
OPENING_PATIENCE = 3
KEPT_PER_HOST = 8
# A host that has just joined is trusted once each side has polled for its certificate.
TRUST_PATIENCE, TRUST_INTERVAL = 1.5, 0.1
READ_BUFFER = 1 << 20


class NotBegun(Unreachable):
    """Nothing has been asked of the host yet, so it is safe to try again, there or elsewhere."""


class NotThere(NotBegun):
    """The host answers, but not for that box."""


class _NotTrusted(NotBegun):
    """Or so it seems: a host that refuses a certificate only hangs up."""


class Peer(NamedTuple):
    id: str
    name: str
    address: str
    port: int

    @classmethod
    def of(cls, host: HostRow | Place) -> "Peer":
        if isinstance(host, Place):
            return cls(host.host_id, host.host_name, host.address, host.port)
        return cls(host.id, host.name, host.address, host.port)


class Dialler:
    def __init__(self, trust: Trust, patience: float) -> None:
        """`patience` is how long a host may be silent in the middle of an exchange."""
        self._trust = trust
        self._patience = patience
        self._kept: defaultdict[Peer, list[Link]] = defaultdict(list)

    @contextlib.asynccontextmanager
    async def exchange(self, peer: Peer, opening: Open) -> AsyncIterator[Link]:
        deadline = time.monotonic() + TRUST_PATIENCE
        while True:
            try:
                link = await self._open(peer, opening)
                break
            except _NotTrusted as error:
                if time.monotonic() > deadline:
                    raise NotBegun(str(error)) from None
            await asyncio.sleep(TRUST_INTERVAL)
        try:
            yield link
        finally:
            self._put_away(peer, link)

    async def ask(self, peer: Peer, request: Message, kind: type[T], caller: Caller | None = None) -> T:
        async with self.exchange(peer, Open(caller=passed(caller))) as link:
            return await link.ask(request, kind)

    def close(self) -> None:
        for peer in list(self._kept):
            self._drop_kept(peer)

    async def _open(self, peer: Peer, opening: Open) -> Link:
        kept = self._kept[peer]
        if not (kept and kept[-1].is_open and peer.id in self._trust.members):
            self._drop_kept(peer)
        link = kept.pop() if kept else await self._connect(peer)
        link.patience, link.is_idle = OPENING_PATIENCE, False
        try:
            await link.send(opening)
            answer = await link.receive()
        except LinkLost:
            self._drop_kept(peer)
            raise _NotTrusted(
                f"The host {peer.name} does not answer at {peer.address}:{peer.port}."
            ) from None
        except BaseException:
            link.close()
            raise
        if not isinstance(answer, Accepted):
            link.is_idle = True
            self._put_away(peer, link)
            raise NotThere(f"The host {peer.name} cannot run it for now. `box host list` may show why.")
        link.patience = self._patience
        return link

    async def _connect(self, peer: Peer) -> Link:
        where = f"The host {peer.name} cannot be reached at {peer.address}:{peer.port}"
        if not peer.port:
            raise NotBegun(f"The host {peer.name} has not been heard from since the database was rebuilt.")
        try:
            async with asyncio.timeout(OPENING_PATIENCE):
                reader, writer = await asyncio.open_connection(
                    peer.address, peer.port, ssl=self._trust.as_client, limit=READ_BUFFER
                )
        except OSError as error:
            is_systems = type(error).__module__ == "builtins" and (error.errno or 0) > 0
            cause = os.strerror(error.errno or 0).lower() if is_systems else str(error) or "it timed out"
            raise (_NotTrusted if isinstance(error, ssl.SSLError) else NotBegun)(
                f"{where}: {cause}."
            ) from None
        link = Link(reader, writer, peer.name)
        if self._trust.host_behind(writer) != peer.id:
            link.close()
            raise NotBegun(f"{where}: another host answers there.")
        return link

    def _put_away(self, peer: Peer, link: Link) -> None:
        if link.is_idle and link.is_open and len(self._kept[peer]) < KEPT_PER_HOST:
            self._kept[peer].append(link)
        else:
            link.close()

    def _drop_kept(self, peer: Peer) -> None:
        while self._kept[peer]:
            self._kept[peer].pop().close()


def passed(caller: Caller | None) -> Passed | None:
    return Passed(caller.label, caller.id, caller.digest) if caller and caller.id else None
