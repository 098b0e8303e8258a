"""Audit trails in the bucket: for each lane, its lines as one object."""

import asyncio
import re

import zstandard

from box_storage.archive.archive import Archive
from box_storage.errors import Damaged

# Twice what a host keeps of one lane.
MAX_LANE = 16 << 20
NAME = re.compile(r"([a-z0-9_-]{1,64})\.v1\.jsonl\.zst")


async def put(archive: Archive, box_id: str, lane: str, lines: bytes) -> None:
    await archive.put_own(_key(box_id, lane), await asyncio.to_thread(zstandard.compress, lines))


async def get(archive: Archive, box_id: str, lane: str) -> bytes:
    key = _key(box_id, lane)
    try:
        return zstandard.ZstdDecompressor().stream_reader(await archive.get(key) or b"").read(MAX_LANE)
    except zstandard.ZstdError:
        raise Damaged(f"The bucket's {key} is damaged.") from None


async def lanes(archive: Archive, box_id: str) -> list[str]:
    return [
        name[1] for key, _ in await objects(archive, box_id) if (name := NAME.fullmatch(key.split("/")[-1]))
    ]


async def objects(archive: Archive, box_id: str) -> list[tuple[str, int]]:
    return [found async for found in archive.bucket.objects(f"trails/{box_id}")]


def _key(box_id: str, lane: str) -> str:
    return f"trails/{box_id}/{lane}.v1.jsonl.zst"
