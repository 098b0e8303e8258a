"""A box that comes to a host which has none of it: its first command, its fill, and its disk afterwards."""

import re
from collections import defaultdict
from pathlib import Path

from tests.benchmark.bucket.archived import STAYED
from tests.benchmark.bucket.rig import MIB, NO_SYNC, wait_until_filled
from tests.benchmark.bucket.rows import no_larger, share_of_link
from tests.benchmark.figures import faster, mebibytes, timed, within

STATES = {"asleep": "archived asleep", "stopped": "from its disk"}
BLOCK = 64 << 10
BLOCKS_IN_A_MIB = MIB // BLOCK


def first(rig, boxes):
    _sample(rig, boxes, [f"{kind}-{state}" for state in STATES for kind in ("full", "empty")])
    for state, how in STATES.items():
        full, empty = (boxes.first_commands[f"{kind}-{state}"] for kind in ("full", "empty"))
        yield within(_title(boxes, how), full, empty, "an empty box", 1.25)


def download(rig, boxes):
    """One download serves both rows. It is the shorter of the two, having no RAM."""
    _sample(rig, boxes, [name for state in STATES if (name := f"full-{state}") not in boxes.first_commands])
    with boxes.fresh_host_for(name := "full-stopped") as host:
        boxes.time_first_command(host, name, downloads := [], fetch=True)
        assert host.link.traffic().down >= boxes.size * MIB, "it was not downloaded first"
        boxes.check(host, name)
    for state, how in STATES.items():
        lazy = boxes.first_commands[f"full-{state}"]
        yield faster(_title(boxes, how), lazy, downloads, "downloading its disk first", 20)


def fill(rig, boxes):
    # With no uploads in the background, which would fall on either box's turn at the disk.
    with boxes.fresh_host_for("empty-stopped", **NO_SYNC) as host:
        _, _, small = _fill(boxes, host, "empty-stopped")
    with boxes.fresh_host_for(name := "full-stopped", **NO_SYNC) as host:
        size, seconds, large = _fill(boxes, host, name)
        assert host.link.traffic().down >= boxes.size * MIB, "it was not filled"
        yield share_of_link("Filling a box in the background", size, seconds)
        what = f"Peak memory of the service, filling {mebibytes(boxes.size * MIB)}"
        yield no_larger(what, large, small, "an empty box", 1.2)
        yield from _disk_speed(rig, boxes.size, {name: host, STAYED: boxes.source.start()})
        boxes.source.lose()


def _title(boxes, how):
    return f"Recover to first command, {mebibytes(boxes.size * MIB)} of data, {how}"


def _sample(rig, boxes, names):
    for _ in range(max(rig.runs // 2, 1)):
        for name in names:
            with boxes.fresh_host_for(name) as host:
                boxes.time_first_command(host, name, boxes.first_commands[name])
                boxes.check(host, name)


def _fill(boxes, host, name):
    """The bytes and seconds after the first command, and the service's peak RSS since before it."""
    process = Path(f"/proc/{host.process.pid}")
    (process / "clear_refs").write_text("5")  # Forgets the peak of start-up, where scrypt takes much.
    boxes.time_first_command(host, name, [])
    with timed(seconds := []):
        before = host.link.traffic()
        wait_until_filled(host, name)
        size = (host.link.traffic() - before).down
    peak = int(re.search(r"VmHWM:\s*(\d+)", (process / "status").read_text())[1]) * 1024
    boxes.check(host, name)
    return size, seconds[0], peak


def _disk_speed(rig, size, hosts):
    """It reads from the first half of the data, and writes to a new place in the second half each time."""
    half, times = size // 2 * BLOCKS_IN_A_MIB, defaultdict(list)
    read, written = min(half, 256 * BLOCKS_IN_A_MIB), min(half, 64 * BLOCKS_IN_A_MIB)
    for run in range(rig.runs * 12 + 1):
        place = half + run % (half // written) * written
        commands = {
            f"Reading {mebibytes(read * BLOCK)}": f"if=data of=/dev/null iflag=direct count={read}",
            f"Writing {mebibytes(written * BLOCK)}": (
                f"if=/dev/shm/new of=data oflag=direct conv=notrunc,fsync seek={place}"
            ),
        }
        for what, operands in commands.items():
            for name in sorted(hosts, reverse=run % 2 == 1):
                if not run:  # This round warms the host's cache and the emulator, and is not counted.
                    hosts[name].sh(name, f"yes | head -c {written * BLOCK} > /dev/shm/new")
                with timed(times[what, name] if run else []):
                    hosts[name].sh(name, f"dd bs={BLOCK} status=none {operands}")
    for what in commands:
        filled, stayed = (times[what, name] for name in hosts)
        yield within(f"{what}, once it is filled", filled, stayed, "a box that never left", 1.05)
