"""The kernel's modules. They are on the tools disk, with the kernel that they were built for."""

import asyncio
import contextlib
import os
from pathlib import Path

RELEASE = os.uname().release
OWN_FOLDER = Path("/usr/lib/modules", RELEASE)
# The next three are as the box sees them.
TOOLS_FOLDER = Path("/.box/usr/lib/modules")
FOLDER = Path("/lib/modules")
LISTS = Path("/etc/modules-load.d")
LOAD_DEADLINE = 10


def link() -> None:
    """Shows them to the box's own `modprobe`. With a link for each entry, headers can be installed too."""
    with contextlib.suppress(OSError):  # An image may have no /lib, and a disk may be full.
        FOLDER.mkdir(exist_ok=True)
        for folder in FOLDER.iterdir():
            if folder.name != RELEASE:
                _unlink(folder)
        (FOLDER / RELEASE).mkdir(exist_ok=True)
        for name in {*os.listdir(TOOLS_FOLDER / RELEASE)} - {*os.listdir(FOLDER / RELEASE)}:
            (FOLDER / RELEASE / name).symlink_to(TOOLS_FOLDER / RELEASE / name)


def wanted_at_start() -> list[str]:
    names = []
    with contextlib.suppress(OSError):
        for path in sorted(LISTS.iterdir()):
            if path.suffix == ".conf" and path.is_file():
                lines = map(str.strip, path.read_bytes().decode(errors="replace").splitlines())
                names += [line.split()[0] for line in lines if line and line[0] not in "#;"]
    return names


async def load(names: list[str]) -> None:
    """One that is unknown, or that hangs, does not stop the start."""
    if names:
        with contextlib.suppress(OSError, ValueError):
            loading = await asyncio.create_subprocess_exec("/usr/sbin/modprobe", "-a", "--", *names)
            await asyncio.wait_for(loading.wait(), LOAD_DEADLINE)


def _unlink(folder: Path) -> None:
    """Removes the links for an earlier kernel, and nothing of the user's."""
    with contextlib.suppress(OSError):
        for entry in folder.iterdir():
            if entry.is_symlink() and entry.readlink() == TOOLS_FOLDER / folder.name / entry.name:
                entry.unlink()
        folder.rmdir()
