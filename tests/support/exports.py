"""Export files made by hand, as a stranger might make them."""

import json
import tarfile

import zstandard

GIB = 1 << 30
DESCRIPTION = {
    "format": 1,
    "name": "stranger",
    "checkpoint": "v1",
    "image": "debian",
    "memory": 512 << 20,
    "cpus": 1,
    "disk": 2 * GIB,
    "idle_seconds": 3600,
}


def padded(data):
    return data + bytes(-len(data) % 512)


def member(name, data=b"", *, size=None, extended=None, format=tarfile.PAX_FORMAT, **fields):
    header = tarfile.TarInfo(name)
    header.size, header.pax_headers = len(data) if size is None else size, extended or {}
    for key, value in fields.items():
        setattr(header, key, value)
    return header.tobuf(format) + padded(data)


def description(**fields):
    return member("box.json", json.dumps(DESCRIPTION | fields).encode())


def disk(*numbers, data=b"", realsize=2 * GIB, count=None, size=None, **extended):
    """`numbers` are the offset and the length of each extent."""
    lines = "".join(f"{each}\n" for each in (len(numbers) // 2 if count is None else count, *numbers))
    sparse = {"major": "1", "minor": "0", "name": "disk.raw", "realsize": str(realsize), **extended}
    records = {f"GNU.sparse.{key}": value for key, value in sparse.items()}
    return member("GNUSparseFile.0/disk.raw", padded(lines.encode()) + data, size=size, extended=records)


def packed(*members, checksum=True):
    return zstandard.ZstdCompressor(write_checksum=checksum).compress(b"".join(members) + bytes(1024))


def redescribed(export, **fields):
    """A real export, with these fields of its description changed."""
    archive = zstandard.ZstdDecompressor().decompressobj().decompress(export)
    size = tarfile.TarInfo.frombuf(archive[:512], "utf-8", "strict").size
    text = json.dumps(json.loads(archive[512 : 512 + size]) | fields).encode()
    return packed(member("box.json", text), archive[512 + size + -size % 512 :])
