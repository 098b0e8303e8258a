"""Finds which ranges of a zvol changed, from the records of a send stream. The stream is not kept."""

import struct
from collections.abc import Callable
from typing import BinaryIO, NamedTuple

from box_storage.errors import VolumeError
from box_storage.volumes.extents import Extents

# dmu_replay_record_t in OpenZFS's zfs_ioctl.h, in the sender's byte order.
RECORD_SIZE = 312
BEGIN, OBJECT, FREE_OBJECTS, WRITE, FREE, END, WRITE_EMBEDDED = 0, 1, 2, 3, 4, 5, 8
HEAD = struct.Struct("=II")
OBJECT_BONUS = struct.Struct("=8x20xI")
WRITE_FIELDS = struct.Struct("=8xQ8xQQ8x2xB5x40xQ")
FREE_FIELDS = struct.Struct("=8xQQQ")
EMBEDDED_FIELDS = struct.Struct("=8xQQQ8x8x4xI")
DATA_OBJECT = 1
MAX_PAYLOAD = 16 << 20
PIECE = 1 << 20


class Changes(NamedTuple):
    written: Extents
    freed: Extents


def read_changes(stream: BinaryIO, size: int, is_abandoned: Callable[[], bool] = lambda: False) -> Changes:
    changes = Changes(Extents(), Extents())
    while not is_abandoned() and len(record := stream.read(RECORD_SIZE)) == RECORD_SIZE:
        kind, payload = HEAD.unpack_from(record)
        number = offset = length = 0
        if kind == END:
            return changes
        if kind == OBJECT:
            payload = _padded(OBJECT_BONUS.unpack_from(record)[0])
        elif kind == WRITE:
            number, offset, length, compression, compressed_length = WRITE_FIELDS.unpack_from(record)
            payload = compressed_length if compression else length
        elif kind == WRITE_EMBEDDED:
            number, offset, length, stored_length = EMBEDDED_FIELDS.unpack_from(record)
            payload = _padded(stored_length)
        elif kind == FREE:
            number, offset, length = FREE_FIELDS.unpack_from(record)
        elif kind not in (BEGIN, FREE_OBJECTS):
            raise VolumeError(f"ZFS sent a record of type {kind}, which this version of Box does not know.")
        if number == DATA_OBJECT and offset < size:
            (changes.freed if kind == FREE else changes.written).add(offset, min(offset + length, size))
        if payload > MAX_PAYLOAD:
            raise VolumeError(f"ZFS sent a record of {payload} bytes, which is more than any block.")
        while payload and (skipped := stream.read(min(payload, PIECE))):
            payload -= len(skipped)
    raise VolumeError("ZFS's send stream ended early.")


def _padded(length: int) -> int:
    return -(-length // 8) * 8
