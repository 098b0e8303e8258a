"""The agent's way with a file's content, between two ends of a stream."""

import asyncio
import errno
import fcntl
import os

import pytest

from box_guest import bulk
from box_guest.wire.frames import SYNC_MARK, Decoder, Kind
from box_guest.wire.streams import WIDE_WINDOW, StreamClosed, Streams

SIZES = [0, 1, bulk.PIECE - 1, bulk.PIECE, WIDE_WINDOW, WIDE_WINDOW + 1, 3 * WIDE_WINDOW - 513]


def joined(is_wide=False):
    def transmit(to, data):
        for frame in decoders[to].feed(data):
            if frame.kind == Kind.WIDEN:
                ends[to].widen_receiving()
            else:
                ends[to].deliver(frame.kind, frame.payload)

    decoders = [Decoder(), Decoder()]
    for decoder in decoders:
        list(decoder.feed(SYNC_MARK + bytes(16)))
    ends = [Streams(lambda data, to=to: transmit(to, data)).add(1) for to in (1, 0)]
    if is_wide:
        ends[0].widen_sending()
    return ends


async def copy(source, target, is_wide=False, meanwhile=lambda: None):
    async def send():
        await bulk.send(reading, source.stat().st_size, sender)
        sender.write_eof()

    async def receive():
        await asyncio.sleep(0)
        meanwhile()
        await bulk.receive(receiver, writing)

    sender, receiver = joined(is_wide)
    with source.open("rb", buffering=0) as reading, target.open("wb") as writing:
        await asyncio.gather(send(), receive())


def uncached(path, data):
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return path


@pytest.mark.parametrize("is_wide", [False, True])
@pytest.mark.parametrize("size", SIZES)
async def test_a_file_of_any_size_arrives_unchanged(tmp_path, size, is_wide):
    data = os.urandom(size)
    await copy(uncached(tmp_path / "source", data), tmp_path / "target", is_wide)
    assert (tmp_path / "target").read_bytes() == data


async def test_a_file_is_read_to_where_it_ends_by_then(tmp_path):
    def grow():
        with source.open("ab") as file:
            file.write(data[-1000:])

    data = os.urandom(4 * bulk.PIECE + 1100)
    source = uncached(tmp_path / "source", data[:-1000])
    await copy(source, tmp_path / "target", meanwhile=grow)
    assert (tmp_path / "target").read_bytes() == data


async def test_a_file_system_that_refuses_direct_transfers_gets_plain_ones(tmp_path, monkeypatch):
    def refusing(call):
        def refuse(fd, buffers):
            if fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_DIRECT:
                raise OSError(errno.EINVAL, "Invalid argument")
            return call(fd, [buffers[0][:300_001]])

        return refuse

    for name in ("readv", "writev"):
        monkeypatch.setattr(os, name, refusing(getattr(os, name)))
    data = os.urandom(3 * bulk.PIECE)
    await copy(uncached(tmp_path / "source", data), tmp_path / "target")
    assert (tmp_path / "target").read_bytes() == data


async def test_the_last_piece_cannot_fail_unnoticed():
    sender, receiver = joined(is_wide=False)
    with open("/dev/full", "wb") as full:
        receiving = asyncio.create_task(bulk.receive(receiver, full))
        await sender.write(bytes(bulk.PIECE))
        sender.write_eof()
        with pytest.raises(OSError, match="No space"):
            await receiving


async def test_no_write_is_under_way_once_a_broken_transfer_has_returned(tmp_path):
    sender, receiver = joined()
    with (tmp_path / "target").open("wb") as file:
        receiving = asyncio.create_task(bulk.receive(receiver, file))
        await sender.write(bytes(bulk.PIECE))
        sender.close()
        with pytest.raises(StreamClosed):
            await receiving
        assert os.fstat(file.fileno()).st_size == bulk.PIECE
