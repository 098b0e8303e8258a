"""Resolves names for one box, and remembers which gave which addresses."""

import asyncio
import contextlib
import socket
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from ipaddress import IPv4Address

from box_hypervisor.network import neighbours
from box_hypervisor.network.proxies import Proxies
from box_hypervisor.network.rules import is_name

MAX_ADDRESSES = 2048
MAX_NAMES_OF_ADDRESS = 32
# After this the address may be someone else's, so the name must give it again.
LIFETIME = 3600
REFRESH_INTERVAL = 5
# Shorter than the guest's resolver waits.
LOOKUP_PATIENCE = 3
# Of the threads below, so that one box's slow names hold up no other's.
MAX_LOOKUPS = 8

# Apart from the default pool, so that slow look-ups for a guest hold up no disk work.
_resolver_threads = ThreadPoolExecutor(256, thread_name_prefix="resolver")


async def resolve(name: str) -> list[IPv4Address]:
    """As the host's own programs would, so its hosts file counts."""
    found = await asyncio.get_running_loop().run_in_executor(
        _resolver_threads, socket.getaddrinfo, name.encode(), None, socket.AF_INET, socket.SOCK_STREAM
    )
    return list(dict.fromkeys(IPv4Address(entry[4][0]) for entry in found))


class AddressBook:
    def __init__(self) -> None:
        self._names: dict[IPv4Address, dict[str, float]] = {}
        self._refreshes: dict[str, tuple[float, asyncio.Task[None]]] = {}
        self._lookups = asyncio.Semaphore(MAX_LOOKUPS)

    def names(self, address: IPv4Address) -> tuple[str, ...]:
        """The latest last."""
        since = time.monotonic() - LIFETIME
        return tuple(name for name, at in self._names.get(address, {}).items() if at > since)

    def loopback_of(self, names: Iterable[str]) -> IPv4Address | None:
        found = (
            each for name in names for each in self._names if each.is_loopback and name in self.names(each)
        )
        return next(found, None)

    async def look_up(self, name: str, proxies: Proxies) -> list[IPv4Address]:
        stand_in = proxies.stand_in(name)
        try:
            async with asyncio.timeout(LOOKUP_PATIENCE if stand_in else None):
                addresses = await self._resolve_in_turn(name)
        except OSError:
            if stand_in is None:
                raise
            addresses = [stand_in]
        for address in addresses if is_name(name) else ():
            names = self._names[address] = self._names.pop(address, {})
            names.pop(name, None)
            names[name] = time.monotonic()
            if len(names) > MAX_NAMES_OF_ADDRESS:
                del names[next(iter(names))]
            if len(self._names) > MAX_ADDRESSES:
                del self._names[next(iter(self._names))]
        return addresses

    async def refresh(self, names: Iterable[str], proxies: Proxies) -> None:
        """For a guest that has kept an address for longer than the book has, as across a fork."""

        async def look_up(name: str) -> None:
            with contextlib.suppress(OSError):
                async with asyncio.timeout(LOOKUP_PATIENCE + 1):
                    await self.look_up(name, proxies)

        now = time.monotonic()
        self._refreshes = {name: each for name, each in self._refreshes.items() if each[0] > now}
        waited_for = []
        for name in names:
            if name not in self._refreshes:
                self._refreshes[name] = now + REFRESH_INTERVAL, asyncio.create_task(look_up(name))
            waited_for.append(self._refreshes[name][1])
        if waited_for:
            await asyncio.wait(waited_for)

    async def _resolve_in_turn(self, name: str) -> list[IPv4Address]:
        def end_turn(done: asyncio.Task[list[IPv4Address]]) -> None:
            self._lookups.release()
            if not done.cancelled():
                done.exception()  # Nobody may be waiting for it any more.

        if neighbours.is_neighbour(name):
            return [neighbours.address_of(name)]
        await self._lookups.acquire()
        (resolving := asyncio.create_task(resolve(name))).add_done_callback(end_turn)
        return await asyncio.shield(resolving)  # Its thread cannot be stopped.
