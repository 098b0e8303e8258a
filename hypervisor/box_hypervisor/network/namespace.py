"""The addresses in every VM's network namespace, and the sockets that the service holds there."""

import socket
from typing import NamedTuple

# Each namespace holds one guest, so all can use the same addresses. A woken guest remembers both MACs.
GATEWAY = "10.0.2.2"
GUEST = "10.0.2.15"
NETMASK = "255.255.255.0"
GATEWAY_MAC = "52:54:00:b0:00:01"
GUEST_MAC = "52:54:00:b0:00:02"
TAP = "tap0"
RELAY_PORT = 1080
DNS_PORT = 53


class Listeners(NamedTuple):
    tcp: socket.socket
    dns: socket.socket
    # For holding back handshakes: the guest's SYNs, and a way to send packets.
    syns: socket.socket
    raw: socket.socket

    def close(self) -> None:
        for each in self:
            each.close()
