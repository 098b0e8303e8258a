"""What every bucket must do, and how the archive copes with stores that do less."""

import asyncio
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from box_storage.archive.archive import Archive
from box_storage.archive.documents import Host, Owner, Settings
from box_storage.errors import BucketUnavailable, Conflict, Damaged, NewerFormat

BOX_ID = "a" * 32
OWNER = Owner(
    host=Host("b" * 32, "host"), settings=Settings("box", "debian", 1, 1, 1, None, datetime.now(UTC))
)


@pytest.fixture(params=["folder", "s3"])
def bucket(request, open_bucket, tmp_path):
    return open_bucket(str(tmp_path / "bucket") if request.param == "folder" else None)


async def test_objects_are_stored_listed_and_deleted(bucket):
    assert (await bucket.get("a/b/c"), await bucket.exists("a/b/c"), await bucket.folders("a")) == (
        None,
        False,
        [],
    )
    for key in ("a/b/c", "a/b/d", "a/e/f", "ab/g/h"):
        await bucket.put(key, key.encode())
    assert ((await bucket.get("a/b/c")).data, await bucket.exists("a/b/c")) == (b"a/b/c", True)
    assert await bucket.folders("a") == ["b", "e"]
    assert sorted([each async for each in bucket.objects("a")]) == [("a/b/c", 5), ("a/b/d", 5), ("a/e/f", 5)]
    for _ in range(2):
        await bucket.delete("a/e/f")
    assert await bucket.folders("a") == ["b"]


async def test_a_conditional_write_needs_the_present_version(bucket):
    await bucket.put_if("key", b"one", None)
    first = (await bucket.get("key")).version
    await bucket.put_if("key", b"two", first)
    for stale in (None, first):
        with pytest.raises(Conflict):
            await bucket.put_if("key", b"three", stale)
    assert (await bucket.get("key")).data == b"two"


async def test_racing_changes_to_an_owner_record_all_count(bucket):
    archive = await Archive.for_writing(bucket, None)
    assert archive.fences_hosts
    await archive.update_owner(BOX_ID, lambda _: OWNER)

    def count(owner):
        return replace(owner, next_version=owner.next_version + 1)

    await asyncio.gather(*(archive.update_owner(BOX_ID, count) for _ in range(5)))
    assert (await archive.owner(BOX_ID)).next_version == 6


@pytest.mark.parametrize("passphrase", [None, "secret"])
async def test_a_missing_wrong_or_misplaced_chunk_is_never_returned_and_is_stored_again(bucket, passphrase):
    chunks = (await Archive.for_writing(bucket, passphrase)).chunks
    right, other = chunks.digest(b"right"), chunks.digest(b"other")
    with pytest.raises(Damaged, match="missing"):
        await chunks.get(right)
    await chunks.put(other, b"other")
    for wrong in (b"", (await bucket.get(chunks.key(other))).data):
        await bucket.put(chunks.key(right), wrong)
        with pytest.raises(Damaged, match=chunks.key(right)):
            await chunks.get(right)
        await chunks.put(right, b"right")
        assert await chunks.get(right) == b"right"


async def test_a_bucket_that_has_lost_its_marker_is_not_started_afresh(bucket):
    await (await Archive.for_writing(bucket, "secret")).update_owner(BOX_ID, lambda _: OWNER)
    await bucket.delete("format.json")
    with pytest.raises(Damaged, match=r"format\.json"):
        await Archive.for_writing(bucket, "secret")


async def test_a_newer_bucket_is_refused(bucket):
    await bucket.put("format.json", b'{"format": 99}')
    with pytest.raises(NewerFormat, match="Upgrade Box"):
        await Archive.for_writing(bucket, None)


async def test_a_store_that_rejects_checksum_headers_works(open_bucket, proxy):
    def has_checksum(request):
        return any("checksum" in name.lower() or name.lower() == "x-amz-trailer" for name in request.headers)

    proxy.refuse = lambda request: (400, "InvalidArgument") if has_checksum(request) else None
    archive = await Archive.for_writing(open_bucket(AWS_ENDPOINT_URL=proxy.url), None)
    await archive.chunks.put(archive.chunks.digest(b"data"), b"data")
    assert await archive.chunks.get(archive.chunks.digest(b"data")) == b"data"


async def test_a_store_without_conditional_writes_serves_one_host(open_bucket, proxy):
    def is_conditional(request):
        return "If-Match" in request.headers or "If-None-Match" in request.headers

    proxy.refuse = lambda request: (501, "NotImplemented") if is_conditional(request) else None
    archive = await Archive.for_writing(open_bucket(AWS_ENDPOINT_URL=proxy.url), None)
    await archive.update_owner(BOX_ID, lambda _: OWNER)
    assert (archive.fences_hosts, await archive.owner(BOX_ID)) == (False, OWNER)


async def test_a_folder_that_has_gone_does_not_pass_for_an_empty_bucket(open_bucket, tmp_path):
    bucket = open_bucket(str(tmp_path / "mounted"))
    await bucket.put("key", b"data")
    await bucket.get("key")
    (tmp_path / "mounted").rename(tmp_path / "elsewhere")
    with pytest.raises(BucketUnavailable, match="has gone"):
        await bucket.get("key")
