"""`box cp` against the real `cp` and `tar`."""

import asyncio
import gzip
import io
import subprocess
import tarfile

import pytest

from box_client import AsyncClient, errors
from tests.support import trees


@pytest.fixture
def folder(host, shared):
    yield host.sh(shared, "mktemp -d -p /workspace")
    host.sh(shared, "sudo rm -rf /workspace/tmp.*")


def test_trees_arrive_as_cp_leaves_them_in_each_direction_and_over_one_another(
    host, shared, folder, tmp_path
):
    for name in ("expected", "back"):
        (tmp_path / name).mkdir(mode=0o700)
    host.sh(shared, "mkdir -m 700 in across", cwd=folder)
    for seed in (1, 2):  # The second lands on the first.
        tree = trees.grow(tmp_path / str(seed) / "m", seed)
        tree.chmod((0o555, 0o2775)[seed - 1])
        trees.cp(tree, tmp_path / "expected")
        host.cli("cp", tree, f"{shared}:{folder}/in")
        expected = trees.listing(tmp_path / "expected")
        assert trees.listing_in(host, shared, f"{folder}/in") == expected
        host.cli("cp", f"{shared}:{folder}/in/m", tmp_path / "back")
        assert trees.listing(tmp_path / "back") == expected
    host.cli("cp", f"{shared}:{folder}/in/m", f"{shared}:{folder}/across")
    assert trees.listing_in(host, shared, f"{folder}/across") == expected


def test_a_single_file_keeps_its_mode_and_a_folder_that_only_receives_keeps_its_own(
    host, shared, folder, tmp_path
):
    (tmp_path / "file").write_text("small")
    (tmp_path / "file").chmod(0o2776)
    tmp_path.chmod(0o700)
    host.sh(shared, "chmod 775 .", cwd=folder)
    host.cli("cp", f"{tmp_path}/.", f"{shared}:{folder}")
    host.cli("cp", tmp_path / "file", f"{shared}:{folder}/single")
    assert host.sh(shared, "stat -c %a . file single", cwd=folder).split() == ["775", "2776", "2776"]
    done = host.cli("cp", f"{shared}:{folder}/single", tmp_path, umask=0o077)
    assert trees.mode(tmp_path / "single") == 0o776 and "set-group-ID" in done.stderr


def test_a_dash_is_a_tar_stream_in_either_direction(host, shared, folder, tmp_path):
    tree = trees.grow(tmp_path / "source/p", 3)
    packed = subprocess.check_output(["tar", "-cz", "-C", tree.parent, "p"])
    host.cli("cp", "-", f"{shared}:{folder}", input=packed, text=False, cwd=tmp_path)
    assert trees.listing_in(host, shared, f"{folder}/p") == trees.listing(tree)

    def stream(path):
        return host.cli("cp", f"{shared}:{path}", "-", text=False, cwd=tmp_path).stdout

    for path, lands_in in (("p", "whole/p"), ("p/.", "content")):
        (target := tmp_path / lands_in.partition("/")[0]).mkdir()
        subprocess.run(["tar", "-xp", "-C", target], input=stream(f"{folder}/{path}"), check=True)
        assert trees.listing(tmp_path / lands_in) == trees.listing(tree)
    with tarfile.open(fileobj=io.BytesIO(stream("/proc/sys/kernel/ostype"))) as single:
        assert single.getnames() == ["ostype"] and single.extractfile("ostype").read() == b"Linux\n"
    assert not (tmp_path / "-").exists()


def test_an_archive_that_is_cut_short_or_escapes_is_refused_and_spoils_no_file(host, shared, folder):
    def archive(*names):
        with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as tar:
            for name in names:
                member = tarfile.TarInfo(name)
                member.size = 2048
                tar.addfile(member, io.BytesIO(b"n" * 2048))
        return packed.getvalue()

    def breaking():
        yield archive("b")[:1024]
        host.sh(shared, "until ls .box-* ; do sleep 0.1; done", cwd=folder, timeout=120)
        raise KeyError

    host.sh(shared, "echo old > b; ln -s /tmp out", cwd=folder)
    for content, reason in (
        (archive("a", "b")[:4000], "damaged"),
        (gzip.compress(archive("a", "b")[:2560]), "cut short"),
        (archive("out/escaped"), "outside"),
    ):
        with pytest.raises(errors.Invalid, match=reason):
            host.api.write_folder(shared, folder, content)
    with pytest.raises(KeyError):
        host.api.write_folder(shared, folder, breaking())
    host.sh(shared, "while ls .box-*; do sleep 0.1; done", cwd=folder, timeout=120)
    assert host.sh(shared, "cat b; wc -c < a; ls -A", cwd=folder).split() == ["old", "2048", "a", "b", "out"]


def names(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir())


def make(folder, *paths):
    for path in paths:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(path)


def test_several_sources_go_into_a_folder_or_one_archive(host, shared, folder, tmp_path):
    make(tmp_path, "a", "b/c", "d/e")
    there = f"{shared}:{folder}"
    host.cli("cp", "a", "b", "d/.", f"{there}/new/", cwd=tmp_path)
    host.cli("cp", f"{there}/new/b", tmp_path / "a", there)
    assert host.sh(shared, "find . -type f | sort", cwd=folder).split() == [
        *("./a", "./b/c", "./new/a", "./new/b/c", "./new/e")
    ]
    host.cli("cp", f"{there}/a", f"{there}/new/b", f"{tmp_path}/back/")
    assert names(tmp_path / "back") == ["a", "b/c"]
    packed = host.cli("cp", f"{there}/a", f"{there}/b", "-", text=False).stdout
    assert subprocess.check_output(["tar", "-t"], input=packed).split() == [b"a", b"b/", b"b/c"]


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("a b THERE/new", 2, "write"),
        ("a b THERE/file", 2, "need a folder"),
        ("a missing THERE", 1, "missing"),
        ("a b/a THERE", 2, "both"),
        ("a THERE/file b", 2, "Neither a nor b"),
        ("a - THERE", 2, "standard input"),
        ("b THERE --exclude /", 2, "not a pattern"),
        ("b THERE --exclude ../a", 2, "not a pattern"),
        ("a THERE --exclude a", 2, "nothing to copy"),
        ("THERE", 2, "Missing argument"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_copied(host, shared, folder, tmp_path, arguments, status, cause):
    make(tmp_path, "a", "b/a")
    host.sh(shared, "echo old > file", cwd=folder)
    words = arguments.replace("THERE", f"{shared}:{folder}").split()
    assert cause in host.cli("cp", *words, cwd=tmp_path, status=status).stderr
    assert host.sh(shared, "ls -A; cat file", cwd=folder).split() == ["file", "old"]
    assert names(tmp_path) == ["a", "b/a"]


def test_the_same_is_excluded_in_each_direction_and_is_never_read(host, shared, folder, tmp_path):
    kept = ["a,b", "keep", "src/build/x", "src/out", "z"]
    make(
        tmp_path / "p", *kept, "build/x", "out/x", "x.log", "src/y.log", "src/node_modules/x", "gen/x", "c,d"
    )
    (tmp_path / "p/z").unlink()
    (tmp_path / "p/z").hardlink_to(tmp_path / "p/x.log")  # Its first name is left out.
    patterns = [f"--exclude={each}" for each in ("/build", "out/", "*.log", "node_modules", "p/gen", "c,d")]
    there = f"{shared}:{folder}"
    host.cli("cp", tmp_path / "p", there)
    host.sh(shared, "sudo chown root p/build; sudo chmod 700 p/build", cwd=folder)
    host.cli("cp", *patterns, tmp_path / "p", f"{there}/up")
    host.cli("cp", *patterns, f"{there}/p", f"{there}/across")
    host.cli("cp", *patterns, f"{there}/p", tmp_path / "down")
    assert names(tmp_path / "down") == kept and (tmp_path / "down/z").read_text() == "x.log"
    for copy in ("up", "across"):
        assert trees.listing_in(host, shared, f"{folder}/{copy}") == trees.listing(tmp_path / "down")


def test_a_file_with_holes_is_written_as_any_other_is(host, shared, folder, tmp_path):
    source = trees.with_holes(tmp_path / "holes", 1 << 20, [8192])
    source.chmod(0o2750)
    host.sh(shared, "touch real; ln -s real link; install -m 444 real locked", cwd=folder)
    host.cli("cp", source, f"{shared}:{folder}/link")
    host.cli("cp", source, f"{shared}:{folder}/new/deep")
    assert host.sh(shared, "stat -c '%s %a' real new/deep", cwd=folder).split() == ["1048576", "2750"] * 2
    assert "Permission denied" in host.cli("cp", source, f"{shared}:{folder}/locked", status=1).stderr
    whole = host.cli("cp", f"{shared}:{folder}/link", "/dev/stdout", text=False).stdout
    assert whole == source.read_bytes() == host.api.box(shared).read(f"{folder}/real")
    two = subprocess.check_output(["tar", "-c", "holes", "--hard-dereference", "holes"], cwd=tmp_path)
    for content in (two, two[:2000], bytes(1024)):
        with pytest.raises(errors.Invalid, match="damaged"):
            host.api.write_file(shared, f"{folder}/unmade", content, sparse=True)
    assert host.sh(shared, "ls -A", cwd=folder).split() == ["link", "locked", "new", "real"]
    with tarfile.open(fileobj=io.BytesIO(b"".join(host.api.read_folder(shared, folder)))) as plain:
        assert not plain.getmember("./real").issparse() and plain.getmember("./real").uname == "agent"


def test_the_sdk_copies_a_folder_to_the_very_path_however_often(host, shared, folder, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    box, tree = host.api.box(shared), trees.grow(tmp_path / "tree", 4)
    for _ in range(2):
        box.upload(tree, f"{folder}/copy")
        box.download(f"{folder}/copy", "~/back")
        assert trees.listing_in(host, shared, f"{folder}/copy") == trees.listing(tree)
        assert trees.listing(tmp_path / "back") == trees.listing(tree)
    make(tmp_path, "small/a", "small/b.log")
    box.upload("~/small", f"{folder}/small", exclude="*.log")
    box.upload(tmp_path / "small/b.log", folder)
    assert host.sh(shared, "ls small; cat b.log", cwd=folder).split() == ["a", "small/b.log"]
    with pytest.raises(errors.NotFound, match="missing"):
        box.upload(tmp_path / "missing", folder)
    with pytest.raises(errors.Invalid, match="is a file"):
        box.download(folder, tmp_path / "small/a")
    host.sh(shared, "chmod u+s b.log", cwd=folder)
    with pytest.warns(UserWarning, match="set-user-ID"):
        box.download(f"{folder}/b.log", tmp_path)


async def test_an_awaited_copy_works_and_stops_when_it_is_cancelled(host, shared, folder, tmp_path):
    make(tmp_path, "p/a")
    async with AsyncClient(host.url, host.token) as client:
        box = client.box(shared)
        await box.upload(tmp_path / "p", folder)
        await box.download(folder, tmp_path / "back")
        assert names(tmp_path / "back") == ["a"]
        endless = asyncio.create_task(box.upload("/dev/zero", f"{folder}/a"))
        await box.run("until ls .box-*; do sleep 0.01; done", cwd=folder, timeout=60)
        endless.cancel()
        await asyncio.wait([endless])
        await box.run("while ls .box-*; do sleep 0.1; done", cwd=folder, timeout=60)
        assert endless.cancelled() and await box.read(f"{folder}/a") == b"p/a"


def test_a_link_that_a_box_has_left_in_the_destination_is_never_followed(host, shared, folder, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "precious").write_text("mine")
    script = f"""
        mkdir -p out/here out/there other/d outside
        echo theirs | tee other/report other/d/precious; echo mine > outside/precious
        ln -s {outside}/precious out/here/report; ln -s {outside} out/here/d
        ln -s $PWD/outside/precious out/there/report; ln -s $PWD/outside out/there/d
    """
    host.sh(shared, script, cwd=folder)
    box = f"{shared}:{folder}"
    for links, target in (("here", f"{tmp_path}/results/"), ("there", f"{box}/results/")):
        said = host.cli(
            "cp", f"{box}/out/{links}/.", f"{box}/other/report", f"{box}/other/d", target, status=2
        )
        assert "is a link" in said.stderr
    assert (outside / "precious").read_text() == host.sh(shared, "cat outside/precious", cwd=folder) == "mine"
    assert (tmp_path / "results/report").read_text() == "theirs\n"
    assert host.sh(shared, "test ! -L results/report && cat results/report", cwd=folder) == "theirs"


def test_a_clash_or_a_copy_into_itself_is_refused_before_anything_is_copied(host, shared, folder):
    host.sh(shared, "mkdir -p p to/two; touch p/file one two", cwd=folder)
    box = f"{shared}:{folder}"
    assert "is a folder" in host.cli("cp", f"{box}/one", f"{box}/two", f"{box}/to", status=2).stderr
    assert "into itself" in host.cli("cp", f"{box}/p", f"{box}/p/new/deeper", status=2).stderr
    assert host.sh(shared, "find p to -mindepth 1", cwd=folder).split() == ["p/file", "to/two"]


@pytest.mark.parametrize(
    ("source", "pattern"),
    [("w/proj", "w/proj/sub/.env"), ("w/proj/.", "proj/sub/.env"), ("./w/proj/", "TOP/w/proj/sub/.env")],
)
def test_a_pattern_may_start_with_the_sources_path(host, shared, folder, tmp_path, source, pattern):
    (tmp_path / "w/proj/sub").mkdir(parents=True)
    for name in (".env", "kept"):
        (tmp_path / "w/proj/sub" / name).touch()
    host.cli(
        "cp", source, f"{shared}:{folder}/x", "--exclude", pattern.replace("TOP", str(tmp_path)), cwd=tmp_path
    )
    assert host.sh(shared, "ls -A x/sub", cwd=folder) == "kept"
