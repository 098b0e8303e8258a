"""A bucket that is missing, emptied, swapped or moved, and one that is new."""

import asyncio
import json
import shutil
import subprocess
from pathlib import Path

import pytest

from box_app.replication import upload_queue
from box_client.errors import BucketFailed, Busy, Invalid
from box_client.types import Recover
from box_storage.archive import markers
from box_storage.archive.archive import Archive
from box_storage.archive.blobs import Blobs
from box_storage.buckets.folder import FolderBucket
from box_storage.errors import StorageError
from tests.support.stopped_boxes import checkpointed, contents, drained, mark_of, upload_error, write


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(upload_queue, "PATIENCE", 0)


@pytest.mark.parametrize("when", ["between services", "under a service"])
@pytest.mark.parametrize("instead", ["nothing", "an empty folder", "another bucket", "an older copy"])
async def test_what_stands_in_for_the_bucket_is_not_adopted(new_service, tmp_path, instead, when):
    bucket, stand_in = tmp_path / "bucket", tmp_path / "stand-in"

    async def refuses(running):
        await write(running, box := running.registry.get("box"), 3)
        with pytest.raises(BucketFailed, match=r"--adopt|has gone"):
            await running.checkpointer.create(box, "", memory=False, wait=True)
        with pytest.raises((BucketFailed, StorageError), match=r"--adopt|has gone"):
            await running.archiver.archive(box)
        assert bucket.exists() == (instead != "nothing")
        assert (bucket / "format.json").exists() == (instead in ("another bucket", "an older copy"))
        shutil.rmtree(bucket, ignore_errors=True)
        (tmp_path / "away").rename(bucket)
        await running.archiver.archive(box)
        assert [await mark_of(running, "box", each) for each in ("v1", "v2", "v3")] == [1, 2, 3]

    def swap():
        bucket.rename(tmp_path / "away")
        if stand_in.exists():
            stand_in.rename(bucket)

    if instead == "an empty folder":
        stand_in.mkdir()
    elif instead == "another bucket":
        async with new_service("stranger", None, bucket=str(stand_in)):
            pass
    async with new_service("home", None) as running:
        box = await checkpointed(running, "box", 1)
        if instead == "an older copy":
            subprocess.run(["cp", "-a", bucket, stand_in])
        await write(running, box, 2)
        await running.checkpointer.create(box, "", memory=False, wait=True)
        if when == "under a service":
            await running.maintenance.verify(read_data=False)
            swap()
            return await refuses(running)
    swap()
    async with new_service("home", None) as running:
        await refuses(running)


async def test_what_was_written_to_a_stand_in_does_not_make_the_real_bucket_look_old(
    new_service, s3, proxy, decoy, monkeypatch
):
    for name, value in (variables := {**s3.new_bucket(), "AWS_ENDPOINT_URL": proxy.url}).items():
        monkeypatch.setenv(name, value)
    bucket, real = variables["BOX_BUCKET"].split("/")[2], proxy.upstream
    decoy.client.create_bucket(Bucket=bucket)
    monkeypatch.setattr(markers, "TRUSTED_FOR", 3600)

    def swap_as_the_witness_is_written(request):
        if request.command == "PUT" and request.path.endswith("witness.json"):
            proxy.upstream = decoy.url.removeprefix("http://")

    async with new_service("home", None, bucket=None) as running:
        box = await checkpointed(running, "box", 1)
        await drained(running)
        archive, proxy.refuse = await running.archives.current(), swap_as_the_witness_is_written
        # The second reads what the first has left in the stand-in, before either has noticed.
        ends = await asyncio.gather(*(archive.put_own(key, b"") for key in "ab"), return_exceptions=True)
        assert ["missing" in str(end) for end in ends] == [True, True]
        assert decoy.client.list_objects_v2(Bucket=bucket)["KeyCount"]
        proxy.refuse, proxy.upstream = lambda request: None, real
        await write(running, box, 2)
        await running.checkpointer.create(box, "", memory=False, wait=True)


async def test_nothing_is_stored_under_a_folder_that_is_unmounted_for_a_moment(
    new_service, tmp_path, monkeypatch
):
    bucket, put, unmounted = tmp_path / "bucket", Blobs.put, []

    async def put_while_unmounted(self, *arguments):
        monkeypatch.setattr(Blobs, "put", put)
        unmounted.append(bucket.rename(tmp_path / "away"))
        bucket.mkdir()
        try:
            await put(self, *arguments)
        finally:
            shutil.rmtree(bucket)
            (tmp_path / "away").rename(bucket)

    async with new_service("home", None) as running:
        box = await checkpointed(running, "box", 1)
        await drained(running)
        await write(running, box, 2)
        monkeypatch.setattr(Blobs, "put", put_while_unmounted)
        await running.checkpointer.create(box, "", memory=False, wait=False)
        await drained(running)
    assert unmounted
    async with new_service("other", None) as running:
        await running.recovery.recover(Recover(take_over=True))
        assert await mark_of(running, "box", "v2") == 2


async def test_an_emptied_s3_bucket_is_not_started_afresh(new_service, s3, monkeypatch):
    for name, value in (variables := s3.new_bucket()).items():
        monkeypatch.setenv(name, value)
    name = variables["BOX_BUCKET"].split("/")[2]
    async with new_service("home", None, bucket=None) as running:
        await running.archiver.archive(await checkpointed(running, "box", 1))
    for each in s3.client.list_objects_v2(Bucket=name)["Contents"]:
        s3.client.delete_object(Bucket=name, Key=each["Key"])
    async with new_service("home", None, bucket=None) as running:
        with pytest.raises(StorageError, match="missing, or has been emptied"):
            await running.maintenance.verify(read_data=False)
        assert "box verify --adopt" in await upload_error(running)
    assert s3.client.list_objects_v2(Bucket=name)["KeyCount"] == 0


async def test_a_prune_frees_nothing_for_having_looked_while_the_bucket_was_unmounted(
    new_service, tmp_path, monkeypatch
):
    bucket, box_ids, folders = tmp_path / "bucket", Archive.box_ids, FolderBucket.folders

    async def unmount_and_list(self, prefix):
        """At the worst moment: the bucket has just shown its identity."""
        bucket.rename(tmp_path / "away")
        bucket.mkdir()
        return await folders(self, prefix)

    async def box_ids_while_unmounted(self):
        try:
            with monkeypatch.context() as patch:
                patch.setattr(FolderBucket, "folders", unmount_and_list)
                return await box_ids(self)
        finally:
            shutil.rmtree(bucket)
            (tmp_path / "away").rename(bucket)

    async with new_service("home", None) as running:
        await running.archiver.archive(await checkpointed(running, "box", 1))
        with monkeypatch.context() as patch, pytest.raises(StorageError, match="missing"):
            patch.setattr(Archive, "box_ids", box_ids_while_unmounted)
            await running.maintenance.prune()
        assert await mark_of(running, "box") == 1


async def test_adopting_a_new_bucket_stores_what_the_host_has_and_lists_the_rest(new_service, tmp_path):
    async with new_service("home", "secret") as running:
        await checkpointed(running, "here", 1, 2)
        await running.archiver.archive(await checkpointed(running, "away", 3))
        (tmp_path / "bucket").rename(tmp_path / "lost")
        done = await running.maintenance.verify(read_data=False, adopt=True)
        assert (done.mended, [each.name for each in done.damaged]) == (["here@v1", "here@v2"], ["away@v1"])
    async with new_service("other", "secret") as running:
        await running.recovery.recover(Recover(name="here", copy_as="drill"))
        assert await mark_of(running, "drill", "v1") == 1

    shutil.rmtree(tmp_path / "bucket")
    (tmp_path / "lost").rename(tmp_path / "bucket")
    async with new_service("home", "secret") as running:
        assert (await running.maintenance.verify(read_data=False, adopt=True)).damaged == []
        assert await mark_of(running, "away") == 3


async def test_a_bucket_that_has_moved_is_known_in_its_new_place(new_service, tmp_path):
    async with new_service("home", None) as running:
        await running.archiver.archive(await checkpointed(running, "box", 1))
    (tmp_path / "bucket").rename(tmp_path / "moved")
    async with new_service("home", None, bucket=str(tmp_path / "moved")) as running:
        assert await mark_of(running, "box") == 1
    assert not (tmp_path / "bucket").exists()


async def test_a_bucket_that_was_moved_in_part_is_not_taken_for_whole(new_service, tmp_path):
    async with new_service("home", None) as running:
        await checkpointed(running, "box", 1)
    shutil.rmtree((tmp_path / "bucket").rename(tmp_path / "moved") / "chunks")
    async with new_service("home", None, bucket=str(tmp_path / "moved")) as running:
        await drained(running)
    async with new_service("other", None, bucket=str(tmp_path / "moved")) as running:
        await running.recovery.recover(Recover(take_over=True))
        assert await mark_of(running, "box") == 1


async def test_the_real_bucket_can_be_adopted_again_after_an_older_copy_was(new_service, tmp_path):
    async with new_service("home", None) as running:
        await checkpointed(running, "first", 1)
        subprocess.run(["cp", "-a", tmp_path / "bucket", tmp_path / "older"])
        await running.archiver.archive(await checkpointed(running, "later", 2))
    for aside, instead, lost in (("real", "older", ["later@v1"]), ("older", "real", [])):
        (tmp_path / "bucket").rename(tmp_path / aside)
        (tmp_path / instead).rename(tmp_path / "bucket")
        async with new_service("home", None) as running:
            assert "older copy" in await upload_error(running)
            done = await running.maintenance.verify(read_data=True, adopt=True)
            assert [each.name for each in done.damaged] == lost


@pytest.mark.parametrize("lost", ["the box's folder", "the earlier bucket"])
async def test_verify_checks_all_that_the_catalog_believes_to_be_in_a_bucket(new_service, tmp_path, lost):
    async with new_service("home", None) as running:
        await running.archiver.archive(box := await checkpointed(running, "box", 1, 2))
    shutil.rmtree(tmp_path / "bucket" / (f"boxes/{box.id}" if lost == "the box's folder" else ""))
    flags = {"bucket": str(tmp_path / "next")} if lost == "the earlier bucket" else {}
    async with new_service("home", None, **flags) as running:
        for _ in range(2):
            done = await running.maintenance.verify(read_data=False)
            assert [each.name for each in done.damaged] == ["box@v1", "box@v2"]


async def test_a_new_bucket_outside_the_home_needs_a_passphrase_or_a_choice(
    new_service, tmp_path, monkeypatch
):
    monkeypatch.delenv("BOX_ENCRYPTION", raising=False)
    with pytest.raises(StorageError, match=r"export BOX_PASSPHRASE='.*export BOX_ENCRYPTION=off"):
        async with new_service("home", None):
            pass
    assert not (tmp_path / "bucket").exists()
    for name, flags in (("default", {"bucket": None}), ("home", {"encryption": "off"}), ("joiner", {})):
        async with new_service(name, None, **flags) as running:
            await checkpointed(running, name, 1)


async def test_a_change_of_passphrase_stores_nothing_again(new_service, tmp_path):
    async with new_service("home", "old") as running:
        await running.archiver.archive(await checkpointed(running, "box", 1))
        before = contents(tmp_path / "bucket/chunks")
        for bad in ("", " \n", "two\nlines", "x" * 2000):
            with pytest.raises(Invalid, match="one line"):
                await running.archives.change_passphrase(bad)
        await running.archives.change_passphrase(" ne\u0301w \r\n")
        assert contents(tmp_path / "bucket/chunks") == before
        await checkpointed(running, "later", 2)
    assert json.loads((tmp_path / "bucket/format.json").read_text())["encryption"]
    with pytest.raises(StorageError, match="not the bucket's"):
        async with new_service("home", "old"):
            pass
    async with new_service("other", "n\u00e9w") as running:
        await running.recovery.recover(Recover(take_over=True))
        assert [await mark_of(running, name) for name in ("box", "later")] == [1, 2]


async def test_the_passphrase_stays_while_history_is_only_in_an_earlier_bucket(new_service, tmp_path):
    async with new_service("home", "old") as running:
        await running.archiver.archive(await checkpointed(running, "box", 1))
    (tmp_path / "bucket").rename(tmp_path / "away")
    async with new_service("home", "old", bucket=str(tmp_path / "next")) as running:
        with pytest.raises(Busy, match="still in"):
            await running.archives.change_passphrase("new")


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_text("rot")], ids=["lost", "spoilt"])
@pytest.mark.parametrize(
    ("without_manifest", "mended"),
    [("v1", ["v1", "v2", "v3"]), ("v2", ["v2", "v3"]), ("v3", ["v2", "v3"])],
)
async def test_verify_names_once_each_checkpoint_that_it_made_whole(
    new_service, tmp_path, harm, without_manifest, mended
):
    bucket = tmp_path / "bucket"
    async with new_service("home", None) as running:
        box = await checkpointed(running, "box", 1)
        earlier = set(bucket.glob("chunks/*/*"))
        await write(running, box, 2)
        for _ in ("v2", "v3"):
            await running.checkpointer.create(box, "", memory=False, wait=True)
        await drained(running)
        for shared_by_both in set(bucket.glob("chunks/*/*")) - earlier:
            shared_by_both.unlink()
        digest = (await running.history.find(box, without_manifest)).manifest
        (manifest,) = bucket.glob(f"boxes/{box.id}/manifests/{digest}*")
        harm(manifest)
        (bucket / f"boxes/{box.id}/owner.json").write_text("rot")
        done = await running.maintenance.verify(read_data=True)
        assert (sorted(done.mended), done.damaged) == (["box", *(f"box@{each}" for each in mended)], [])
