"""Storing and fetching a saved VM costs what has changed since the last one, and loses no byte."""

import asyncio
import os
import shutil
from random import Random
from types import SimpleNamespace

import pytest

from box_app.base.clock import Clock
from box_app.boxes import states
from box_app.catalog.records import Machine
from box_app.host.memory_snapshots import MemorySnapshots
from box_app.identity.callers import SYSTEM
from box_app.replication.downloads import BOOT_FILES
from box_app.replication.transfers import Transfers
from box_client.types import CreateBox, Recover
from box_hypervisor import overlay, ram
from box_hypervisor.driver import MachineFolder, Shape
from box_hypervisor.mappings import PAGE, Run
from box_storage.archive import disks
from box_storage.archive.archive import manifest_key
from box_storage.archive.blobs import Blobs
from box_storage.buckets.folder import FolderBucket
from box_storage.errors import Damaged
from box_storage.volumes.extents import FileEditor, FileReader
from tests.fake.driver import FakeDriver
from tests.support.disks import MIB
from tests.support.stopped_boxes import drained, eventually, woken

# Two pages of chunks, of which the second is short.
SIZE, FAR = disks.PAGE_SPAN + 4 * MIB, disks.PAGE_SPAN + MIB
USED = 12
noise = Random(0).randbytes


class Sleeper:
    """A box whose saved VM is written by hand."""

    def __init__(self, running, box):
        self.running, self.box, self.folder = running, box, box.folder
        self.folder.path.mkdir(exist_ok=True)
        for name in BOOT_FILES:
            (self.folder.path / name).write_bytes(noise(2 * MIB))
        self.new_file({0: noise(USED * MIB)})

    def new_file(self, parts, size=SIZE):
        ram.discard(self.folder)
        with self.folder.ram.open("wb") as file:
            file.truncate(size)
            for offset, data in parts.items():
                os.pwrite(file.fileno(), data, offset)
        self.size, self.base, self.patches = size, parts, {}

    def new_overlay(self, patches):
        self.folder.overlay.unlink(missing_ok=True)
        runs = [Run(offset, len(data)) for offset, data in patches.items()]
        self.folder.overlay.write_bytes(overlay.header(runs) + b"".join(patches.values()))
        self.patches = patches

    async def checkpoint(self):
        box, running = self.box, self.running
        self.folder.devices.write_bytes(noise(100))
        shape = Shape(self.size, 1)
        machine = Machine(shape.memory, 1, box.record.disk, FakeDriver.fingerprint(None, shape))
        await box.apply(states.Stop(False, None, None, box.clock.now()))
        await box.apply(states.GiveMemory(machine, ram.identity(self.folder), box.clock.now()))
        taken = await running.checkpointer.create(box, "", memory=True, wait=True)
        await drained(running)
        record = await running.catalog.checkpoint(box.id, taken.id)
        expected = {name: (self.folder.path / name).read_bytes() for name in ("devices", *BOOT_FILES)}
        return SimpleNamespace(record=record, files=expected, ram=self._chunks(), size=self.size)

    def _chunks(self):
        chunks = {}
        for offset, data in [*self.base.items(), *self.patches.items()]:
            for at in range(0, len(data), PAGE):
                index, place = divmod(offset + at, MIB)
                chunks.setdefault(index, bytearray(MIB))[place : place + PAGE] = data[at : at + PAGE]
        return {index: hash(bytes(data)) for index, data in chunks.items() if data != disks.ZERO_CHUNK}


@pytest.fixture
async def sleeper(new_service):
    async with new_service("source", None) as running:
        box = await running.creator.create(SYSTEM, CreateBox(name="box"))
        await running.checkpointer.create(box, "", memory=False, wait=True)
        yield Sleeper(running, box)


@pytest.fixture
async def target(new_service, sleeper):
    async with new_service("target", None) as running:
        yield running


@pytest.fixture
def reads(monkeypatch):
    """The size of the file and the index of the chunk, for each read of a plain file."""
    found, read = [], FileReader.read

    def noting(reader, offset, length):
        found.append((reader.size, offset // MIB))
        return read(reader, offset, length)

    monkeypatch.setattr(FileReader, "read", noting)
    return found


@pytest.fixture
def asked(monkeypatch):
    """The key of each object that the bucket is asked whether it has."""
    keys, exists = [], FolderBucket.exists
    monkeypatch.setattr(FolderBucket, "exists", lambda bucket, key: keys.append(key) or exists(bucket, key))
    return keys


def chunks_among(keys):
    return sum(key.startswith("chunks/") for key in keys)


def staged(tmp_path):
    return list(tmp_path.glob("target/machines/staged-*"))


def check(folder, saved):
    assert {path.name for path in folder.path.iterdir()} == {"ram", *saved.files}
    assert [name for name, data in saved.files.items() if (folder.path / name).read_bytes() != data] == []
    with FileReader(folder.ram) as reader:
        assert reader.size == saved.size
        # A chunk of zeros must be a hole, and so is not among these.
        indexes = disks.touched_chunks(reader.ranges(), reader.size)
        assert {index: hash(reader.read(index * MIB, MIB)) for index in indexes} == saved.ram


async def fetched(running, saved, tmp_path):
    folder = MachineFolder(tmp_path / "fetched")
    await running.downloads.fetch_memory(saved.record, folder, "box")
    return folder


async def stage(running, saved):
    await running.downloads.stage(saved.record.box_id, "box", saved.record.manifest)


async def ram_page(running, saved):
    """The key of the page that lists the first GiB."""
    archive, manifest = await running.archives.manifest_of("box", saved.record)
    return archive.pages.key(manifest.vm.files["ram"].pages[0])


def chunk_file(tmp_path, archive, data):
    return tmp_path / "bucket" / archive.chunks.key(archive.chunks.digest(data))


async def test_an_upload_reads_only_the_chunks_that_either_overlay_touches(sleeper, reads, asked, tmp_path):
    kept = {MIB: noise(PAGE)}
    sleeper.new_overlay({**kept, 3 * MIB: noise(PAGE), 40 * MIB: noise(PAGE), FAR: noise(PAGE)})
    await sleeper.checkpoint()
    sleeper.new_overlay({**kept, 6 * MIB - PAGE: noise(2 * PAGE)})  # The guest has freed the others.
    reads.clear(), asked.clear()
    second = await sleeper.checkpoint()
    assert sorted(reads) == [(100, 0), (SIZE, 1), (SIZE, 3), (SIZE, 5), (SIZE, 6)]
    assert chunks_among(asked) == 4  # The devices, and chunks 3, 5 and 6.
    check(await fetched(sleeper.running, second, tmp_path), second)


@pytest.mark.parametrize("size", [SIZE, 8 * MIB])
async def test_another_ram_file_is_read_whole_and_keeps_nothing_of_the_last(sleeper, asked, tmp_path, size):
    same = sleeper.base[0][: 4 * MIB]
    sleeper.new_overlay({FAR: noise(PAGE)})
    await sleeper.checkpoint()
    sleeper.new_file({0: same, 6 * MIB: noise(MIB)}, size)
    sleeper.folder.kernel.unlink()
    sleeper.folder.kernel.write_bytes(noise(2 * MIB))
    asked.clear()
    second = await sleeper.checkpoint()
    assert chunks_among(asked) == (4 if size == SIZE else 8)
    check(await fetched(sleeper.running, second, tmp_path), second)


async def test_an_upload_starts_from_the_checkpoint_that_shares_its_file(sleeper, reads, tmp_path):
    first, base = await sleeper.checkpoint(), sleeper.base
    sleeper.new_file({0: noise(MIB)})
    await sleeper.checkpoint()
    ram.share(
        MachineFolder(tmp_path / "source/memories" / sleeper.box.id / first.record.memory), sleeper.folder
    )
    sleeper.base = base
    reads.clear()
    third = await sleeper.checkpoint()
    assert reads == [(100, 0)]
    check(await fetched(sleeper.running, third, tmp_path), third)


@pytest.mark.parametrize("lost", ["manifest", "page", "chunk", "files"])
async def test_damage_to_the_earlier_checkpoint_does_not_reach_the_next(sleeper, tmp_path, lost):
    running, first = sleeper.running, await sleeper.checkpoint()
    if lost == "manifest":
        (tmp_path / "bucket" / manifest_key(sleeper.box.id, first.record.manifest)).unlink()
    elif lost == "page":
        (tmp_path / "bucket" / await ram_page(running, first)).unlink()
    elif lost == "chunk":
        chunk_file(tmp_path, await running.archives.current(), sleeper.base[0][:MIB]).unlink()
        with pytest.raises(Damaged):
            await fetched(running, first, tmp_path)
    else:
        shutil.rmtree(tmp_path / "source/memories" / sleeper.box.id / first.record.memory)
    sleeper.new_overlay({MIB: noise(PAGE)})
    second = await sleeper.checkpoint()
    check(await fetched(running, second, tmp_path), second)


async def test_a_checkpoint_that_is_half_removed_hides_no_change(sleeper, monkeypatch, tmp_path):
    sleeper.new_overlay({MIB: noise(PAGE)})
    running, first = sleeper.running, await sleeper.checkpoint()
    loop, reader, removed = asyncio.get_running_loop(), MemorySnapshots.reader, []

    def remove_first(snapshots, box_id, name, file, since=None):
        if since and not removed:
            letting_go = running.catalog.update_checkpoint(first.record, memory=None)
            removed.append(asyncio.run_coroutine_threadsafe(letting_go, loop).result())
            snapshots.folder(box_id, since).overlay.unlink()
        return reader(snapshots, box_id, name, file, since)

    monkeypatch.setattr(MemorySnapshots, "reader", remove_first)
    sleeper.new_overlay({2 * MIB: noise(PAGE)})
    second = await sleeper.checkpoint()
    assert removed
    check(await fetched(running, second, tmp_path), second)


async def test_mending_stores_what_a_checkpoint_shares_with_an_earlier_one(sleeper, tmp_path):
    running, first = sleeper.running, await sleeper.checkpoint()
    sleeper.new_overlay({MIB: noise(PAGE)})
    second = await sleeper.checkpoint()
    archive = await running.archives.current()
    for data in (sleeper.base[0][:MIB], first.files["kernel"][:MIB]):
        chunk_file(tmp_path, archive, data).unlink()
    snapshots = MemorySnapshots(tmp_path / "source/memories")
    transfers = Transfers(running.catalog, running.volumes, snapshots, running.archives)
    assert await transfers.mend(second.record) == second.record.manifest
    check(await fetched(running, second, tmp_path), second)


async def test_a_box_that_was_staged_comes_with_only_what_has_changed(
    sleeper, target, reads, monkeypatch, tmp_path
):
    sleeper.new_overlay({40 * MIB: noise(PAGE), FAR: noise(PAGE)})
    await stage(target, await sleeper.checkpoint())
    inode = (staged(tmp_path)[0] / "ram").stat().st_ino
    sleeper.new_overlay({MIB: bytes(MIB), 2 * MIB: bytes(MIB // 2), 5 * MIB: noise(PAGE)})
    second = await sleeper.checkpoint()
    await sleeper.running.archiver.archive(sleeper.box)
    await target.recovery.recover(Recover(name="box"))
    edited, read = [], FileEditor.read
    monkeypatch.setattr(FileEditor, "read", lambda *all: edited.append(all[1] // MIB) or read(*all))
    reads.clear()
    box = await woken(target, "box")
    assert (box.state, box.folder.ram.stat().st_ino, staged(tmp_path)) == ("asleep", inode, [])
    assert sorted(edited) == [2, 5]
    assert [each for each in reads if each[0] in (SIZE, 2 * MIB)] == []
    check(box.folder, second)


async def test_each_stage_and_the_fetch_get_only_the_chunks_that_differ(sleeper, target, gets, tmp_path):
    async def cost(work):
        gets.clear()
        await work
        return chunks_among(gets)

    assert await cost(stage(target, await sleeper.checkpoint())) == USED + 1 + 2 * len(BOOT_FILES)
    sleeper.new_overlay({MIB: noise(PAGE), FAR: noise(PAGE)})
    second = await sleeper.checkpoint()
    assert await cost(stage(target, second)) == 3
    assert await cost(stage(target, second)) == 0
    sleeper.new_overlay({FAR: sleeper.patches[FAR]})
    third = await sleeper.checkpoint()
    assert await cost(fetched(target, third, tmp_path)) == 2
    check(MachineFolder(tmp_path / "fetched"), third)


@pytest.mark.parametrize("since", ["pruned", "resized", "another kernel"])
async def test_what_was_staged_may_have_little_to_do_with_what_comes(sleeper, target, tmp_path, since):
    await stage(target, first := await sleeper.checkpoint())
    sleeper.new_file({MIB: noise(MIB)}, 8 * MIB if since == "resized" else SIZE)
    if since == "another kernel":
        sleeper.folder.kernel.unlink()
        sleeper.folder.kernel.write_bytes(noise(2 * MIB))
    second = await sleeper.checkpoint()
    if since == "pruned":
        (tmp_path / "bucket" / await ram_page(target, first)).unlink()
    check(await fetched(target, second, tmp_path), second)
    if since == "another kernel":  # The first is shared with other boxes, so it must not have been written.
        assert first.files["kernel"] in [path.read_bytes() for path in tmp_path.glob("target/objects/boot-*")]


@pytest.mark.parametrize("step", ["stage", "fetch"])
@pytest.mark.parametrize("end", [Damaged, asyncio.CancelledError])
async def test_half_of_a_change_is_never_built_on(sleeper, target, monkeypatch, tmp_path, step, end):
    await stage(target, first := await sleeper.checkpoint())
    sleeper.new_overlay({MIB: noise(MIB), 2 * MIB: (last := noise(MIB))})
    second, get, file = await sleeper.checkpoint(), Blobs.get, staged(tmp_path)[0] / "ram"

    async def is_half_done():
        with FileReader(file) as reader:
            return reader.read(MIB, MIB) == sleeper.patches[MIB]

    async def break_off(blobs, digest):
        if digest == blobs.digest(last):
            await eventually(is_half_done)
            if end is Damaged:
                raise Damaged("It is missing.")
            working.cancel()
            await asyncio.Event().wait()
        return await get(blobs, digest)

    with monkeypatch.context() as patched:
        patched.setattr(Blobs, "get", break_off)
        work = stage(target, second) if step == "stage" else fetched(target, second, tmp_path)
        with pytest.raises(end):
            await (working := asyncio.create_task(work))
    assert staged(tmp_path) == []
    assert not (tmp_path / "fetched/ram").exists()
    check(await fetched(target, first, tmp_path), first)


async def test_what_was_staged_outlives_the_row_of_a_box_that_moves_back(sleeper, target, tmp_path):
    source, saved = sleeper.running, await sleeper.checkpoint()
    await source.archiver.archive(sleeper.box)
    await target.recovery.recover(Recover(name="box"))
    await target.archiver.archive(await woken(target, "box"))
    await stage(source, saved)
    (file,) = tmp_path.glob("source/machines/staged-*/ram")
    with file.open("rb") as held:
        await source.recovery.recover(Recover(name="box"))
        box = await woken(source, "box")
        assert box is not sleeper.box
        assert os.path.samestat(os.fstat(held.fileno()), box.folder.ram.stat())
    check(box.folder, saved)


async def test_what_is_staged_goes_when_dropped_when_stale_and_at_start_up(
    sleeper, new_service, monkeypatch, tmp_path
):
    saved, monotonic = await sleeper.checkpoint(), Clock.monotonic
    async with new_service("target", None) as target:
        await stage(target, saved)
        await target.downloads.drop_staged(sleeper.box.id)
        assert staged(tmp_path) == []
        await stage(target, saved)
        for later, left in ((500, 1), (600, 0)):
            monkeypatch.setattr(Clock, "monotonic", lambda clock, later=later: monotonic(clock) + later)
            await target.auto_archiver.drop_stale_downloads()
            assert len(staged(tmp_path)) == left
        await stage(target, saved)
        disk_only = await sleeper.running.catalog.checkpoint(sleeper.box.id, "v1")
        await target.downloads.stage(sleeper.box.id, "box", disk_only.manifest)
        assert staged(tmp_path) == []
        await stage(target, saved)
    assert staged(tmp_path)
    async with new_service("target", None):
        assert staged(tmp_path) == []
