"""The socket that serves a volume's stubs, which a VM's process can reach."""

import asyncio
import contextlib
import struct

import pytest

from box_storage.errors import BucketUnavailable
from box_storage.volumes import block_server, layers, nbd
from box_storage.volumes.block_server import BlockServer

SIZE, STUB = 4 << 20, "0123456789abcdef.qcow2"


class Remote:
    size = SIZE

    def __init__(self):
        self.failures, self.asked = 0, []

    def is_hole(self, start, end):
        return False

    async def load(self, offset, length):
        self.asked.append((offset, length))
        if self.failures:
            self.failures -= 1
            raise BucketUnavailable("it is away")
        return b"\7" * length


@pytest.fixture
async def remote(tmp_path):
    server = BlockServer(tmp_path, {STUB: (remote := Remote())})
    await server.open()
    yield remote
    await server.close()


@contextlib.asynccontextmanager
async def asking_for(folder, export):
    with nbd.address_of(folder / layers.SOCKET) as address:
        reader, writer = await asyncio.open_unix_connection(address)
    with contextlib.closing(writer):
        await reader.readexactly(len(nbd.GREETING) + 2)
        name = struct.pack(f"!I{len(export)}sH", len(export), export.encode(), 0)
        writer.write(bytes(4) + nbd.OPTION.pack(nbd.OPTION_MAGIC, nbd.GO, len(name)) + name)
        kind = nbd.INFO
        while kind == nbd.INFO:
            _, _, kind, length = nbd.OPTION_REPLY.unpack(await reader.readexactly(nbd.OPTION_REPLY.size))
            await reader.readexactly(length)
        yield kind, reader, writer


async def test_a_read_is_answered_only_with_its_data(remote, tmp_path, monkeypatch):
    monkeypatch.setattr(block_server, "FIRST_RETRY", 0.001)
    remote.failures = 3
    async with asking_for(tmp_path, STUB) as (kind, reader, writer):
        writer.write(nbd.REQUEST.pack(nbd.REQUEST_MAGIC, 0, nbd.READ, 9, SIZE - 2, 2))
        answer = await reader.readexactly(nbd.REPLY.size + 2)
    assert (kind, answer) == (nbd.ACK, nbd.REPLY.pack(nbd.REPLY_MAGIC, 0, 9) + b"\7\7")
    assert len(remote.asked) == 4


@pytest.mark.parametrize("export", ["fedcba9876543210.qcow2", "", "../other"])
async def test_only_the_volumes_own_stubs_are_served(remote, tmp_path, export):
    async with asking_for(tmp_path, export) as (kind, _, _):
        assert kind == nbd.UNKNOWN


@pytest.mark.parametrize(
    "magic, command, offset, length",
    [
        (0, nbd.READ, 0, 1),
        (nbd.REQUEST_MAGIC, nbd.WRITE, 0, 1),
        (nbd.REQUEST_MAGIC, nbd.READ, SIZE - 1, 2),
        (nbd.REQUEST_MAGIC, nbd.READ, 2**64 - 1, 1),
        (nbd.REQUEST_MAGIC, nbd.READ, 0, nbd.MAX_READ + 1),
    ],
)
async def test_a_request_that_is_out_of_order_ends_the_connection(
    remote, tmp_path, magic, command, offset, length
):
    async with asking_for(tmp_path, STUB) as (_, reader, writer):
        writer.write(nbd.REQUEST.pack(magic, 0, command, 1, offset, length))
        assert (await reader.read(), remote.asked) == (b"", [])
