"""Whether forks still share their disk once they have been recovered."""

import contextlib

from box_client.types import Fork
from tests.benchmark.bucket.rig import MIB, create, recover, wait_until_filled, write_data
from tests.benchmark.bucket.rows import no_larger
from tests.benchmark.figures import mebibytes

DATA, CHANGE = 700, 4
PARENT, FORKS = "parent", [f"fork-{number}" for number in range(8)]


def figures(rig):
    bucket, size, names = rig.new_bucket(), rig.scaled(DATA), [PARENT, *FORKS]
    with rig.near_host(bucket) as host:
        create(host, PARENT, size)
        write_data(host, PARENT, size)
        host.api.fork(PARENT, Fork(names=FORKS))
        for name in names:
            write_data(host, name, CHANGE, path=name)
            host.api.checkpoint(name, wait=True)
        host.wait_for_uploads()
        before = room_used(host.home)
    with rig.fresh_host(bucket) as host:
        recover(host, take_over=True)
        for name in names:
            host.sh(name, ["test", "-s", name])
        for name in names:
            wait_until_filled(host, name)
        after = room_used(host.home)
    what = f"Room for a box with {mebibytes(size * MIB)} and {len(FORKS)} forks, recovered and filled"
    yield no_larger(what, after, before, "on their first host", 1.3)


def room_used(home):
    blocks = {}
    for path in (path for folder in ("volumes", "objects") for path in (home / folder).rglob("*")):
        with contextlib.suppress(FileNotFoundError):  # The service is running.
            status = path.lstat()
            blocks[status.st_ino] = status.st_blocks
    return 512 * sum(blocks.values())
