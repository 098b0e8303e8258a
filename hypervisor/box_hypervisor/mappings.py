"""Another process's memory, as /proc shows it. All of these block."""

import re
from pathlib import Path
from typing import NamedTuple

PAGE, HUGE_PAGE = 4096, 2 << 20
# Each page has 8 bytes in a page map, of which the last holds these.
PRESENT, SWAPPED, OF_A_FILE = 0x80, 0x40, 0x20
IS_OWN = bytes(bool(flags & (PRESENT | SWAPPED)) and not flags & OF_A_FILE for flags in range(256))
PAGES_AT_ONCE = 1 << 17


class Mapping(NamedTuple):
    address: int
    size: int


class Run(NamedTuple):
    """Bytes of a mapping, or of the file under it."""

    offset: int
    length: int

    @property
    def end(self) -> int:
        return self.offset + self.length


class Footprint(NamedTuple):
    anonymous: int  # The kernel cannot take this back, short of swapping or killing.
    mapped: int


def find(pid: int, *endings: str) -> Mapping:
    """The first whose name ends in one of these."""
    names = "|".join(map(re.escape, endings)).encode()
    maps = Path(f"/proc/{pid}/maps").read_bytes()
    if not (found := re.search(rb"(?m)^(\w+)-(\w+) .*(?:%b)(?: \(deleted\))?$" % names, maps)):
        raise ProcessLookupError(f"it has no mapping of {endings[0]}")
    return Mapping(start := int(found[1], 16), int(found[2], 16) - start)


def changed(pid: int, mapping: Mapping) -> list[Run]:
    """The pages of a private mapping that the process has its own copies of."""
    first, count, is_own = mapping.address // PAGE, mapping.size // PAGE, bytearray()
    with open(f"/proc/{pid}/pagemap", "rb", buffering=0) as pagemap:
        pagemap.seek(first * 8)
        while len(is_own) < count:
            if not (entries := pagemap.read(min(count - len(is_own), PAGES_AT_ONCE) * 8)):
                raise ProcessLookupError("it has ended")
            is_own += entries[7::8].translate(IS_OWN)
    return runs_of(bytes(is_own))


def runs_of(flags: bytes, offset: int = 0) -> list[Run]:
    """`flags` has a 1 for each page that is in a run, from `offset` on."""
    runs = re.finditer(b"\1\1*", flags)  # Ten times as fast as \1+, which has no literal start to search for.
    return [Run(offset + run.start() * PAGE, len(run[0]) * PAGE) for run in runs]


def footprint(pid: int) -> Footprint:
    """Nothing, for a process that has ended."""
    try:
        status = Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        status = ""

    def total(names: str) -> int:
        return sum(map(int, re.findall(rf"(?m)^(?:{names}):\s*(\d+)", status))) << 10

    return Footprint(total("RssAnon|VmSwap"), total("RssFile|RssShmem"))
