import contextlib
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from box_app.operations.inspection import MAX_LOOKS_AT_ONCE
from tests.support.host import COUNTER, NEXT_COUNT
from tests.support.waiting import until


@pytest.fixture(scope="module")
def past(host):
    host.create("past")
    host.sh(
        "past",
        f"cd /workspace; mkdir -p gone/deep; echo old | tee edited same chmodded gone/deep/file; {COUNTER}",
    )
    host.api.checkpoint("past")
    edit_keeping_size_and_time = "echo new > edited; touch -r same edited"
    host.sh("past", f"cd /workspace; rm -r gone; {edit_keeping_size_and_time}; chmod +x chmodded; cat same")
    host.sh("past", r"cd /workspace; touch $'odd\n\e[2J\xff name' a.b; mkdir a; touch a/b")
    host.api.checkpoint("past")
    host.api.sleep("past")
    yield "past"
    host.api.delete("past")


def assert_left_nothing(host):
    until(lambda: not [*host.home.glob("*/scratch*")], "the throwaway VM's files have gone")
    assert not any("scratch" in " ".join(vm.info["cmdline"]) for vm in host.vms())


@pytest.mark.heavy(seconds=40)
def test_diff_lists_what_was_added_changed_and_removed_without_waking_the_box(host, past):
    changes = {each["path"]: each["change"] for each in host.json("diff", past, "v1", "v2")["changes"]}
    assert changes == {
        **dict.fromkeys(("/workspace/gone", "/workspace/gone/deep", "/workspace/gone/deep/file"), "removed"),
        **dict.fromkeys(("/workspace/edited", "/workspace/chmodded"), "changed"),
        **dict.fromkeys(("/workspace/a", "/workspace/a/b", "/workspace/a.b"), "added"),
        "/workspace/odd\n\x1b[2J\\xff name": "added",
    }
    backwards = host.cli("diff", past, "v2", "v1", "--path", "/workspace/gone/").stdout
    assert backwards.split() == [
        "added",
        "/workspace/gone/",
        "added",
        "/workspace/gone/deep/",
        "added",
        "/workspace/gone/deep/file",
    ]
    assert host.state(past) == "asleep"
    assert_left_nothing(host)


@pytest.mark.heavy(seconds=30)
def test_cp_gets_files_back_from_a_checkpoint(host, past, tmp_path):
    host.cli("cp", f"{past}@v1:/workspace/edited", ".", cwd=tmp_path)
    host.cli("cp", f"{past}@v1:/workspace/gone", tmp_path)
    assert [(tmp_path / name).read_text() for name in ("edited", "gone/deep/file")] == ["old\n"] * 2
    assert "No such file" in host.cli("cp", f"{past}@v2:/workspace/gone", tmp_path, status=1).stderr
    assert "no checkpoint 'v9'" in host.cli("cp", f"{past}@v9:/etc/hosts", tmp_path, status=1).stderr
    assert "cannot be changed" in host.cli("cp", tmp_path, f"{past}@v1:", status=2).stderr
    assert host.state(past) == "asleep"
    assert_left_nothing(host)


@pytest.mark.heavy(seconds=30)
def test_diff_since_a_checkpoint_sees_unflushed_writes(host, past):
    host.cli("cp", f"{past}@v1:/workspace/gone/deep/file", f"{past}:/workspace/a/rescued")
    host.sh(past, "echo more >> /workspace/a/b")
    listing = host.cli("diff", past, "v2", "--path", "/workspace").stdout
    assert listing.split() == ["changed", "/workspace/a/b", "added", "/workspace/a/rescued"]
    assert host.sh(past, NEXT_COUNT) == "1"


@pytest.mark.heavy(seconds=40)
def test_one_box_s_readers_take_turns_and_hold_up_no_other_box(host, past, box):
    def read(name, path):
        return b"".join(host.api.read_file(name, path, checkpoint="v1"))

    host.sh(box, "truncate -s 1G sparse; echo small > file")
    host.api.checkpoint(box)
    unfinished = host.api.read_file(box, "sparse", checkpoint="v1")
    with ThreadPoolExecutor() as threads, contextlib.closing(unfinished):
        next(unfinished)
        queued = [threads.submit(read, box, "file") for _ in range(MAX_LOOKS_AT_ONCE)]
        assert read(past, "/workspace/edited") == b"old\n"
        assert not any(each.done() for each in queued)
    assert {each.result() for each in queued} == {b"small\n"}
    assert_left_nothing(host)


def test_forgetting_frees_room_keeps_the_ancestry_and_harms_nothing_else(host, box):
    for command in (
        "echo one > file",
        "head -c 60M /dev/urandom > big",
        "rm big; sync; sudo fstrim /; echo three > file",
    ):
        host.sh(box, command)
        host.api.checkpoint(box)
    assert 60 << 20 < host.json("history", box)[1]["size"] < 70 << 20
    before = host.api.info(box).size_on_host
    host.cli("forget", f"{box}@v2")
    assert host.api.info(box).size_on_host < before - (50 << 20)
    assert not [
        file
        for file in os.scandir(f"/proc/{host.vm_of(box).pid}/fd")
        if "qcow2 (deleted)" in os.readlink(file)
    ]
    assert [(each.id, each.parent) for each in host.api.history(box)] == [("v1", None), ("v3", "v1")]
    host.cli("forget", f"{box}@v3")
    assert host.sh(box, "echo 3 | sudo tee /proc/sys/vm/drop_caches >/dev/null; cat file") == "three"
    assert host.api.checkpoint(box, wait=True).id == "v4"
    host.api.restore(box, "v1")
    assert host.sh(box, "cat file") == "one"
