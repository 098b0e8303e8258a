"""Unpacks vmlinux from a bzImage: QEMU boots it directly, which saves the guest decompressing itself."""

import lzma
import struct

import zstandard

from box_images.errors import BuildError

# Offsets in the x86 boot protocol's set-up header.
SETUP_SECTORS = 0x1F1
PAYLOAD_OFFSET_AND_LENGTH = 0x248


def unpack_vmlinux(bzimage: bytes) -> bytes:
    offset, length = struct.unpack_from("<II", bzimage, PAYLOAD_OFFSET_AND_LENGTH)
    start = (bzimage[SETUP_SECTORS] + 1) * 512 + offset
    payload = bzimage[start : start + length]
    if payload.startswith(zstandard.FRAME_HEADER):
        return zstandard.ZstdDecompressor().decompressobj().decompress(payload)
    if payload.startswith(b"\xfd7zXZ"):
        return lzma.LZMADecompressor().decompress(payload)
    raise BuildError("Debian's kernel is compressed in a way that this version of Box cannot unpack.")
