"""Recovering all the boxes of a large host that is lost."""

import asyncio
import os
import secrets
from unittest import mock

from msgspec.structs import replace

from box_storage.archive import disks
from box_storage.archive.archive import Archive, owner_key
from box_storage.buckets.location import Location
from tests.benchmark.bucket.rig import LONGEST_WAIT, create, recover
from tests.benchmark.bucket.rows import by_method, untargeted
from tests.benchmark.figures import SETTLE, timed

BOXES = 1000


def figures(rig):
    bucket, count = rig.new_bucket(), rig.scaled(BOXES, least=2)
    with rig.near_host(bucket) as lost:
        original = create(lost, "original").id
        lost.api.checkpoint("original", wait=True)
        lost.wait_for_uploads()
    with mock.patch.dict(os.environ, lost.env, clear=True):  # Where the S3 client finds its credentials.
        asyncio.run(_copy_records(bucket, original, [f"copy-{number}" for number in range(count - 1)]))
    with rig.fresh_host(bucket) as host:
        before = host.link.traffic()
        with timed(seconds := [], SETTLE):
            assert len(recover(host, take_over=True)) == count
        during = (host.link.traffic() - before).requests
        host.wait_for_uploads(LONGEST_WAIT)
        in_all = (host.link.traffic() - before).requests
    yield untargeted(f"`box recover --take-over` of {count:,} boxes", f"{seconds[0]:,.1f} s")
    yield untargeted("Its requests for each box", by_method(during, count))
    yield untargeted("The same, until the backlog is empty", by_method(in_all, count))


async def _copy_records(variables, original, names):
    bucket = Location(variables["BOX_BUCKET"], variables["AWS_ENDPOINT_URL"]).open()
    try:
        archive = await Archive.for_reading(bucket, variables["BOX_PASSPHRASE"])
        assert archive.is_encrypted
        owner = await archive.owner(original)
        manifests = [await archive.manifest(original, each.manifest) for each in owner.checkpoints.values()]

        async def copy(name):
            box_id = secrets.token_hex(16)
            for manifest in manifests:
                await archive.put_manifest(box_id, manifest)
            await archive.write(
                owner_key(box_id), replace(owner, settings=replace(owner.settings, name=name))
            )

        await disks.each(names, copy)
    finally:
        await bucket.close()
