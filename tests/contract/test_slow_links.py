"""Transfers over links that are slow, shared, go silent or drop connections."""

import asyncio
import collections
import contextlib
import itertools
import os
import socket
import threading
import time

import pytest

from box_app.identity.callers import SYSTEM
from box_client.types import CreateBox
from box_storage.archive import disks, uploading
from box_storage.archive.archive import Archive
from box_storage.errors import BucketUnavailable
from box_storage.volumes.extents import FileReader
from tests.support.disks import IMAGE, KIB, MIB, Disk
from tests.support.faulty_proxy import SlowLink

MEGABIT = 125_000


class Memory(bytearray):
    def write(self, offset, data):
        self[offset : offset + len(data)] = data


def is_chunk(request, command):
    return request.command == command and "/chunks/" in request.path


@pytest.fixture
async def archive(open_bucket, proxy):
    return await Archive.for_writing(open_bucket(AWS_ENDPOINT_URL=proxy.url), None)


@pytest.fixture
def upload(archive, tmp_path):
    async def upload(data):
        (path := tmp_path / os.urandom(4).hex()).write_bytes(data)
        with contextlib.closing(FileReader(path)) as reader:
            return await uploading.upload(archive, reader, None)

    return upload


async def download(archive, content):
    await disks.download(archive, content, memory := Memory(content.size))
    return memory


@pytest.fixture
def short_silence(monkeypatch):
    monkeypatch.setattr("box_storage.buckets.s3_transport.SILENCE", 2)


@pytest.fixture
def impatient(short_silence, open_bucket, proxy):
    return open_bucket(AWS_ENDPOINT_URL=proxy.url)


@pytest.fixture
def service(new_service, s3, proxy, monkeypatch):
    for name, value in (variables := {**s3.new_bucket(), "AWS_ENDPOINT_URL": proxy.url}).items():
        monkeypatch.setenv(name, value)
    return new_service("home", "secret", bucket=variables["BOX_BUCKET"])


async def box_with_noise(running, name, size):
    box = await running.creator.create(SYSTEM, CreateBox(name=name))
    await running.checkpointer.create(box, "", memory=False, wait=True)
    disk = Disk(running.volumes, box.id).starting_as(box.record.head, IMAGE)
    await box.operate("write", lambda: disk.write_noise(4 * MIB, size))
    return box


@pytest.mark.heavy(seconds=150)
@pytest.mark.parametrize(("megabits", "size"), [(5, 12 * MIB), (1, 8 * MIB), (0.25, 2 * MIB)])
async def test_three_boxes_become_durable_over_a_slow_link(service, proxy, megabits, size):
    async with service as running:
        boxes = [await box_with_noise(running, f"box{number}", size) for number in range(3)]
        sent = []
        proxy.refuse = lambda request: sent.append(request.path) if is_chunk(request, "PUT") else None
        proxy.link = SlowLink(megabits * MEGABIT)
        made = await asyncio.gather(
            *(running.checkpointer.create(box, "", memory=False, wait=True) for box in boxes)
        )
    assert all(each.durable for each in made)
    assert len(sent) <= 3 * size // MIB + 2, "chunks were sent again"


@pytest.mark.heavy(seconds=15)
async def test_a_small_checkpoint_does_not_wait_for_three_large_ones(service, proxy):
    async with service as running:
        large = [await box_with_noise(running, f"large{number}", 12 * MIB) for number in range(3)]
        small = await box_with_noise(running, "small", 64 * KIB)
        sent = []
        proxy.refuse = lambda request: sent.append(request.path) if is_chunk(request, "PUT") else None
        proxy.link = SlowLink(5 * MEGABIT)
        for box in large:
            await running.checkpointer.create(box, "", memory=False, wait=False)
        assert (await running.checkpointer.create(small, "", memory=False, wait=True)).durable
        proxy.link = None
        assert len(sent) < 24
        for box in large:
            assert not (await running.history.list_all(box))[-1].durable


@pytest.mark.heavy(seconds=10)
async def test_chunks_in_flight_follow_the_speed_of_the_link(upload, proxy, monkeypatch):
    monkeypatch.setattr("box_storage.archive.uplink.TARGET_SECONDS", 1)
    present, crowds, link = set(), [], threading.Lock()

    def one_at_a_time(request):
        if is_chunk(request, "PUT"):
            present.add(request.path)
            crowds.append(len(present))
            with link:
                time.sleep(0.4)
            present.remove(request.path)

    proxy.refuse = one_at_a_time
    await asyncio.gather(*(upload(os.urandom(3 * MIB)) for _ in range(3)))
    assert max(crowds) <= 3

    monkeypatch.setattr("box_storage.archive.uplink.TARGET_SECONDS", 60)
    chunks, eight_at_once = itertools.count(), threading.Barrier(8, timeout=60)

    def far_but_wide(request):
        if is_chunk(request, "PUT") and next(chunks) >= 8:
            eight_at_once.wait()

    proxy.refuse = far_but_wide
    await upload(os.urandom(8 * MIB))
    await upload(os.urandom(8 * MIB))
    assert not eight_at_once.broken


async def test_a_record_is_written_while_chunks_hold_many_connections(archive, upload, proxy):
    contents = [await upload(os.urandom(8 * MIB))] * 5
    held, over = threading.Semaphore(0), threading.Event()

    def hold(request):
        if is_chunk(request, "GET"):
            held.release()
            over.wait()

    proxy.refuse = hold
    downloads = asyncio.gather(*(download(archive, content) for content in contents))
    try:
        assert await asyncio.to_thread(lambda: all(held.acquire(timeout=60) for _ in range(32)))
        async with asyncio.timeout(25):  # Sooner than any chunk's request would time out and make room.
            await archive.bucket.put("leases/one.json", b"{}")
    finally:
        over.set()
        await downloads


async def test_a_transfer_may_last_longer_than_the_silence_that_would_end_it(impatient, proxy):
    await impatient.put("key", data := os.urandom(200 * KIB))
    proxy.link = SlowLink(len(data) / 3)
    assert (await impatient.get("key")).data == data


async def test_a_relay_that_takes_a_chunk_at_once_and_passes_it_on_slowly_is_waited_for(impatient, proxy):
    proxy.refuse = lambda request: time.sleep(3)
    with pytest.raises(BucketUnavailable, match="timeout"):
        await impatient.put("first", bytes(MIB))
    await impatient.put("second", bytes(MIB))


async def test_a_server_that_stops_reading_an_upload_is_given_up_on(short_silence, open_bucket):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        bucket = open_bucket(AWS_ENDPOINT_URL=f"http://127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(BucketUnavailable, match="cannot be reached"):
            async with asyncio.timeout(60):
                await bucket.put("key", bytes(8 * MIB))


async def test_a_connection_that_is_cut_costs_a_download_only_that_object(archive, upload, proxy):
    content = await upload(data := os.urandom(4 * MIB))
    asked = []

    def cut_the_first(request):
        if is_chunk(request, "GET"):
            asked.append(request.path)
            return asked[0] == request.path and asked.count(request.path) == 1

    proxy.cut_short = cut_the_first
    assert await download(archive, content) == data
    assert sorted(collections.Counter(asked).values()) == [1, 1, 1, 2]


@pytest.mark.parametrize("command", ["PUT", "GET"])
async def test_a_transfer_that_is_under_way_outlasts_an_outage(archive, upload, proxy, command):
    chunks, refusals = {}, itertools.count()

    def refuse_the_tenth(request):
        if is_chunk(request, command) and chunks.setdefault(request.path, len(chunks)) == 9:
            return (503, "ServiceUnavailable") if next(refusals) < 7 else None

    proxy.refuse = refuse_the_tenth
    data = b"".join(bytes([number]) * MIB for number in range(1, 13))
    assert await download(archive, await upload(data)) == data
    assert next(refusals) == 8


async def test_a_disk_goes_there_and_back_over_a_link_that_drops_connections(archive, upload, proxy):
    proxy.link = SlowLink(200 * MEGABIT, drop_every=5 * MIB, seed=1)
    data = os.urandom(8 * MIB)
    assert await download(archive, await upload(data)) == data
    assert proxy.link.drops
