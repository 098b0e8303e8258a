"""The guest's one network interface."""

import contextlib
import fcntl
import functools
import os
import socket
import struct
from collections.abc import Iterator

SIOCSIFFLAGS, SIOCSIFADDR, SIOCSIFNETMASK = 0x8914, 0x8916, 0x891C
IFF_UP = 0x1
NETLINK_SOCK_DIAG = 4
RTM_NEWROUTE, SOCK_DESTROY = 24, 21
NLM_F_REQUEST, NLM_F_CREATE = 0x1, 0x400
RT_TABLE_MAIN, RTPROT_BOOT, RTN_UNICAST, RTA_GATEWAY = 254, 3, 1, 5
TCP_LISTEN = "0A"


def configure(address: str, netmask: str, gateway: str) -> None:
    with socket.socket() as control:
        for request, value in ((SIOCSIFADDR, address), (SIOCSIFNETMASK, netmask)):
            fields = b"eth0", socket.AF_INET, socket.inet_aton(value)
            fcntl.ioctl(control, request, struct.pack("16sH2x4s16x", *fields))
        for interface in (b"lo", b"eth0"):
            fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", interface, IFF_UP))
    route = struct.pack("B3xBBxB4x", socket.AF_INET, RT_TABLE_MAIN, RTPROT_BOOT, RTN_UNICAST)
    via = struct.pack("HH4s", 8, RTA_GATEWAY, socket.inet_aton(gateway))
    _netlink(socket.NETLINK_ROUTE, RTM_NEWROUTE, NLM_F_CREATE, route + via)


@functools.cache
def _socket_counts() -> int:
    return os.open("/proc/net/sockstat", os.O_RDONLY)


def reset_outbound_connections() -> None:
    """Their other end went with the relay. Left alone, their readers would wait for ever."""
    if b" alloc 0 " in os.pread(_socket_counts(), 512, 0):  # Reading the tables is an eighth of a wake.
        return
    for family, local, remote, state in _tcp_sockets():
        (source, source_port), (target, target_port) = _endpoint(local), _endpoint(remote)
        if state != TCP_LISTEN and source != target and _is_routed_outwards(target):
            request = struct.pack("BB2xI", family, socket.IPPROTO_TCP, 0xFFFFFFFF)
            ends = struct.pack("!HH16s16s4xq", source_port, target_port, source, target, -1)
            _netlink(NETLINK_SOCK_DIAG, SOCK_DESTROY, 0, request + ends)


def is_listening(port: int) -> bool:
    return any(
        state == TCP_LISTEN and local.endswith(f":{port:04X}") for _, local, _, state in _tcp_sockets()
    )


def _tcp_sockets() -> Iterator[tuple[int, str, str, str]]:
    for table, family in (("tcp", socket.AF_INET), ("tcp6", socket.AF_INET6)):
        with contextlib.suppress(FileNotFoundError), open(f"/proc/net/{table}") as file:
            for line in file.readlines()[1:]:
                _, local, remote, state = line.split()[:4]
                yield family, local, remote, state


def _endpoint(text: str) -> tuple[bytes, int]:
    address, port = text.split(":")
    words = (bytes.fromhex(address[start : start + 8])[::-1] for start in range(0, len(address), 8))
    return b"".join(words), int(port, 16)


def _is_routed_outwards(address: bytes) -> bool:
    """False for loopback, and for networks that the user made in the box, such as a container bridge."""
    address = address.removeprefix(bytes(10) + b"\xff\xff")
    if len(address) != 4 or address[0] == 127:
        return False
    with open("/proc/net/route") as file:
        routes = [line.split() for line in file.readlines()[1:]]
    number = int.from_bytes(address, "little")
    return not any(row[0] != "eth0" and number & int(row[7], 16) == int(row[1], 16) for row in routes)


def _netlink(protocol: int, kind: int, flags: int, body: bytes) -> None:
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol) as kernel:
        kernel.send(struct.pack("IHH8x", 16 + len(body), kind, NLM_F_REQUEST | flags) + body)
