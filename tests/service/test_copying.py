"""`box cp` against the real `cp` and `tar`."""

import gzip
import io
import subprocess
import tarfile

import pytest

from box_client import errors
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
