"""An archive from a box may hold anything."""

import io
import subprocess
import tarfile

import pytest

from box_client import folders, tars, walking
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
        folders.unpack(archive(*members), tmp_path / "target", print)
    assert [path.stat().st_nlink for path in (tmp_path / "outside").iterdir()] == [1]


def test_a_file_replaces_a_link_and_gets_no_special_mode(tmp_path):
    (tmp_path / "secret").write_text("secret")
    folders.unpack(
        archive(("a", tarfile.SYMTYPE, "../secret"), ("a", tarfile.REGTYPE, "")), tmp_path / "target", print
    )
    assert (tmp_path / "secret").read_text() == "secret"
    assert (tmp_path / "target/a").stat().st_mode & 0o7000 == 0


@pytest.mark.parametrize("seed", range(0, 10, 2))
def test_a_tree_and_then_another_over_it_arrive_as_cp_leaves_them(tmp_path, seed):
    (tmp_path / "expected").mkdir()
    for each in (seed, seed + 1):
        tree = trees.grow(tmp_path / str(each) / "m", each)
        trees.cp(tree, tmp_path / "expected")
        folders.unpack(folders.pack(tree, print), tmp_path / "m", print, trees.mode(tree))
        assert trees.listing(tmp_path / "m") == trees.listing(tmp_path / "expected/m")


def test_a_folder_made_in_a_shared_one_is_shared_too(tmp_path):
    (tmp_path / "source/a").mkdir(mode=0o750, parents=True)
    tmp_path.chmod(0o2775)
    folders.unpack(folders.pack(tmp_path / "source", print), tmp_path / "copy", print, 0o755)
    assert [trees.mode(tmp_path / name) for name in ("copy", "copy/a")] == [0o2755, 0o2750]


@pytest.mark.parametrize(("there", "sent"), [("mkdir", tarfile.REGTYPE), ("touch", tarfile.DIRTYPE)])
def test_a_file_and_a_folder_never_replace_one_another(tmp_path, there, sent):
    getattr(tmp_path / "a", there)()
    before = trees.listing(tmp_path)
    with pytest.raises(OSError, match="a directory"):
        folders.unpack(archive(("a", sent, "")), tmp_path, print)
    assert trees.listing(tmp_path) == before


def test_nonsense_is_an_error(tmp_path):
    with pytest.raises(BoxError, match="damaged"):
        folders.unpack([b"nonsense" * 100], tmp_path, print)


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
    folders.unpack([packed], tmp_path / "copy", print)
    assert trees.listing(tmp_path / "copy") == trees.listing(source)
    assert (trees.room(tmp_path / "copy/holes") < 1 << 20) == ("-S" in options)


@pytest.mark.parametrize(
    "count", [0, 1, 3, 4, 5, 24, 25, 26, 100]
)  # A header holds 4, and each further block 21.
@pytest.mark.parametrize("ends_in_a_hole", [True, False])
def test_holes_survive_gnu_tar_and_our_own_reader(tmp_path, count, ends_in_a_hole):
    offsets, name = [(n + count % 2) << 16 for n in range(count)], "long" * 40
    size = max(offsets, default=0) + ((1 << 20) + 7 if ends_in_a_hole else 20)
    source = trees.with_holes(tmp_path / "source" / name, size, offsets)
    (tmp_path / "source/next").write_text("follows")
    packed = b"".join(folders.pack(source.parent, print, sparse=True))
    assert len(packed) <= trees.room(source) + 8192
    (tmp_path / "gnu").mkdir()
    subprocess.run(["tar", "-x", "-C", tmp_path / "gnu"], input=packed, check=True)
    folders.unpack([packed], tmp_path / "own", print)
    for copy in (tmp_path / "gnu", tmp_path / "own"):
        assert trees.listing(copy) == trees.listing(source.parent)
        assert trees.room(copy / name) <= trees.room(source) + 8192


@pytest.mark.parametrize(
    ("size", "regions"), [(9, "0,4,2,4"), (9, "8,4"), (9, "-4,4"), (9, "4,-2"), (2**70, "0,4"), (9, "x,4")]
)
def test_holes_that_make_no_sense_are_refused(tmp_path, size, regions):
    member = tarfile.TarInfo("a")
    member.size, member.pax_headers = 8, {"GNU.sparse.map": regions, "GNU.sparse.realsize": str(size)}
    with pytest.raises(BoxError, match="damaged"):
        folders.unpack([member.tobuf(), bytes(1536)], tmp_path, print)
    assert list(tmp_path.iterdir()) == []


def test_a_file_that_grows_is_cut_and_one_that_shrinks_is_an_error(tmp_path):
    def pack_and(change):
        (tmp_path / "log").write_text("1234")
        pieces = tars.archive_of(walking.walk(str(tmp_path), print))
        header = next(pieces)
        (tmp_path / "log").write_text(change)
        with tarfile.open(fileobj=io.BytesIO(header + b"".join(pieces))) as packed:
            return packed.extractfile("log").read()

    assert pack_and("123456") == b"1234"
    with pytest.raises(OSError, match="shrank"):
        pack_and("12")


@pytest.mark.parametrize(
    ("pattern", "matched", "unmatched"),
    [
        ("build", "build a/build a/build/", "builds a/rebuild"),
        ("build/", "build/ a/build/", "build"),
        ("/build", "build build/", "a/build"),
        ("./build", "build", "a/build"),
        ("*.log", "a.log .log b/a.log", "a.logs A.LOG"),
        ("src/*.o", "src/a.o b/src/a.o", "src/b/a.o a.o"),
        ("/src/**/*.o", "src/a.o src/b/c/a.o", "b/src/a.o"),
        ("**/node_modules", "node_modules/ a/b/node_modules/", "a"),
        ("[ab]?", "a1 b2", "c1 a"),
    ],
)
def test_what_a_pattern_matches(pattern, matched, unmatched):
    names = f"{matched} {unmatched}".split()
    found = [name for name in names if walking.Pattern(pattern).matches(name.rstrip("/"), name.endswith("/"))]
    assert found == matched.split()
