"""Holds a guest's SYN until the service knows the answer, so that a closed port is closed in the box too.

The listener takes no SYN from the tap. The service reads each from a packet socket, and then either sends it
again from inside the namespace, which the listener takes, or answers it with a reset.
"""

import asyncio
import contextlib
import ctypes
import socket
import struct
from collections.abc import Callable
from ipaddress import IPv4Address, IPv4Network
from typing import NamedTuple

from box_hypervisor.network.namespace import GATEWAY, GUEST, NETMASK, TAP, Listeners
from box_hypervisor.network.streams import SocketStream

SO_ATTACH_FILTER, SO_ORIGINAL_DST, ETH_P_IP = 26, 80, 0x0800
SYN, RST, ACK = 0x02, 0x04, 0x10
GUESTS = IPv4Network(f"{GUEST}/{NETMASK}", strict=False)
LONGEST_HEADERS = 120
ACCEPT_DEADLINE = 30

# Classic BPF: an opcode, the jumps for true and for false, and an operand.
LOAD_BYTE, LOAD_HALF, LOAD_WORD, LOAD_BYTE_AT_X, X_IS_IP_LENGTH = 0x30, 0x28, 0x20, 0x50, 0xB1
AND, IF_EQUAL, IF_ANY, KEEP = 0x54, 0x15, 0x45, 0x06
INTERFACE, LOOPBACK_INDEX, ALL = 0xFFFFF008, 1, 0xFFFFFFFF
ONLY_SYNS = [
    (LOAD_BYTE, 0, 0, 9),
    (IF_EQUAL, 0, 7, socket.IPPROTO_TCP),
    (LOAD_HALF, 0, 0, 6),
    (IF_ANY, 5, 0, 0x3FFF),  # A fragment.
    (X_IS_IP_LENGTH, 0, 0, 0),
    (LOAD_BYTE_AT_X, 0, 0, 13),
    (AND, 0, 0, SYN | RST | ACK),
    (IF_EQUAL, 0, 1, SYN),
    (KEEP, 0, 0, LONGEST_HEADERS),
    (KEEP, 0, 0, 0),
]
NO_SYNS_BUT_FROM_LOOPBACK = [
    (LOAD_BYTE, 0, 0, 13),
    (IF_ANY, 0, 2, SYN),
    (LOAD_WORD, 0, 0, INTERFACE),
    (IF_EQUAL, 0, 1, LOOPBACK_INDEX),
    (KEEP, 0, 0, ALL),
    (KEEP, 0, 0, 0),
]


class Syn(NamedTuple):
    source: IPv4Address
    address: IPv4Address
    # Its TCP header, with the options.
    header: bytes

    @classmethod
    def parse(cls, packet: bytes) -> "Syn | None":
        segment = packet[(packet[0] & 15) * 4 :] if len(packet) >= 40 else b""
        if len(segment) < 20 or not 20 <= (length := (segment[12] >> 4) * 4) <= len(segment):
            return None
        source = IPv4Address(packet[12:16])
        if source not in GUESTS or str(source) == GATEWAY:
            return None
        return cls(source, IPv4Address(packet[16:20]), segment[:length])

    @property
    def port(self) -> int:
        return int.from_bytes(self.header[2:4])

    @property
    def identity(self) -> tuple[IPv4Address, IPv4Address, bytes]:
        """What it shares with its retransmissions: the addresses, ports and sequence number."""
        return self.source, self.address, self.header[:8]


class Handshakes:
    def __init__(self, listeners: Listeners, on_syn: Callable[[Syn], None]) -> None:
        self._listeners = listeners
        self._on_syn = on_syn
        self._waiting: dict[asyncio.Future[SocketStream], Syn] = {}
        self._loop = asyncio.get_running_loop()
        listeners.raw.setblocking(False)
        for listener, on_ready in ((listeners.tcp, self._take), (listeners.syns, self._receive)):
            listener.setblocking(False)
            self._loop.add_reader(listener.fileno(), on_ready)

    def close(self) -> None:
        for listener in (self._listeners.tcp, self._listeners.syns):
            self._loop.remove_reader(listener.fileno())

    async def accept(self, syn: Syn) -> SocketStream:
        accepted: asyncio.Future[SocketStream] = self._loop.create_future()
        self._waiting[accepted] = syn
        try:
            self._let_in(syn)
            async with asyncio.timeout(ACCEPT_DEADLINE):
                return await accepted
        except BaseException:
            if accepted.done() and not accepted.cancelled():
                accepted.result().socket.close()
            raise
        finally:
            del self._waiting[accepted]

    def refuse(self, syn: Syn) -> None:
        source_port, port, sequence = struct.unpack("!HHI", syn.header[:8])
        reset = struct.pack("!HHIIBB6x", port, source_port, 0, (sequence + 1) % 2**32, 5 << 4, RST | ACK)
        self._send(syn.address, syn.source, reset, by_way_of=str(syn.source))

    def _receive(self) -> None:
        with contextlib.suppress(OSError):
            if syn := Syn.parse(self._listeners.syns.recv(LONGEST_HEADERS)):
                if any(each.identity == syn.identity for each in self._waiting.values()):
                    self._let_in(syn)
                else:
                    self._on_syn(syn)

    def _take(self) -> None:
        with contextlib.suppress(OSError), contextlib.ExitStack() as unwanted:
            guest = SocketStream(unwanted.enter_context(self._listeners.tcp.accept()[0]))
            # Unless both ends finish, the guest gets a reset: even if this process is killed.
            guest.reset_on_close(True)
            original = guest.socket.getsockopt(socket.SOL_IP, SO_ORIGINAL_DST, 16)
            port, packed = struct.unpack("!2xH4s8x", original)
            # Not by source port, which the redirect may change. Any that has the same destination will do.
            for accepted, syn in self._waiting.items():
                if (syn.address.packed, syn.port) == (packed, port) and not accepted.done():
                    accepted.set_result(guest)
                    unwanted.pop_all()
                    return

    def _let_in(self, syn: Syn) -> None:
        self._send(syn.source, syn.address, syn.header, by_way_of=GATEWAY)

    def _send(self, source: IPv4Address, target: IPv4Address, header: bytes, by_way_of: str) -> None:
        """The kernel fills in the IP header's length and checksum."""
        addresses = source.packed + target.packed
        summed = addresses + struct.pack("!HH", socket.IPPROTO_TCP, len(header)) + header[:16] + header[18:]
        checksum = -int.from_bytes(summed) % 0xFFFF  # The ones' complement sum of its 16-bit words.
        ip = struct.pack("!B7xBB2x", 0x45, 64, socket.IPPROTO_TCP) + addresses
        with contextlib.suppress(OSError):  # The guest sends its SYN again.
            self._listeners.raw.sendto(ip + header[:16] + checksum.to_bytes(2) + header[18:], (by_way_of, 0))


def open_sockets(tcp: socket.socket) -> tuple[socket.socket, socket.socket]:
    """In the namespace: makes the listener deaf to the tap, and returns `syns` and `raw`."""
    _attach(tcp, NO_SYNS_BUT_FROM_LOOPBACK)
    _attach(syns := socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM), ONLY_SYNS)
    syns.bind((TAP, ETH_P_IP))
    return syns, socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_RAW)


def _attach(target: socket.socket, program: list[tuple[int, int, int, int]]) -> None:
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    target.setsockopt(
        socket.SOL_SOCKET, SO_ATTACH_FILTER, struct.pack("HP", len(program), ctypes.addressof(code))
    )
