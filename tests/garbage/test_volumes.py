"""Disk layers, which a VM's process can write, and ZFS's send streams."""

import contextlib
import io
import os
import shutil
import subprocess

import pytest
from hypothesis import given

from box_storage.errors import VolumeError
from box_storage.volumes import layers, zfs_stream
from box_storage.volumes.qcow2_reader import Qcow2Reader
from tests.support.garbage import MIB, mutated, seeded, within

SIZE = MIB
BASE, LOWER, TOP = "0" * 16 + ".raw", "1" * 16 + ".qcow2", "2" * 16 + ".qcow2"
CLUSTER = 65536
# The header's fields, its extensions and the backing layer's name; then the first entries of each table.
PLACES = [*range(0, 128, 4), *range(496, 560, 8), *(CLUSTER * n + at for n in (1, 3, 4) for at in (0, 4, 8))]


def record(kind, layout=None, *fields, payload=b""):
    head = zfs_stream.HEAD.pack(kind, 0) + (layout.pack(*fields)[8:] if layout else b"")
    return head.ljust(zfs_stream.RECORD_SIZE, b"\0") + payload


STREAM = b"".join(
    [
        record(zfs_stream.BEGIN),
        record(zfs_stream.OBJECT, zfs_stream.OBJECT_BONUS, 0),
        record(zfs_stream.WRITE, zfs_stream.WRITE_FIELDS, 1, 4096, 312, 0, 0, payload=bytes(312)),
        record(zfs_stream.WRITE_EMBEDDED, zfs_stream.EMBEDDED_FIELDS, 1, 8192, 512, 312, payload=bytes(312)),
        record(zfs_stream.FREE, zfs_stream.FREE_FIELDS, 1, 65536, 2**64 - 1),
        record(zfs_stream.END),
    ]
)
FIELDS = [start + at for start in range(0, len(STREAM), 312) for at in (0, 4, 8, 16, 24, 28, 32, 50, 52, 96)]


def changes(stream):
    return zfs_stream.read_changes(io.BufferedReader(io.BytesIO(stream)), SIZE)


def test_the_valid_stream_is_understood():
    assert list(map(list, changes(STREAM))) == [[(4096, 4408), (8192, 8704)], [(65536, SIZE)]]


@seeded(400)
@given(stream=mutated(STREAM, FIELDS))
def test_a_send_stream_gives_ranges_inside_the_disk_or_an_error(stream):
    with within(2 * MIB), contextlib.suppress(VolumeError):
        assert all(0 <= start < end <= SIZE for extents in changes(stream) for start, end in extents)


@pytest.fixture(scope="module")
def valid(tmp_path_factory):
    folder = tmp_path_factory.mktemp("layers")
    (folder / BASE).write_bytes(b"b" * SIZE)
    for number, (layer, backing) in enumerate([(LOWER, BASE), (TOP, LOWER)], 1):
        layers.create(folder, layer, backing)
        write(folder / layer, f"write -P {number} {(2 - number) * CLUSTER} {CLUSTER}")
    return folder


@pytest.fixture
def folder(valid, tmp_path):
    return shutil.copytree(valid, tmp_path / "layers")


def write(layer, command):
    subprocess.run(["qemu-io", "-f", "qcow2", "-c", command, layer], check=True, capture_output=True)


def read_whole(folder):
    files = len(os.listdir("/proc/self/fd"))
    try:
        layers.chain(folder, TOP)
        with contextlib.closing(Qcow2Reader(folder, TOP, None)) as reader:
            assert all(0 <= start < end <= reader.size for start, end in reader.ranges())
            return reader.read(0, min(reader.size, SIZE))
    finally:
        assert len(os.listdir("/proc/self/fd")) <= files


def test_the_valid_layers_are_understood(valid):
    assert read_whole(valid) == (b"\2" * CLUSTER + b"\1" * CLUSTER).ljust(SIZE, b"b")


def test_a_damaged_layer_is_read_or_refused(valid, folder):
    @seeded(120)
    @given(layer=mutated((valid / TOP).read_bytes(), PLACES))
    def check(layer):
        (folder / TOP).write_bytes(layer)
        with within(4 * MIB), contextlib.suppress(VolumeError):
            read_whole(folder)

    check()


@pytest.mark.parametrize("backing", [TOP, LOWER, "3" * 16 + ".qcow2"], ids=["loop", "itself", "missing"])
def test_a_chain_that_never_reaches_a_base_is_refused(folder, backing):
    subprocess.run(["qemu-img", "rebase", "-u", "-b", backing, "-F", "qcow2", LOWER], cwd=folder, check=True)
    for read in (layers.chain, lambda *place: Qcow2Reader(*place, None)):
        with within(MIB), pytest.raises(VolumeError, match="damaged"):
            read(folder, TOP)


def test_a_compressed_cluster_is_not_taken_for_zeros(folder):
    write(folder / TOP, f"write -c -P 9 {2 * CLUSTER} {CLUSTER}")
    with pytest.raises(VolumeError, match="damaged"):
        read_whole(folder)


def test_a_layer_that_keeps_its_data_in_another_file_is_refused(folder):
    options = f"data_file=elsewhere,backing_file={LOWER},backing_fmt=qcow2"
    subprocess.run(["qemu-img", "create", "-q", "-f", "qcow2", "-o", options, TOP], cwd=folder, check=True)
    with pytest.raises(VolumeError, match="damaged"):
        layers.header(folder, TOP)


def test_a_layer_cannot_have_its_raw_base_read_as_qcow2(folder):
    """The base holds what a guest wrote, which may be a header that names any file."""
    subprocess.run(["qemu-img", "rebase", "-u", "-b", BASE, "-F", "qcow2", LOWER], cwd=folder, check=True)
    with pytest.raises(VolumeError, match="damaged"):
        layers.header(folder, LOWER)
