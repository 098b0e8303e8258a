"""The file that holds the pages in which a saved VM differs from a RAM file that it shares.

It has the number of runs, then each run's offset and length, all as 8 bytes. The runs' data follows.
"""

import struct
from collections.abc import Sequence
from typing import BinaryIO, NamedTuple

from box_hypervisor.mappings import Run

# A wake copies the whole overlay into the VM, and must not grow with the RAM in use.
MAX_SIZE = 64 << 20
COUNT, RUN = struct.Struct("<Q"), struct.Struct("<QQ")


class Patch(NamedTuple):
    offset: int
    length: int
    position: int  # Of its data in the overlay.


def header(runs: Sequence[Run]) -> bytes:
    return COUNT.pack(len(runs)) + b"".join(RUN.pack(*run) for run in runs)


def patches(file: BinaryIO) -> list[Patch]:
    """In order of offset. Leaves the file at the first one's data."""
    (count,) = COUNT.unpack(file.read(COUNT.size))
    found, position = [], COUNT.size + count * RUN.size
    for offset, length in RUN.iter_unpack(file.read(count * RUN.size)):
        found.append(Patch(offset, length, position))
        position += length
    return found
