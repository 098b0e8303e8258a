"""Chains of qcow2 layers, all in one folder. A layer's suffix states its format.

A chain ends in a raw file or in a stub: an empty layer over a disk that is served from the bucket.
"""

import functools
import os
import re
import secrets
import struct
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from box_storage.errors import VolumeError
from box_storage.volumes import qemu_img

LAYER_NAME = re.compile(r"[0-9a-f]{16}\.(qcow2|raw)")
QCOW2_HEADER, EXTENSION = struct.Struct("!8sQI4xQI36xQ20xI"), struct.Struct("!II")
QCOW2_V3, BACKING_FORMAT = b"QFI\xfb\0\0\0\3", 0xE2792ACA
HARMLESS_FEATURES = 0b11  # The marks "dirty" and "corrupt".
HEADER_ROOM = 4096
# In the folder of a volume that has stubs. Each is an export there, under its own name.
SOCKET = "bucket.sock"
# The suffix of an empty file beside a stub, which stays for as long as a VM may still have the stub open.
MARK = ".remote"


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
    # A VM's process can write its layer, and qemu-img opens whatever files the header leads it to.
    data = os.pread(fd, HEADER_ROOM, 0).ljust(HEADER_ROOM, b"\0")
    magic, offset, length, size, encryption, features, extensions_at = QCOW2_HEADER.unpack_from(data)
    backing = data[offset : offset + length].decode(errors="replace")
    is_plain = magic == QCOW2_V3 and not encryption and not features & ~HARMLESS_FEATURES
    is_backed = len(backing) == length and LAYER_NAME.fullmatch(backing)
    formats = _formats(data[extensions_at:offset])
    if is_plain and (backing, formats) == (_export(layer), [b"nbd"]):
        return Header(size, None)
    if not (is_plain and is_backed and formats == [format_of(backing).encode()]):
        raise damaged(layer)
    return Header(size, backing)


def _export(stub: str) -> str:
    """While the server is away, QEMU holds its reads back for this many seconds, which is for ever."""
    server = f'"server":{{"type":"unix","path":"{SOCKET}"}}'
    return f'json:{{"driver":"nbd",{server},"export":"{stub}","reconnect-delay":4294967295}}'


def _formats(extensions: bytes) -> list[bytes]:
    """What a header says of its backing layer's format."""
    found, at = [], 0
    while at + EXTENSION.size <= len(extensions):
        kind, length = EXTENSION.unpack_from(extensions, at)
        at += EXTENSION.size
        if kind == 0:
            break
        if kind == BACKING_FORMAT:
            found.append(extensions[at : at + length])
        at += -(-length // 8) * 8
    return found


def damaged(layer: str) -> VolumeError:
    return VolumeError(f"The disk layer {layer} is damaged or missing. Restore an earlier checkpoint.")


def open_layer(folder: Path, layer: str) -> int:
    try:
        return os.open(folder / layer, os.O_RDONLY)
    except FileNotFoundError:
        raise damaged(layer) from None


def header(folder: Path, layer: str) -> Header:
    with open(open_layer(folder, layer), "rb", buffering=0) as file:
        return read_header(file.fileno(), layer)


def chain(folder: Path, top: str) -> list[str]:
    """From `top` down to the base."""
    found = [top]
    while backing := header(folder, found[-1]).backing:
        if backing in found:
            raise damaged(found[-1])
        found.append(backing)
    return found


def stub_under(folder: Path, top: str) -> str | None:
    base = chain(folder, top)[-1]
    return base if format_of(base) == "qcow2" else None


def reachable(folder: Path, tops: Iterable[str]) -> dict[str, str | None]:
    """Every layer in these chains, with the one under it."""
    backing: dict[str, str | None] = {}
    layer: str | None
    for layer in tops:
        while layer and layer not in backing:
            backing[layer] = under = header(folder, layer).backing
            layer = under
    return backing


def create(folder: Path, name: str, backing: str, size: int | None = None) -> None:
    _write_empty(folder / name, size or header(folder, backing).size, backing, format_of(backing))


def create_stub(path: Path, stub: str, size: int) -> None:
    _write_empty(path, size, _export(stub), "nbd")


def _write_empty(path: Path, size: int, backing: str, backing_format: str) -> None:
    stand_in = "x" * len(backing)
    with path.open("xb") as file:
        file.write(
            _empty_layer(size, stand_in, backing_format).replace(stand_in.encode(), backing.encode(), 1)
        )


@functools.lru_cache(maxsize=16)
def _empty_layer(size: int, backing: str, backing_format: str) -> bytes:
    """Kept, since a guest is frozen while its next layer is made, and starting qemu-img is most of that."""
    with tempfile.TemporaryDirectory() as folder:
        options = ("-q", "-u", "-f", "qcow2", "-b", backing, "-F", backing_format)
        qemu_img.run(Path(folder), "create", *options, "empty", str(size))
        return Path(folder, "empty").read_bytes()
