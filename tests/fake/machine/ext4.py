"""Reads an image that Box has imported, but for its hard links, special files and set-id bits.

From its first start on, the box's disk is a store like any other.
"""

import subprocess
from pathlib import Path

from tests.fake.machine.places import SHARED
from tests.fake.machine.store import MAGIC

MAGIC_OFFSET, EXT4_MAGIC = 1080, b"\x53\xef"


def is_on(disk):
    return disk.read(MAGIC_OFFSET, 2) == EXT4_MAGIC and disk.read(0, len(MAGIC)) != MAGIC


def unpack(path, format, root):
    copy = SHARED / "ext4"
    subprocess.run(
        ["qemu-img", "convert", "-U", "-f", format, "-O", "raw", path, copy],
        check=True,
        cwd=Path(path).parent,
    )
    # As the guest's root, who can give each file its owner.
    argv = ["/sbin/debugfs", "-R", f"rdump / {root}", copy]
    subprocess.run(argv, user=0, group=0, cwd="/", capture_output=True, check=True)
    copy.unlink()
