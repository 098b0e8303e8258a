"""ARCHIVE DISK. A process of its own, so that the service can bound its memory and end it."""

import resource
import sys
from pathlib import Path

import msgspec

from box_images.errors import BadArchive, BuildError
from box_images.importing.conversion import convert
from box_images.importing.programs import REFUSED

MAX_MEMORY = 4 << 30


def main(archive: str, disk: str) -> None:
    _, ceiling = resource.getrlimit(resource.RLIMIT_DATA)
    if ceiling == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY, ceiling))
    try:
        sys.stdout.buffer.write(msgspec.json.encode(convert(Path(archive), Path(disk))))
    except (BuildError, OSError, MemoryError) as error:
        print(str(error) or "The archive's names and attributes need over 4 GiB of memory.", file=sys.stderr)
        sys.exit(REFUSED if isinstance(error, BadArchive | MemoryError) else 1)


main(*sys.argv[1:])
