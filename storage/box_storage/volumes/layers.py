"""Chains of qcow2 layers over a raw base, all in one folder. A layer's suffix states its format."""

import os
import re
import secrets
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from box_storage.errors import VolumeError
from box_storage.volumes import qemu_img

LAYER_NAME = re.compile(r"[0-9a-f]{16}\.(qcow2|raw)")
QCOW2_HEADER = struct.Struct("!8xQI4xQ")


class Header(NamedTuple):
    size: int
    backing: str | None


def new_name(layer_format: str) -> str:
    return f"{secrets.token_hex(8)}.{layer_format}"


def format_of(layer: str) -> str:
    return layer.rpartition(".")[2]


def read_header(fd: int, layer: str) -> Header:
    if format_of(layer) == "raw":
        return Header(os.fstat(fd).st_size, None)
    offset, length, size = QCOW2_HEADER.unpack(os.pread(fd, QCOW2_HEADER.size, 0).ljust(QCOW2_HEADER.size))
    backing = os.pread(fd, min(length, 64), min(offset, 1 << 16)).decode(errors="replace")
    if not LAYER_NAME.fullmatch(backing):
        raise VolumeError(f"The disk layer {layer} is damaged. Restore an earlier checkpoint.")
    return Header(size, backing)


def header(folder: Path, layer: str) -> Header:
    with (folder / layer).open("rb", buffering=0) as file:
        return read_header(file.fileno(), layer)


def chain(folder: Path, top: str) -> list[str]:
    """From `top` down to the base."""
    found = [top]
    while backing := header(folder, found[-1]).backing:
        found.append(backing)
    return found


def reachable(folder: Path, tops: Iterable[str]) -> dict[str, str | None]:
    """Every layer in these chains, with the one under it."""
    backing: dict[str, str | None] = {}
    layer: str | None
    for layer in tops:
        while layer and layer not in backing:
            backing[layer] = under = header(folder, layer).backing
            layer = under
    return backing


def create(folder: Path, name: str, backing: str) -> None:
    size = header(folder, backing).size
    # -u: a VM may hold the backing layer's lock.
    qemu_img.run(
        folder, "create", "-q", "-u", "-f", "qcow2", "-b", backing, "-F", format_of(backing), name, str(size)
    )
