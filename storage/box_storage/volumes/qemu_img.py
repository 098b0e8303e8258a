"""Runs qemu-img. Calls block."""

import subprocess
from collections.abc import Iterator
from pathlib import Path

from box_storage.errors import VolumeError


def lines(folder: Path, *arguments: str) -> Iterator[bytes]:
    try:
        process = subprocess.Popen(
            ["qemu-img", *arguments],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
    except FileNotFoundError as error:
        if error.filename != "qemu-img":
            raise
        raise VolumeError("qemu-img is not installed. Run deploy/install.") from None
    with process:
        assert process.stdout and process.stderr
        yield from process.stdout
        complaint = process.stderr.read().decode(errors="replace").strip()
    if process.returncode != 0:
        raise VolumeError(f"qemu-img {arguments[0]} failed: {complaint}")


def run(folder: Path, *arguments: str) -> None:
    for _ in lines(folder, *arguments):
        pass
