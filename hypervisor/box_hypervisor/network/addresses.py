"""Which addresses are public."""

import contextlib
import socket
from ipaddress import IPv4Address, IPv4Network

LOOPBACK = IPv4Address("127.0.0.1")
# Stated here, because Python's own idea of them differs between versions.
NOT_PUBLIC = tuple(
    IPv4Network(block)
    for block in (
        *("0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12"),
        *("192.0.0.0/24", "192.0.2.0/24", "192.88.99.0/24", "192.168.0.0/16", "198.18.0.0/15"),
        *("198.51.100.0/24", "203.0.113.0/24", "224.0.0.0/3"),
        "168.63.129.16/32",  # Azure's host services.
    )
)


def is_public(address: IPv4Address) -> bool:
    return not any(address in block for block in NOT_PUBLIC)


def is_wholly_private(network: IPv4Network) -> bool:
    return any(network.subnet_of(block) for block in NOT_PUBLIC)


def belongs_to_host(address: IPv4Address) -> bool:
    """Connecting a datagram socket sends nothing, but picks the source: for a local address, itself."""
    with contextlib.suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((str(address), 9))
        return bool(probe.getsockname()[0] == str(address))
    return False
