"""What particular stores do, imitated in front of a real one."""

import itertools
import os
import time

import pytest
from msgspec.structs import replace

from box_storage.archive import leases, pruning
from box_storage.archive.archive import Archive
from box_storage.archive.documents import Pruning
from box_storage.errors import Conflict, StorageError


@pytest.fixture
def bucket(open_bucket, proxy):
    return open_bucket(AWS_ENDPOINT_URL=proxy.url)


def ceph(request):
    return (412, "PreconditionFailed") if '"' in request.headers.get("If-Match", "") else None


def r2(request):
    return None if '"' in request.headers.get("If-Match", '"') else (400, "InvalidArgument")


async def count_twice(archive):
    for _ in range(2):
        await archive.update("count.json", Pruning, lambda now: replace(now, beat=1) if now else Pruning())
    return (await archive.read("count.json", Pruning))[0].beat


@pytest.mark.parametrize("store", [ceph, r2])
async def test_if_match_is_spelt_as_the_store_wants_it(bucket, proxy, store):
    proxy.refuse = store
    archive = await Archive.for_writing(bucket, None)
    assert (archive.fences_hosts, await count_twice(archive)) == (True, 1)
    with pytest.raises(Conflict):
        await bucket.put_if("count.json", b"{}", '"0123456789abcdef0123456789abcdef"')


async def test_a_store_that_refuses_even_the_right_etag_serves_one_host(bucket, proxy):
    proxy.refuse = lambda request: (412, "PreconditionFailed") if "If-Match" in request.headers else None
    archive = await Archive.for_writing(bucket, None)
    assert (archive.fences_hosts, await count_twice(archive)) == (False, 1)


@pytest.mark.parametrize("lost", [0, 1])
async def test_a_lost_answer_does_not_mislead_the_probe(bucket, proxy, lost):
    writes = itertools.count()
    proxy.hang_up = lambda request: "after" if request.command == "PUT" and next(writes) == lost else None
    assert (await Archive.for_writing(bucket, None)).fences_hosts


async def test_a_store_that_takes_one_write_to_a_key_in_a_second_is_pruned_and_let_go(bucket, proxy):
    archive, written, refused = await Archive.for_writing(bucket, None), {}, []

    def limit(request):
        if request.command in ("PUT", "DELETE"):
            if time.monotonic() < written.get(request.path, 0) + 1:
                refused.append(request.path)
                return 429, "TooManyRequests"
            written[request.path] = time.monotonic()

    proxy.refuse = limit
    await pruning.prune(archive)
    assert refused
    assert (await archive.read(leases.PRUNING_KEY, Pruning))[0].holder is None


async def test_every_request_asks_tigris_for_the_latest_state(bucket, proxy):
    asked = set()
    proxy.refuse = lambda request: asked.add((request.command, request.headers["X-Tigris-Consistent"]))
    await Archive.for_writing(bucket, None)
    await bucket.exists("key")
    assert asked == {(command, "true") for command in ("GET", "HEAD", "PUT", "DELETE")}


@pytest.mark.parametrize("call", ["get", "exists"])
@pytest.mark.parametrize(
    ("status", "code", "advice"),
    [
        (403, "RequestTimeTooSkewed", "clock"),
        (403, "AccessDenied", "s3:GetObject and s3:ListBucket"),
        (403, "SignatureDoesNotMatch", "AWS_SECRET_ACCESS_KEY"),
        (403, "InvalidAccessKeyId", "AWS_ACCESS_KEY_ID"),
        (403, "AccountProblem", "AccountProblem: refused"),
        (400, "ExpiredToken", "AWS_SESSION_TOKEN"),
        (400, "AuthorizationHeaderMalformed", "AWS_REGION"),
    ],
)
async def test_a_refusal_is_put_down_to_its_cause(bucket, proxy, call, status, code, advice):
    proxy.refuse = lambda request: (status, code)
    with pytest.raises(StorageError, match=advice) as raised:
        await getattr(bucket, call)("key")
    assert ("AWS_ACCESS_KEY_ID" in str(raised.value)) == ("_KEY" in advice)


async def test_the_right_that_is_missing_is_named(bucket, proxy):
    proxy.refuse = lambda request: (403, "AccessDenied") if request.command == "DELETE" else None
    with pytest.raises(StorageError, match="s3:DeleteObject"):
        await Archive.for_writing(bucket, None)


async def test_aws_region_is_honoured_before_aws_default_region(open_bucket, proxy):
    signed = []
    proxy.refuse = lambda request: signed.append(request.headers["Authorization"])
    await open_bucket(AWS_ENDPOINT_URL=proxy.url, AWS_REGION="eu-west-3").get("key")
    assert "/eu-west-3/s3/" in signed[0]


@pytest.mark.parametrize("is_versioned", [True, False])
async def test_versions_are_noticed_with_keys_that_may_not_read_the_buckets_settings(
    bucket, s3, proxy, is_versioned
):
    if is_versioned:
        name = os.environ["BOX_BUCKET"].split("/")[2]
        s3.client.put_bucket_versioning(Bucket=name, VersioningConfiguration={"Status": "Enabled"})
    proxy.refuse = lambda request: (403, "AccessDenied") if "?" in request.path else None
    await bucket.put("key", b"data")
    await bucket.delete("key")
    assert bool(await bucket.versioning()) == is_versioned
