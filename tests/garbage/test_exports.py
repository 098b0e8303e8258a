"""A damaged or hostile export is refused, after a bounded amount of work."""

import itertools
import os
import tarfile
import tracemalloc

import pytest
import zstandard

from box_client.exports import END
from box_storage.exports.description import BadExport
from box_storage.exports.reading import Export
from tests.support.exports import GIB, description, disk, member, packed

DATA = os.urandom(1024)
DISK = disk(0, 512, GIB, 512, data=DATA)
SOUND = packed(description(), DISK)
CONTENT = [(0, DATA[:512]), (GIB, DATA[512:])]
WIDE = zstandard.ZstdCompressionParameters(window_log=28, write_checksum=True)


async def read(*pieces, then=()):
    async def arriving():
        for piece in itertools.chain(pieces, then):
            yield piece

    export = await Export.open(arriving())
    return export.description, [each async for each in export.data()]


def streamed(data, parameters):
    compressor = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    return compressor.compress(data) + compressor.flush()


HOSTILE = {
    "empty": (b"", "It is empty"),
    "a qcow2 image": (b"QFI\xfb" + bytes(600), "not what `box export` writes"),
    "no checksum": (packed(description(), DISK, checksum=False), "no checksum"),
    "a huge window": (streamed(description() + DISK, WIDE), "too much memory"),
    "no archive": (packed(b"x" * 600), "no tar header"),
    "a newer format": (packed(description(format=2, name=None), DISK), "format 2.*Upgrade"),
    "no JSON": (packed(member("box.json", b"\xff{"), DISK), "box.json is not valid"),
    "deep JSON": (packed(member("box.json", b'{"a":' + b"[" * 500_000), DISK), "box.json is not valid"),
    "a bad name": (packed(description(name="../x"), DISK), r"\$.name"),
    "a huge description": (packed(member("box.json", size=1 << 40)), "at most 1 MiB"),
    "a negative size": (packed(member("box.json", size=-512, format=tarfile.GNU_FORMAT)), "negative size"),
    "a negative extended size": (packed(member("box.json", extended={"size": "-1"})), "'-1' where a size"),
    "a huge extended header": (packed(member("box.json", extended={"a": "1" * 5000})), "where box.json"),
    "a bad extended header": (packed(member("x", b"9 a\n", type=tarfile.XHDTYPE)), "extended tar header"),
    "the disk first": (packed(DISK, description()), "'disk.raw' where box.json"),
    "no disk": (packed(description()), "where disk.raw should begin"),
    "a path": (packed(description(), member("../../disk.raw")), "where disk.raw should be"),
    "another format of disk": (packed(description(), member("disk.qcow2")), "where disk.raw should be"),
    **{
        f"a member of type {kind.decode()}": (
            packed(description(), member("disk.raw", type=kind, linkname="/etc/passwd")),
            "not a regular file",
        )
        for kind in (tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.BLKTYPE, tarfile.FIFOTYPE, b"S")
    },
    "an older sparse format": (packed(description(), disk(major="0")), "not a regular file"),
    "another size of disk": (packed(description(), disk(realsize=1 << 59)), "box.json says"),
    "a third member": (packed(description(), DISK, member("more")), "holds more than"),
    "endless padding": (packed(description(), DISK, bytes(64 << 20)), "holds more than"),
    "two exports": (SOUND + SOUND, "added to it"),
    "overlapping extents": (packed(description(), disk(0, 1024, 512, 512, data=bytes(1536))), "overlap"),
    "an extent past the end": (packed(description(), disk(2 * GIB, 512, data=bytes(512))), "beyond its end"),
    "a negative extent": (packed(description(), disk(-512, 512)), "'-512' where a size"),
    "a huge extent": (packed(description(), disk(0, 1 << 70)), "where a size"),
    "an odd extent": (packed(description(), disk(0, 1, data=b"x")), "no multiple of 512"),
    "too many extents": (packed(description(), disk(count=1 << 40)), "more than 1,048,576 extents"),
    "fewer extents than it says": (packed(description(), disk(0, 0, count=9)), "where a size"),
    "more data than it says": (packed(description(), disk(0, GIB, data=bytes(512))), "do not add up"),
}


@pytest.mark.parametrize("case", HOSTILE)
async def test_a_hostile_file_is_refused_with_its_cause(case):
    file, cause = HOSTILE[case]
    with pytest.raises(BadExport, match=cause):
        await read(file)


async def test_a_sound_file_reads_the_same_however_it_arrives():
    assert (await read(SOUND))[1] == CONTENT
    assert (await read(b"", *(bytes([each]) for each in SOUND + END), b""))[1] == CONTENT


async def test_a_file_that_is_cut_anywhere_is_refused():
    for length in range(len(SOUND)):
        with pytest.raises(BadExport):
            await read(SOUND[:length])


async def test_no_flipped_bit_changes_what_is_imported():
    sound, refused = await read(SOUND), 0
    for index in range(len(SOUND)):
        damaged = bytearray(SOUND)
        damaged[index] ^= 1 << index % 8
        try:
            assert await read(bytes(damaged)) == sound
        except BadExport:
            refused += 1
    assert refused > 0.99 * len(SOUND)


async def test_a_bomb_is_never_held_in_memory_and_an_endless_file_is_given_up():
    compressor = zstandard.ZstdCompressor(write_checksum=True).compressobj()
    start = compressor.compress(description() + DISK) + compressor.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
    run_of_zeros, empty_block = (128 << 10 << 3 | 2).to_bytes(3, "little") + b"\0", bytes(3)
    bomb = start + run_of_zeros * 100_000  # 12 GiB.
    tracemalloc.start()
    try:
        with pytest.raises(BadExport, match="holds more than"):
            await read(bomb)
        assert tracemalloc.get_traced_memory()[1] < 128 << 20
    finally:
        tracemalloc.stop()
    with pytest.raises(BadExport, match="holds nothing"):
        await read(start, then=itertools.repeat(empty_block * 10_000))
    with pytest.raises(BadExport, match="added to it"):
        await read(SOUND, then=itertools.repeat(bytes(100_000)))
