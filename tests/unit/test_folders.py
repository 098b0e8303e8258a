"""An archive from a box may hold anything."""

import io
import subprocess
import tarfile

import pytest

from box_cli import folders
from box_client.errors import BoxError, Forbidden
from tests.support import trees


def archive(*members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, kind, target in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname, member.mode = kind, target, 0o4755
            tar.addfile(member)
    return [buffer.getvalue()]


@pytest.mark.parametrize(
    "members",
    [
        [("../outside/new", tarfile.REGTYPE, "")],
        [("link", tarfile.SYMTYPE, "../outside"), ("link/new", tarfile.REGTYPE, "")],
        [("stolen", tarfile.LNKTYPE, "../outside/secret")],
        [("link", tarfile.SYMTYPE, "../outside"), ("stolen", tarfile.LNKTYPE, "link/secret")],
    ],
)
def test_nothing_lands_outside_the_folder(tmp_path, members):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/secret").write_text("secret")
    with pytest.raises(Forbidden):
        folders.unpack(archive(*members), tmp_path / "target")
    assert [path.stat().st_nlink for path in (tmp_path / "outside").iterdir()] == [1]


def test_a_file_replaces_a_link_and_gets_no_special_mode(tmp_path):
    (tmp_path / "secret").write_text("secret")
    folders.unpack(
        archive(("a", tarfile.SYMTYPE, "../secret"), ("a", tarfile.REGTYPE, "")), tmp_path / "target"
    )
    assert (tmp_path / "secret").read_text() == "secret"
    assert (tmp_path / "target/a").stat().st_mode & 0o7000 == 0


@pytest.mark.parametrize("seed", range(0, 10, 2))
def test_a_tree_and_then_another_over_it_arrive_as_cp_leaves_them(tmp_path, seed):
    (tmp_path / "expected").mkdir()
    for each in (seed, seed + 1):
        tree = trees.grow(tmp_path / str(each) / "m", each)
        trees.cp(tree, tmp_path / "expected")
        folders.unpack(folders.pack(tree), tmp_path / "m", trees.mode(tree))
        assert trees.listing(tmp_path / "m") == trees.listing(tmp_path / "expected/m")


def test_a_folder_made_in_a_shared_one_is_shared_too(tmp_path):
    (tmp_path / "source/a").mkdir(mode=0o750, parents=True)
    tmp_path.chmod(0o2775)
    folders.unpack(folders.pack(tmp_path / "source"), tmp_path / "copy", 0o755)
    assert [trees.mode(tmp_path / name) for name in ("copy", "copy/a")] == [0o2755, 0o2750]


@pytest.mark.parametrize(("there", "sent"), [("mkdir", tarfile.REGTYPE), ("touch", tarfile.DIRTYPE)])
def test_a_file_and_a_folder_never_replace_one_another(tmp_path, there, sent):
    getattr(tmp_path / "a", there)()
    before = trees.listing(tmp_path)
    with pytest.raises(OSError, match="a directory"):
        folders.unpack(archive(("a", sent, "")), tmp_path)
    assert trees.listing(tmp_path) == before


def test_nonsense_is_an_error(tmp_path):
    with pytest.raises(BoxError, match="damaged"):
        folders.unpack([b"nonsense" * 100], tmp_path)


@pytest.mark.parametrize("options", ["--format=gnu -S", "--format=pax -S", "--format=pax -z", "--format=v7"])
def test_what_tar_writes_is_read(tmp_path, options):
    (source := tmp_path / "source").mkdir()
    with (source / "holes").open("wb") as file:
        for offset in (1 << 20, 3 << 20):
            file.seek(offset)
            file.write(b"data")
    for size in (0, 1, 512, 513):
        (source / str(size)).write_bytes(b"x" * size)
    packed = subprocess.check_output(["tar", "-c", *options.split(), "-C", source, "."])
    folders.unpack([packed], tmp_path / "copy")
    assert trees.listing(tmp_path / "copy") == trees.listing(source)
