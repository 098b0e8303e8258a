"""Look-ups for boxes, against a resolver that never leaves the process."""

import asyncio
import socket
import threading
from ipaddress import IPv4Address

from box_hypervisor.network.address_book import MAX_LOOKUPS, AddressBook
from box_hypervisor.network.proxies import Proxies


async def test_names_that_never_resolve_take_only_their_box_s_share_of_the_threads(monkeypatch):
    stuck, over = [], threading.Event()

    def getaddrinfo(name, *_):
        if name == b"slow.test":
            stuck.append(name)
            over.wait()
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", ("127.0.0.1", 0))]

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    greedy, other, proxies = AddressBook(), AddressBook(), Proxies({})
    try:
        # The guest gives up on each look-up, but its thread goes on.
        for _ in range(300):
            asking = asyncio.create_task(greedy.look_up("slow.test", proxies))
            await asyncio.sleep(0)
            asking.cancel()
        async with asyncio.timeout(60):
            assert await other.look_up("quick.test", proxies) == [IPv4Address("127.0.0.1")]
        assert 0 < len(stuck) <= MAX_LOOKUPS
    finally:
        over.set()
    assert await greedy.look_up("quick.test", proxies) == [IPv4Address("127.0.0.1")]
