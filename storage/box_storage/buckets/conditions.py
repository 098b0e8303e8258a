"""Finds out by trial whether a bucket's conditional writes can be relied on."""

import secrets

from box_storage.buckets.interface import Bucket
from box_storage.errors import Conflict


async def honours_conditions(bucket: Bucket) -> bool:
    key = f"probes/{secrets.token_hex(8)}"
    try:
        honours = await _accepts_right_and_refuses_wrong(bucket, key)
    except NotImplementedError:
        honours = False
    await bucket.delete(key)
    return honours


async def _accepts_right_and_refuses_wrong(bucket: Bucket, key: str) -> bool:
    if not await _stores(bucket, key, b"first", None) or (first := await bucket.get(key)) is None:
        return False
    return (
        await _stores(bucket, key, b"second", first.version)
        and not await _stores(bucket, key, b"third", first.version)
        and not await _stores(bucket, key, b"third", None)
    )


async def _stores(bucket: Bucket, key: str, data: bytes, version: str | None) -> bool:
    try:
        await bucket.put_if(key, data, version)
    except Conflict:  # A write whose answer was lost is sent again, and then conflicts with itself.
        stored = await bucket.get(key)
        return stored is not None and stored.data == data
    return True
