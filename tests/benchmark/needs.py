"""What the benchmark takes of a machine, and whether this one has it."""

import math
import os
import shutil
import subprocess
from dataclasses import dataclass, replace

import psutil

from box_app.host.capacity import LOW_DISK, LOW_DISK_SHARE

GIB = 1 << 30
USUAL_RUNS = 10


class Lacking(Exception):
    pass


@dataclass(frozen=True)
class Needs:
    """In GiB, with the cache. The minutes are those of a machine with two cores and no KVM."""

    disk: int
    memory: int
    minutes: int
    programs: tuple[str, ...] = ()
    root: bool = False


def require(parts, folder, runs):
    """Says what the parts need, and refuses unless all of them have it."""
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise Lacking(f"{folder} is not a folder that you may write to. Choose one with --folder.")
    kind = subprocess.check_output(["stat", "--file-system", "--format=%T", folder], text=True).strip()
    if kind in ("tmpfs", "ramfs"):
        raise Lacking(f"{folder} is in RAM. Choose a folder on a disk with --folder.")
    usage, memory = shutil.disk_usage(folder), psutil.virtual_memory().available / GIB
    # With less than this left, any service on the disk would begin to archive its boxes.
    disk, reserve = usage.free / GIB, math.ceil(min(LOW_DISK, usage.total * LOW_DISK_SHARE) / GIB)
    parts = {name: replace(needs, disk=needs.disk + reserve) for name, needs in parts.items()}
    minutes = sum(each.minutes for each in parts.values()) * (1 + runs / USUAL_RUNS) / 2
    print(
        f"It needs {max(each.disk for each in parts.values())} GiB of disk ({disk:.1f} are free), "
        f"{max(each.memory for each in parts.values())} GiB of memory ({memory:.1f} are available), "
        f"and up to about {minutes:.0f} minutes. The first run takes a few more, to build images.",
        flush=True,
    )
    lacks = {name: _lacks(needs, folder, disk, memory) for name, needs in parts.items()}
    if any(lacks.values()):
        lines = [f"The part `{name}` needs {' and '.join(what)}." for name, what in lacks.items() if what]
        if others := [name for name, what in lacks.items() if not what]:
            lines.append(f"To run the other parts, add: --only {' '.join(others)}")
        raise Lacking("\n".join(["This machine lacks something.", *lines]))


def _lacks(needs, folder, disk, memory):
    is_lacking = {
        f"{needs.disk} GiB free in {folder} (or another --folder)": disk < needs.disk,
        f"{needs.memory} GiB of available memory": memory < needs.memory,
        "root, for the lab": needs.root and os.geteuid() != 0,
        **{f"the program {name}": not shutil.which(name) for name in needs.programs},
    }
    return [what for what, is_so in is_lacking.items() if is_so]


def workplace(folder):
    """It holds a cache of programs that will be run, and others may be able to write to `folder`."""
    path = folder / f"box-benchmark-{os.geteuid()}"
    if not os.path.lexists(path):
        path.mkdir(0o700)
    if path.is_symlink() or not path.is_dir() or path.stat().st_uid != os.geteuid():
        raise Lacking(f"{path} is not a folder of yours. Remove it, or choose another --folder.")
    return path
