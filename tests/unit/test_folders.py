"""An archive from a box may hold anything."""

import io
import tarfile

import pytest

from box_cli import folders
from box_client.errors import BoxError, Forbidden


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


def test_nonsense_is_an_error(tmp_path):
    with pytest.raises(BoxError, match="damaged"):
        folders.unpack([b"nonsense" * 100], tmp_path)
