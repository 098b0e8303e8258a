"""From an archive to an ext4 image, which debugfs then reads."""

import asyncio
import bz2
import gzip
import json
import lzma
import os
import re
import subprocess
import sys
import tarfile

import pytest
import zstandard

from box_images.errors import BadArchive
from box_images.importing import programs, spool, tree
from box_images.importing.conversion import convert
from tests.support.containers import (
    CAPABILITIES,
    WITH_CAPABILITIES,
    docker_save,
    file,
    folder,
    hard_link,
    oci_layout,
    symlink,
    tar,
    tar_of,
)

BASE = tar(file("bin/program", b"base"))
CONVERT = """
import asyncio, sys
from box_images.importing import programs
asyncio.run(programs.convert(*sys.argv[1:]))
"""


class Disk:
    def __init__(self, path, env):
        self.path, self.env = path, env

    def ask(self, request):
        done = subprocess.run(["debugfs", "-R", request, self.path], capture_output=True, check=True)
        return done.stdout.decode(errors="surrogateescape")

    def read(self, path):
        return self.ask(f"cat {path}")

    def entries(self, path):
        """Inode, mode, owner and group, by name."""
        rows = (line.split("/") for line in self.ask(f"ls -p {path}").split("/\n")[:-1])
        return {row[5]: tuple(row[1:5]) for row in rows if row[5] not in (".", "..")}

    def capabilities(self, path):
        shown = self.ask(f"ea_get -x {path} security.capability")
        return bytes.fromhex(shown.partition("=")[2])


@pytest.fixture
def imported(tmp_path):
    (work := tmp_path / "work").mkdir()

    def run(archive):
        (work / "archive").write_bytes(archive)
        disk = Disk(work / "disk", asyncio.run(programs.convert(work / "archive", work / "disk")).env)
        assert os.listdir(work) == ["disk"]
        subprocess.run(["e2fsck", "-fn", disk.path], check=True, capture_output=True)
        return disk

    return run


def image(*layers, **options):
    return tar_of(oci_layout({"amd64": layers}, **options))


def test_later_layers_replace_and_white_out_earlier_ones(imported):
    lower = tar(
        *(file(f"top/{name}", b"lower") for name in ("kept", "changed", "gone", "tree/leaf", "to-file/leaf")),
        *(file(f"top/{name}", b"lower") for name in ("to-folder", "again", "opaque/old", "opaque/sub/old")),
    )
    upper = tar(
        folder("top", 0o750),
        file("top/changed", b"upper"),
        file("top/.wh.gone"),
        file("top/.wh.tree"),
        file("top/.wh.never-there"),
        file("top/to-file", b"upper"),
        folder("top/to-folder"),
        file("top/again", b"upper"),
        file("top/.wh.again"),
        file("top/opaque/sub/new"),
        file("top/opaque/.wh..wh..opq"),
    )
    disk = imported(image(lower, upper))
    assert disk.entries("/top").keys() == {"kept", "changed", "to-file", "to-folder", "again", "opaque"}
    contents = [disk.read(f"/top/{name}") for name in ("kept", "changed", "to-file", "again")]
    assert contents == ["lower", "upper", "upper", "upper"]
    assert (disk.entries("/")["top"][1], disk.entries("/top")["to-folder"][1]) == ("040750", "040755")
    assert [*disk.entries("/top/opaque"), *disk.entries("/top/opaque/sub")] == ["sub", "new"]


def test_links_to_folders_are_followed_by_files_and_not_by_whiteouts(imported):
    lower = tar(file("usr/lib/old"), symlink("lib", "usr/lib"), symlink("lib64", "/usr/lib"))
    upper = tar(file("lib/new"), folder("lib64"), file("lib64/.wh..wh..opq"), file("lib64/own"))
    disk = imported(image(lower, upper))
    assert (disk.entries("/usr/lib").keys(), disk.entries("/lib64").keys()) == ({"old", "new"}, {"own"})


def test_a_hard_link_outlives_its_first_name(imported):
    lower = tar(file("bin/a", b"old"), hard_link("bin/b", "bin/a"), hard_link("bin/c", "./bin/a"))
    disk = imported(image(lower, tar(file("bin/a", b"new"))))
    assert [disk.read(f"/bin/{name}") for name in "abc"] == ["new", "old", "old"]
    assert disk.entries("/bin")["b"] == disk.entries("/bin")["c"]


@pytest.mark.parametrize("as_user", [[], ["unshare", "--user", "--map-user=1000", "--map-group=1000"]])
def test_owners_modes_and_capabilities_are_kept_with_or_without_root(tmp_path, as_user):
    layer = tar(
        file("bin/ping", b"x", mode=0o755, uid=7, pax_headers=WITH_CAPABILITIES),
        file("bin/su", b"x", mode=0o6711, uid=70000, gid=3_000_000, uname="root"),
        folder("bin/closed", 0, uid=5),
        file("bin/closed/secret", b"hidden", mode=0),
        file("bin/link", type=tarfile.SYMTYPE, linkname="su", uid=9),
        file("bin/pipe", type=tarfile.FIFOTYPE),
        file("bin/disk", type=tarfile.BLKTYPE, devmajor=8),
    )
    (tmp_path / "archive").write_bytes(image(layer))
    subprocess.run(
        [*as_user, sys.executable, "-c", CONVERT, tmp_path / "archive", tmp_path / "disk"], check=True
    )
    disk = Disk(tmp_path / "disk", {})
    assert {name: fields[1:] for name, fields in disk.entries("/bin").items()} == {
        "ping": ("100755", "7", "0"),
        "su": ("106711", "70000", "3000000"),
        "closed": ("040000", "5", "0"),
        "link": ("120777", "9", "0"),
        "pipe": ("010644", "0", "0"),
    }
    assert disk.read("/bin/closed/secret") == "hidden"
    assert disk.capabilities("/bin/ping") == CAPABILITIES


def test_odd_names_stay_as_they_are(imported):
    names = {"-rf", "a b", "$(x)", "new\nline", "é", os.fsdecode(b"\xe9"), "x" * 255, ".wh.plain"}
    assert imported(tar(*(file(f"etc/odd/{name}") for name in names))).entries("/etc/odd").keys() == names


@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress, lzma.compress, zstandard.compress])
def test_archives_and_layers_may_be_compressed(imported, compress):
    assert imported(compress(image(BASE, compress=compress))).read("/bin/program") == "base"


def test_the_right_platform_is_taken_from_an_index(imported):
    layout = oci_layout({"arm64": [tar(file("bin/program", b"arm"))], "amd64": [BASE]})
    assert imported(tar_of(layout)).read("/bin/program") == "base"


def test_docker_save_with_its_variables_and_a_layer_that_is_a_link(imported):
    files = docker_save([BASE], env=["A=b=c", "EMPTY=", "PATH=/it's here"])
    path = next(name for name in files if name.endswith("layer.tar"))
    files["other/layer.tar"] = files.pop(path)
    disk = imported(tar(*(file(*each) for each in files.items()), symlink(path, "../other/layer.tar")))
    assert disk.read("/bin/program") == "base"
    assert disk.env == {"A": "b=c", "EMPTY": "", "PATH": "/it's here:/.box/bin"}


def test_a_root_gets_what_a_box_needs_and_keeps_what_it_has(imported):
    disk = imported(
        tar(
            file("manifest.json", b"its own"),
            file("etc/passwd", b"app:x:5:5::/:/bin/sh\n"),
            file("etc/group", b"wheel:x:0:\n"),
            file("etc/resolv.conf", b"nameserver 192.0.2.1\n"),
            file("bin/busybox"),
            symlink("sbin/init", "../bin/busybox"),
        )
    )
    assert re.findall(r"(?m)^\w+", disk.read("/etc/passwd") + disk.read("/etc/group")) == [
        "root",
        "app",
        "wheel",
    ]
    assert "resolv.conf" not in disk.entries("/etc") and not disk.entries("/sbin")
    assert disk.entries("/")["tmp"][1] == "041777"


def test_the_disk_is_made_large_enough(tmp_path, imported):
    (tmp_path / "etc").mkdir()
    with (tmp_path / "etc/large").open("wb") as large:
        large.truncate(1400 << 20)
    disk = imported(subprocess.check_output(["tar", "-cS", "-C", tmp_path, "etc"]))
    assert disk.path.stat().st_size == 3 << 30
    assert f"Size: {1400 << 20}" in disk.ask("stat /etc/large")


def test_links_that_point_at_the_host_lead_only_into_the_image(tmp_path, imported):
    (outside := tmp_path / "outside").mkdir()
    for name in ("victim", "passwd"):
        (outside / name).write_text("untouched")
    lower = tar(
        symlink("absolute", outside),
        symlink("relative", "../" * 30 + str(outside)),
        symlink("etc", outside),
        symlink("direct", outside / "victim"),
    )
    upper = tar(
        file("absolute/one"),
        file("relative/two"),
        file(f"{outside}/three"),
        file("direct", b"overwritten"),
        file("absolute/.wh.victim"),
        file("relative/.wh..wh..opq"),
    )
    disk = imported(image(lower, upper))
    assert {path.name: path.read_text() for path in outside.iterdir()} == dict.fromkeys(
        ("victim", "passwd"), "untouched"
    )
    assert disk.entries(outside).keys() >= {"one", "two", "three", "passwd"}


def spoilt(files, name_part, content):
    name = next(name for name in files if name_part in name)
    return tar_of({key: value for key, value in {**files, name: content}.items() if value is not None})


TWO_IMAGES = json.dumps([{"Config": name, "Layers": []} for name in "ab"]).encode()
LONG = tar(file("etc/one", b"x" * 512), file("etc/two", b"x" * 5000))
REFUSALS = {
    "climbing": (tar(file("etc/../../outside")), "could lead outside"),
    "climbing in a layer": (image(tar(file("../outside"))), "could lead outside"),
    "hard link to the host": (tar(hard_link("etc/x", "/etc/passwd")), "which is no file in it"),
    "hard link to a folder": (tar(folder("etc"), hard_link("etc/x", "etc")), "which is no file in it"),
    "link loop": (tar(symlink("etc", "etc"), file("etc/x")), "not a folder"),
    "under a file": (tar(file("etc"), file("etc/x")), "not a folder"),
    "long name": (tar(file("etc/" + "x" * 256)), "cannot name a file"),
    "NUL": (tar(file("x", pax_headers={"path": "etc/a\0b"})), "cannot name a file"),
    "deep": (tar(file("etc/" * 300 + "x")), "too long or too deep"),
    "owner": (tar(file("etc/x", uid=2**40)), "owner"),
    "huge header": (gzip.compress(tar(file("etc/x", pax_headers={"comment": "x" * 2**21}))), "over 1 MiB"),
    "empty": (b"", "not a whole tar archive"),
    "text": (b"hello" * 500, "not a whole tar archive"),
    "cut in a file": (LONG[:3000], "not a whole tar archive"),
    "cut between files": (LONG[:1024], "breaks off"),
    "cut in the checksum": (gzip.compress(LONG)[:-4], "not a whole tar archive"),
    "one folder down": (tar(file("rootfs/bin/sh")), "no root file system"),
    "other platform": (tar_of(docker_save([BASE], architecture="arm64")), "for linux/arm64"),
    "only other platforms": (tar_of(oci_layout({"arm64": [BASE]})), "no image for linux/amd64"),
    "changed layer": (spoilt(docker_save([BASE]), "layer", LONG), "does not match its digest"),
    "missing layer": (spoilt(docker_save([BASE]), "layer", None), "is missing"),
    "bad manifest": (
        spoilt(docker_save([BASE]), "manifest", b"[{"),
        "manifest.json in the archive is not valid",
    ),
    "two images": (tar_of({"manifest.json": TWO_IMAGES}), "holds 2 images"),
    "manifest on the host": (tar(file("oci-layout"), symlink("index.json", "/etc/passwd")), "is missing"),
}


def refusal(folder, archive):
    (folder / "archive").write_bytes(archive)
    with pytest.raises(BadArchive) as raised:
        convert(folder / "archive", folder / "disk")
    assert set(os.listdir(folder)) <= {"archive", "disk"}
    return str(raised.value)


@pytest.mark.parametrize("case", REFUSALS)
def test_a_bad_archive_is_refused_with_its_cause(tmp_path, case):
    archive, cause = REFUSALS[case]
    assert cause in refusal(tmp_path, archive)


def test_an_archive_is_bounded_in_size_and_in_files(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "MAX_SIZE", 1 << 20)
    monkeypatch.setattr(tree, "MAX_ENTRIES", 100)
    assert "unpacked" in refusal(tmp_path, image(tar(file("zeros", bytes(2 << 20)))))
    assert "more than 100 files" in refusal(tmp_path, tar(*(file(f"etc/{number}") for number in range(101))))
