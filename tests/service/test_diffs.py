"""Diffs across boxes, and patches."""

import os
import pty
import subprocess

import pytest

from box_app.operations.diffs import comparing, patches
from box_app.operations.diffs.trees import Content, Entry
from box_client import errors
from box_client.client import Client
from box_client.types import Fork
from tests.support.host import BOX

BEFORE = r"""
seq 100 > long; printf 'no end' > unended; printf 'a\r\nb\r\n' > crlf; echo same | tee touched run.sh gone
echo old | tee 'with space' "$(printf 'odd\n\033[2J"\\\377')" é to-link emptied >/dev/null
: > empty-gone; : > filled; ln -s long link; ln -s long to-file; ln -s long link-gone
mkdir old; echo x > old/file
"""
AFTER = r"""
sed -i 's/^50$/-- fifty/; 3d' long; printf 'still none' > unended; printf 'a\r\nc\r\n' > crlf; touch touched
chmod +x run.sh; rm -r gone empty-gone link-gone to-file old; : > emptied; echo now > filled; : > 'new empty'
echo new | tee 'with space' odd* é to-file >/dev/null; ln -sf crlf link; ln -sf crlf to-link; chmod +x é
mkdir -p new/deep; printf '\033]0;title\007\n\302\233x\014y' > new/deep/escapes; ln -s nowhere new/link
"""


def tree_of(folder):
    return {
        path.relative_to(folder): os.readlink(path)
        if path.is_symlink()
        else (path.read_bytes(), os.access(path, os.X_OK))
        for path in folder.rglob("*")
        if path.is_symlink() or path.is_file()
    }


@pytest.fixture(scope="module")
def pair(host):
    host.create("base")
    host.sh("base", f"mkdir work; cd work; {BEFORE}", cwd="/workspace")
    host.api.checkpoint("base", tag="start")
    host.api.fork("base", Fork(names=["edited"]))
    host.sh("edited", AFTER, cwd="/workspace/work")
    host.api.checkpoint("edited")
    for name in ("base", "edited"):
        host.api.sleep(name)
    yield
    for name in ("base", "edited"):
        host.api.delete(name, purge=True)


@pytest.mark.parametrize("tool", [["git", "apply"], ["patch", "-p1"]], ids=lambda tool: tool[0])
def test_stock_tools_apply_a_patch_between_boxes(host, pair, tmp_path, tool):
    for name, script in (("copy", BEFORE), ("wanted", BEFORE + AFTER)):
        (tmp_path / name).mkdir()
        subprocess.run(["sh", "-ec", script], cwd=tmp_path / name, check=True)
    done = host.cli("diff", "base", "edited", "--path", "/workspace/work", "--patch", text=False)
    assert done.stderr == b"" and b"touched" not in done.stdout and b"\n 20\n" not in done.stdout
    subprocess.run(tool, input=done.stdout, cwd=tmp_path / "copy", check=True)
    assert tree_of(tmp_path / "copy") == tree_of(tmp_path / "wanted")
    assert [host.state(name) for name in ("base", "edited")] == ["asleep"] * 2


def test_no_escape_in_a_patch_reaches_a_terminal(host, pair):
    screen, terminal = pty.openpty()
    argv = [BOX, "diff", "base", "edited", "--path", "/workspace/work/new/deep/escapes", "--patch"]
    subprocess.run(argv, env=host.env, stdout=terminal, check=True)
    shown = os.read(screen, 65536).decode()
    for each in (screen, terminal):
        os.close(each)
    assert "+++ b/escapes\r\n" in shown and r"+\x1b]0;title\x07" in shown
    assert shown.replace("\r\n", "").isprintable()


def test_each_spelling_names_the_sides_that_the_manual_says(host, pair, new_box):
    def sides(*words):
        found = host.json("diff", *words, "--path", "/workspace/work/long")
        return found["from"], found["other"], found["to"], len(found["changes"])

    now = host.api.history("base")[-1].id
    assert sides("base@start", "edited@v1") == ("v1", "edited", "v1", 1)
    assert sides("base", "edited@v1") == (now, "edited", "v1", 1)
    assert sides("base", "start") == sides("base@start") == sides("base@v1", "base") == ("v1", None, now, 0)
    assert sides("edited", "auto-1", "v1") == sides("edited@auto-1", "v1") == ("auto-1", None, "v1", 1)
    for name in ("start", "v1"):
        host.api.fork("edited", Fork(names=[name]))
    assert "both a checkpoint of base and a box" in host.cli("diff", "base", "start", status=2).stderr
    assert sides("base", "v1")[1] is None
    assert sides("base", "v1@")[1] == "v1"
    for name in ("start", "v1"):
        host.api.delete(name, purge=True)
    assert "neither a checkpoint" in host.cli("diff", "base", "nothing", status=1).stderr
    for words in (["base"], ["base", "base"], ["base@v1", "edited", "v1"]):
        assert "Give " in host.cli("diff", *words, status=2).stderr


def test_the_caller_must_be_let_read_both_boxes(host, pair):
    def client(name, *boxes):
        return Client(host.url, host.api.create_token(name, role="read", boxes=list(boxes)).token)

    for one in ("base", "edited"):
        with pytest.raises(errors.Forbidden):
            client(f"only-{one}", one).diff("base", other="edited")
    assert client("both", "base", "edited").diff("base", other="edited", path="/workspace").changes


def test_what_a_patch_cannot_carry_is_named_and_one_that_is_too_large_is_refused(host, box):
    host.sh(box, r"printf '\0' > mode-only; truncate -s 50G sparse", cwd="/workspace")
    host.api.checkpoint(box)
    odd = r"printf '\0' > nul; printf '\351' > latin; seq 900000 > big; mkfifo pipe; mkdir .git"
    host.sh(box, f"{odd}; chmod +x mode-only; touch sparse .git/a .git/b", cwd="/workspace")
    found = host.api.diff(box, "v1", None, "/workspace", patch=True)
    assert found.patch == "diff --git a/mode-only b/mode-only\nold mode 100644\nnew mode 100755\n"
    assert {each.path.removeprefix("/workspace/"): each.reason for each in found.left_out} == {
        "nul": "binary",
        "latin": "binary",
        "big": "large",
        "pipe": "special",
        ".git": "repository",
    }
    warnings = host.cli("diff", box, "v1", "--path", "/workspace", "--patch").stderr
    assert "leaves out /workspace/big, which is over 4 MiB" in warnings
    host.sh(box, "for n in 1 2 3 4 5 6; do seq 500000 > $n; done", cwd="/workspace")
    with pytest.raises(errors.TooLarge, match="--path"):
        host.api.diff(box, "v1", None, "/workspace", patch=True)


class MadeUpTree:
    """Files of one size, each with its change time and content. No test can choose a real one's time."""

    def __init__(self, **files):
        self.files, self.read = {f"/{name}".encode(): each for name, each in sorted(files.items())}, []

    async def entries(self):
        for path, (time, _) in self.files.items():
            yield Entry(path, b"f", 0o644, b"0 0", 1, b"%d" % time, time)

    async def contents(self, entries, with_text):
        for each in entries:
            self.read.append(each.path)
            yield Content(False, self.files[each.path][1])


async def test_between_boxes_content_decides_for_what_was_written_since_they_parted():
    one = MadeUpTree(inherited=(5, b"x"), at_once=(20, b"1"), redone=(20, b"x"))
    other = MadeUpTree(inherited=(5, b"x"), at_once=(20, b"2"), redone=(21, b"x"))
    assert [each.either.path for each in await comparing.compare(one, other, 10)] == [b"/at_once"]
    assert one.read == [b"/at_once", b"/redone"]


def test_texts_that_take_too_long_to_compare_still_give_a_patch_that_applies(tmp_path, monkeypatch):
    monkeypatch.setattr(patches, "DIFF_PATIENCE", 0)
    hunks = patches._hunks(b"same\nold", b"same\nnew\n")
    assert b"-same\n" in hunks
    (file := tmp_path / "file").write_bytes(b"same\nold")
    subprocess.run(["patch", file], input=hunks, check=True)
    assert file.read_bytes() == b"same\nnew\n"
