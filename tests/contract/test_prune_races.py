"""Uploads beside another host's prune, with one or the other held at the worst moment."""

import asyncio
from datetime import timedelta

import pytest

from box_storage.archive import disks, doomed, leases, pruning
from box_storage.archive.archive import manifest_key, owner_key
from box_storage.archive.documents import Content, Doomed, Pins, Pruning
from box_storage.errors import BucketUnavailable, Conflict, Damaged
from tests.support.shared_bucket import NOW, Writer, lose_leases, running
from tests.support.stopped_boxes import eventually

pytestmark = pytest.mark.timeout(60)

# The pruner's request at each of its steps.
STEPS = {
    "listing": ("objects", "chunks"),
    "first mark": ("folders", "hosts"),
    "publishing": ("put", doomed.DOOMED_KEY),
    "second mark": ("folders", "hosts", 1),
    "deleting": ("delete", "chunks/"),
}


@pytest.fixture
def objects(monkeypatch):
    monkeypatch.setattr(leases, "POLL_INTERVAL", 0.001)
    return {}


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(leases, "_now", lambda: now[0])
    return now


@pytest.fixture
def host(objects):
    return Writer(objects)


@pytest.fixture
def janitor(objects):
    return Writer(objects)


@pytest.fixture
async def box(host):
    return await host.new_box()


@pytest.fixture
async def garbage(host, box):
    await host.forget(checkpoint := await host.upload(box, [b"old"], b"old pack", "v1"))
    return checkpoint


def pruning_until(janitor, *request):
    return running(pruning.prune(janitor.archive), janitor.link.hold(*request))


async def waiting(host, task):
    """Until the host has asked after the prune many times over."""

    async def polls():
        assert not task.done()
        return host.link.requests[-10:] == [("get", leases.PRUNING_KEY)] * 10

    await eventually(polls)


async def state(host):
    return (await host.archive.read(leases.PRUNING_KEY, Pruning))[0]


@pytest.mark.parametrize("step", STEPS)
async def test_uploads_and_copies_finish_at_every_step_of_a_prune(objects, host, janitor, box, garbage, step):
    kept = await host.upload(box, [b"kept"])
    async with pruning_until(janitor, *STEPS[step]):
        # Its one chunk has the digest of the doomed pack.
        new = await host.upload(box, [b"kept", b"old pack"], b"new pack")
        fork = await host.new_box()
        copy = await host.until_durable(lambda: host.copy(kept, fork))
        await host.forget(kept)
    assert new.keys | copy.keys <= objects.keys()
    assert not garbage.keys & objects.keys()


async def test_a_prune_waits_for_a_long_upload_and_neither_voids_it_nor_stops_others(
    objects, host, janitor, box, garbage
):
    async with leases.shared(host.archive) as lease:
        disk, keys = await host.store_disk([b"long"])
        polling = janitor.link.hold("get", "leases/", 5)
        prune = asyncio.create_task(pruning.prune(janitor.archive))
        await polling.reached()
        polling.release()
        short = await host.upload(box, [b"short"])
        assert await host.commit(lease, long := await host.store_manifest(box, disk, keys))
    await prune
    assert long.keys | short.keys <= objects.keys()
    assert not garbage.keys & objects.keys()


async def test_an_upload_that_began_in_the_scan_delays_nothing_and_counts_after_the_prune(
    objects, host, janitor, box, garbage
):
    storing = host.link.hold("put", "pages/")
    async with pruning_until(janitor, *STEPS["first mark"]):
        upload = asyncio.create_task(host.upload(box, [b"long"]))
        await storing.reached()
    assert not garbage.keys & objects.keys()
    host.link.requests.clear()
    storing.release()
    assert (await upload).keys <= objects.keys()
    assert sum(verb == "put" and "/manifests/" in key for verb, key in host.link.requests) == 1


@pytest.mark.parametrize("needs", ["chunk", "page", "pack", "manifest"])
async def test_an_upload_that_needs_a_doomed_object_lists_nothing_until_it_is_stored_again(
    objects, host, janitor, box, needs
):
    chunks, pack, name = [b"one", b"two"], b"pack", "v1"
    await host.forget(await host.upload(box, chunks, pack, name))
    # Whatever else it needs is in use.
    await host.upload(box, chunks[::-1] if needs == "page" else chunks[:1] if needs == "chunk" else chunks)
    await host.upload(box, [b"other"], None if needs == "pack" else pack)
    chunks += [b"three"] * (needs == "chunk")
    name = "v1" if needs == "manifest" else "auto-1"
    async with pruning_until(janitor, "delete", "/manifests/"):
        upload = asyncio.create_task(host.upload(box, chunks, pack, name))
        await waiting(host, upload)
        assert name not in (await host.archive.owner(box)).checkpoints
    assert (await upload).keys <= objects.keys()


async def test_garbage_that_an_upload_takes_up_after_the_first_mark_is_spared(
    objects, host, janitor, box, garbage
):
    async with pruning_until(janitor, *STEPS["publishing"]):
        new = await host.upload(box, [b"old"], b"old pack", "v1")
    assert new.keys == garbage.keys <= objects.keys()


async def test_a_commit_that_lands_after_the_second_mark_lists_a_whole_checkpoint(
    objects, host, janitor, box, garbage
):
    committing = host.link.hold("put", "owner.json")
    async with pruning_until(janitor, *STEPS["publishing"]):
        upload = asyncio.create_task(host.upload(box, [b"old"]))
        await committing.reached()
    assert {key for key in garbage.blob_keys if not key.startswith("packs/")} <= objects.keys()
    committing.release()
    assert (await upload).keys <= objects.keys()


async def test_a_manifest_that_outlasts_a_prune_keeps_its_chunks_for_a_fork(
    objects, host, janitor, box, garbage
):
    async with pruning_until(janitor, *STEPS["publishing"]):
        await host.forget(original := await host.upload(box, [b"old"]))
    fork = await host.new_box()
    assert (await host.until_durable(lambda: host.copy(original, fork))).keys <= objects.keys()


async def test_a_disk_that_moves_to_a_box_that_the_first_mark_has_passed_is_spared(
    objects, host, janitor, box
):
    original = await host.upload(box, [b"moving"])
    async with pruning_until(janitor, "get", owner_key(box)):
        fork = await host.new_box()
        copy = await host.until_durable(lambda: host.copy(original, fork))
        await host.forget(original)
    assert copy.keys <= objects.keys()


async def test_a_copy_of_a_doomed_manifest_is_never_reported_durable(host, janitor, garbage):
    fork = await host.new_box()
    async with pruning_until(janitor, "delete", "/manifests/"):
        copy = asyncio.create_task(host.until_durable(lambda: host.copy(garbage, fork)))
        await waiting(host, copy)
    with pytest.raises(Damaged, match="missing"):
        await copy


async def test_a_disk_that_moves_to_a_pin_during_the_second_mark_is_spared(
    objects, host, janitor, box, garbage
):
    async with pruning_until(janitor, "get", owner_key(box), 1) as prune:
        assert (await state(host)).stage == "deleting"
        disk = garbage.manifest.disk
        pins = Pins(until=NOW + timedelta(days=99_999), pages=[*disk.pages.values()], packs=[*disk.packs])
        await host.archive.put_pins(host.id, pins)
    assert garbage.blob_keys <= objects.keys()
    assert prune.result().objects == 1


@pytest.mark.parametrize("prunes", [1, 2])
async def test_an_upload_whose_lease_lapsed_finds_out_what_it_lost(objects, host, janitor, box, prunes):
    async with leases.shared(host.archive) as lease:
        checkpoint = await host.store(box, [b"lapsed"])
        lose_leases(objects)
        for _ in range(prunes):
            await pruning.prune(janitor.archive)
        assert not checkpoint.keys & objects.keys()
        assert not await host.commit(lease, checkpoint)


@pytest.mark.parametrize("began", ["before the first", "in the first's deletion"])
async def test_a_later_prunes_list_does_not_vouch_for_an_earlier_one(
    objects, host, janitor, box, garbage, began
):
    await host.upload(box, [b"kept"])
    deleting = janitor.link.hold(*STEPS["deleting"])
    prune = pruning.prune(janitor.archive)
    if began != "before the first":
        prune = asyncio.create_task(prune)
        await deleting.reached()
    async with leases.shared(host.archive) as lease:
        assert await host.archive.chunks.has(host.archive.chunks.digest(b"old"))
        lose_leases(objects)
        deleting.release()
        await prune
        await pruning.prune(janitor.archive)
        entries = [bytes.fromhex(host.archive.chunks.digest(b"old"))] * disks.CHUNKS_PER_PAGE
        disk = Content(disks.PAGE_SPAN, {0: await disks.write_page(host.archive, entries)})
        assert not await host.commit(lease, await host.store_manifest(box, disk, frozenset()))


async def test_a_caller_that_declares_nothing_is_disturbed_by_any_list(host, janitor, garbage):
    async def undeclared():
        async with leases.shared(host.archive) as lease:
            return await lease.is_undisturbed()

    async with pruning_until(janitor, *STEPS["deleting"]):
        await waiting(host, caller := asyncio.create_task(undeclared()))
    assert not await caller


@pytest.mark.parametrize("fault", ["lost", "replaced"])
async def test_uploads_wait_for_a_prune_whose_list_cannot_be_read(
    objects, host, janitor, box, garbage, fault
):
    async with pruning_until(janitor, *STEPS["deleting"]):
        del objects[doomed.DOOMED_KEY]
        if fault == "replaced":
            await doomed.publish(host.archive, "a prune that was put out", [])
        await waiting(host, upload := asyncio.create_task(host.upload(box, [b"old"])))
    assert (await upload).keys <= objects.keys()


async def test_a_prune_whose_deletion_is_unanswered_keeps_its_list_in_force_until_it_lapses(
    objects, host, janitor, box, garbage, clock
):
    async def time_out(verb, key):
        if verb == "delete":
            raise BucketUnavailable("It may yet take effect.")

    janitor.link.before.append(time_out)
    with pytest.raises(BucketUnavailable):
        await pruning.prune(janitor.archive)
    other = await host.upload(box, [b"other"])
    await waiting(host, upload := asyncio.create_task(host.upload(box, [b"old"])))
    clock[0] += leases.LIFETIME + 1
    assert (await upload).keys | other.keys <= objects.keys()
    assert (await state(host)).holder is None


async def test_a_paused_prune_that_was_put_out_deletes_nothing_when_it_wakes(
    objects, host, janitor, box, garbage, clock
):
    with pytest.raises(Conflict, match="lost touch"):
        async with pruning_until(janitor, *STEPS["second mark"]):
            await waiting(host, upload := asyncio.create_task(host.upload(box, [b"old"], b"old pack", "v1")))
            clock[0] += leases.LIFETIME + 1
            await upload
    assert upload.result().keys <= objects.keys()


async def test_more_garbage_than_a_list_holds_goes_in_rounds_and_manifests_first(
    objects, host, janitor, box, monkeypatch
):
    monkeypatch.setattr(doomed, "MAX_DOOMED", 2)
    forgotten = [await host.upload(box, [bytes([number])]) for number in range(3)]
    for each in forgotten:
        await host.forget(each)
    sizes = []

    async def check(verb, key):
        if (verb, key) == ("put", doomed.DOOMED_KEY):
            sizes.append(len((await host.archive.read(key, Doomed))[0].fingerprints))
        for each in forgotten:
            assert manifest_key(box, each.digest) not in objects or each.keys <= objects.keys()

    janitor.link.after.append(check)
    assert (await pruning.prune(janitor.archive)).objects == 9
    assert max(sizes) == 2 * doomed.FINGERPRINT_SIZE


async def test_a_purged_boxs_record_stays_until_its_last_manifest_has_gone(objects, host, janitor, box):
    await pruning.purge(host.archive, box, await host.archive.owner(box))
    async with pruning_until(janitor, *STEPS["publishing"]):
        late = await host.store(box, [b"late"])
    assert (await pruning.prune(janitor.archive)).boxes == 1
    assert not late.keys & objects.keys()


async def test_the_second_mark_reads_no_manifest_or_page_again(host, janitor, box):
    kept = await host.upload(box, [b"kept"])
    await pruning.prune(janitor.archive)
    read = [key for verb, key in janitor.link.requests if verb == "get" and key in kept.keys]
    assert sorted(key.split("/")[0] for key in read) == ["boxes", "pages"]


async def test_with_no_prune_running_a_lease_costs_four_requests(host, janitor, garbage):
    await pruning.prune(janitor.archive)
    host.link.requests.clear()
    async with leases.shared(host.archive) as lease:
        assert await lease.admits(contents=[garbage.manifest.disk])
        assert await lease.is_undisturbed()
    assert [verb for verb, _ in host.link.requests] == ["put", "get", "get", "delete"]
