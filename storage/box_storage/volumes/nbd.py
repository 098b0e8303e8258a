"""As much of the Network Block Device protocol as it takes to serve QEMU a disk, and to be served one."""

import asyncio
import contextlib
import errno
import fcntl
import os
import socket
import struct
import termios
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Protocol

GREETING = b"NBDMAGICIHAVEOPT"
FIXED_NEWSTYLE, NO_ZEROES = 1, 2
OPTION, OPTION_REPLY = struct.Struct("!8sII"), struct.Struct("!QIII")
OPTION_MAGIC, OPTION_REPLY_MAGIC = b"IHAVEOPT", 0x3E889045565A9
EXPORT_NAME, GO = 1, 7
ACK, INFO, UNSUPPORTED, UNKNOWN = 1, 3, (1 << 31) + 1, (1 << 31) + 6
INFO_EXPORT, INFO_BLOCK_SIZE = 0, 3
HAS_FLAGS, READ_ONLY = 1, 2
REQUEST, REPLY = struct.Struct("!IHHQQI"), struct.Struct("!IIQ")
REQUEST_MAGIC, REPLY_MAGIC = 0x25609513, 0x67446698
READ, WRITE, FLUSH, WRITE_ZEROES = 0, 1, 3, 6
MAX_OPTION, MAX_READ, MAX_ZEROES = 4096, 1 << 20, 1 << 30
# As many as QEMU sends.
READS_AT_ONCE = 16
MOMENT, MAX_MOMENTS = 0.001, 500


class Export(Protocol):
    size: int

    async def read(self, offset: int, length: int) -> bytes:
        """Never fails, since the client would take that for a fault of its disk."""


@contextlib.contextmanager
def address_of(path: Path) -> Iterator[str]:
    """Through its folder's descriptor, since a socket's path may not exceed 107 bytes."""
    folder = os.open(path.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)


async def serve(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, find: Callable[[str], Export | None]
) -> None:
    """One client's reads. It may be a VM's process, so whatever is out of order ends the connection."""
    with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.IncompleteReadError):
        if export := await _negotiate(reader, writer, find):
            await _transmit(reader, writer, export)


async def _negotiate(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, find: Callable[[str], Export | None]
) -> Export | None:
    def reply(kind: int, data: bytes = b"") -> None:
        writer.write(OPTION_REPLY.pack(OPTION_REPLY_MAGIC, option, kind, len(data)) + data)

    writer.write(GREETING + (FIXED_NEWSTYLE | NO_ZEROES).to_bytes(2))
    await reader.readexactly(4)
    while True:
        magic, option, length = OPTION.unpack(await reader.readexactly(OPTION.size))
        if magic != OPTION_MAGIC or length > MAX_OPTION:
            return None
        data = await reader.readexactly(length)
        if option != GO:
            reply(UNSUPPORTED)
        elif export := find(data[4 : 4 + int.from_bytes(data[:4])].decode(errors="replace")):
            reply(INFO, struct.pack("!HQH", INFO_EXPORT, export.size, HAS_FLAGS | READ_ONLY))
            reply(INFO, struct.pack("!HIII", INFO_BLOCK_SIZE, 1, 4096, MAX_READ))
            reply(ACK)
            return export
        else:
            reply(UNKNOWN)
        await writer.drain()


async def _transmit(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, export: Export) -> None:
    async def answer(handle: int, offset: int, length: int) -> None:
        loading.add(load := asyncio.create_task(export.read(offset, length)))
        load.add_done_callback(loading.discard)
        data = await load
        if loading:
            await asyncio.wait(loading, timeout=MOMENT)
        async with turn:
            with contextlib.suppress(OSError):
                await _reply(writer, REPLY.pack(REPLY_MAGIC, 0, handle), data, in_two=bool(loading))

    answering: set[asyncio.Task[None]] = set()
    loading: set[asyncio.Task[bytes]] = set()
    turn = asyncio.Lock()
    try:
        while True:
            magic, _, command, handle, offset, length = REQUEST.unpack(await reader.readexactly(REQUEST.size))
            if (magic, command) != (REQUEST_MAGIC, READ) or length > min(MAX_READ, export.size - offset):
                return
            if len(answering) >= READS_AT_ONCE:
                await asyncio.wait(answering, return_when=asyncio.FIRST_COMPLETED)
            answering.add(task := asyncio.create_task(answer(handle, offset, length)))
            task.add_done_callback(answering.discard)
    finally:
        for task in answering:
            task.cancel()


async def _reply(writer: asyncio.StreamWriter, header: bytes, data: bytes, *, in_two: bool) -> None:
    """`in_two` is for when other reads may take long.

    If QEMU finds the data right behind the header, another of its reads gets the lock on the connection,
    and this one cannot finish until the next reply.
    """
    if in_two and not writer.is_closing():
        writer.write(header)
        header = b""
        for _ in range(MAX_MOMENTS):
            await asyncio.sleep(MOMENT)
            if writer.is_closing() or _is_all_read(writer):
                break
    if not writer.is_closing():
        writer.writelines([header, data])
        await writer.drain()


def _is_all_read(writer: asyncio.StreamWriter) -> bool:
    return not any(fcntl.ioctl(writer.get_extra_info("socket").fileno(), termios.TIOCOUTQ, bytes(4)))


class Client:
    """An Editor, of the disk that a server has as its only export. Calls block."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._turn = threading.Lock()
        self._receive(len(GREETING) + 2)
        connection.sendall(
            (FIXED_NEWSTYLE | NO_ZEROES).to_bytes(4) + OPTION.pack(OPTION_MAGIC, EXPORT_NAME, 0)
        )
        self.size = int.from_bytes(self._receive(10)[:8])

    def read(self, offset: int, length: int) -> bytes:
        return self._ask(READ, offset, length)

    def write(self, offset: int, data: bytes) -> None:
        self._ask(WRITE, offset, len(data), data)

    def zero(self, start: int, end: int) -> None:
        for offset in range(start, end, MAX_ZEROES):
            self._ask(WRITE_ZEROES, offset, min(MAX_ZEROES, end - offset))

    def flush(self) -> None:
        self._ask(FLUSH, 0, 0)

    def _ask(self, command: int, offset: int, length: int, data: bytes = b"") -> bytes:
        with self._turn:
            self._connection.sendall(REQUEST.pack(REQUEST_MAGIC, 0, command, 0, offset, length))
            if data:
                self._connection.sendall(data)
            if error := REPLY.unpack(self._receive(REPLY.size))[1]:
                raise OSError(error, os.strerror(error))
            return self._receive(length) if command == READ else b""

    def _receive(self, length: int) -> bytes:
        data = b""
        while len(data) < length:
            if not (more := self._connection.recv(length - len(data), socket.MSG_WAITALL)):
                raise ConnectionResetError(errno.ECONNRESET, "the server of a disk has ended")
            data += more
        return data
