"""Where a box may connect: public addresses, and the host's own package mirrors."""

import asyncio
import contextlib
import socket
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from ipaddress import IPv4Address, IPv4Network
from urllib.parse import urlsplit

from box_hypervisor.network.namespace import GATEWAY

# Older Pythons call parts of these global.
SPECIAL_NETWORKS = (IPv4Network("192.0.0.0/24"), IPv4Network("192.88.99.0/24"))
# Azure's host services answer at this otherwise public address.
PLATFORM_ADDRESSES = (IPv4Address("168.63.129.16"),)
MIRROR_LOOKUP_LIFETIME = 5

# Apart from the default pool, so that slow look-ups for a guest hold up no disk work.
_resolver_threads = ThreadPoolExecutor(16, thread_name_prefix="resolver")


def is_public(address: IPv4Address) -> bool:
    return (
        address.is_global
        and not address.is_multicast
        and address not in PLATFORM_ADDRESSES
        and not any(address in network for network in SPECIAL_NETWORKS)
    )


def belongs_to_host(address: IPv4Address) -> bool:
    """Connecting a datagram socket sends nothing, but picks the source: for a local address, itself."""
    with contextlib.suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((str(address), 9))
        return bool(probe.getsockname()[0] == str(address))
    return False


async def resolve(name: str) -> list[IPv4Address]:
    """As the host's own programs would, so its hosts file counts."""
    found = await asyncio.get_running_loop().run_in_executor(
        _resolver_threads, socket.getaddrinfo, name.encode(), None, socket.AF_INET, socket.SOCK_STREAM
    )
    return list(dict.fromkeys(IPv4Address(entry[4][0]) for entry in found))


def as_seen_from_guest(url: str) -> str:
    """A mirror on the host's loopback is reached at the gateway's address."""
    parts = urlsplit(url)
    if parts.hostname not in ("localhost", "127.0.0.1"):
        return url
    return parts._replace(netloc=GATEWAY + (f":{parts.port}" if parts.port else "")).geturl()


class Policy:
    def __init__(self, mirror_urls: Iterable[str]) -> None:
        self._mirrors = {
            (parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80))
            for parts in map(urlsplit, mirror_urls)
        }
        self._lookups: dict[str, tuple[float, list[IPv4Address]]] = {}

    async def destination(self, address: IPv4Address, port: int) -> IPv4Address | None:
        """The address to dial for a connection that the guest made, or None to refuse it."""
        if is_public(address) and not belongs_to_host(address):
            return address
        for name, mirror_port in self._mirrors:
            if port == mirror_port:
                for real in await self._mirror_addresses(name):
                    if address == _guest_view(real):
                        return real
        return None

    async def answer(self, name: str) -> list[IPv4Address]:
        """The addresses to tell the guest for a name."""
        is_mirror = any(name == mirror for mirror, _ in self._mirrors)
        if is_mirror and (addresses := await self._mirror_addresses(name)):
            return [_guest_view(address) for address in addresses]
        return await resolve(name)

    async def _mirror_addresses(self, name: str) -> list[IPv4Address]:
        looked_up_at, addresses = self._lookups.get(name, (float("-inf"), []))
        if time.monotonic() - looked_up_at > MIRROR_LOOKUP_LIFETIME:
            with contextlib.suppress(OSError):
                addresses = await resolve(name)
            self._lookups[name] = time.monotonic(), addresses
        return addresses


def _guest_view(address: IPv4Address) -> IPv4Address:
    return IPv4Address(GATEWAY) if address.is_loopback else address
