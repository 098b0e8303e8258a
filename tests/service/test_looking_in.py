"""Watching a box's folders, listing its processes, feeding its sessions and measuring it."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from box_client import errors
from box_guest.watches import MAX_UNREAD, MAX_WATCHES
from tests.support.manual import blocks_under, run_as_reader
from tests.support.marks import also_on_qemu
from tests.support.waiting import until


@pytest.fixture
def handle(host, box):
    return host.api.box(box)


def read(handle, watch):
    return [(each.kind, each.name) for each in handle.read_watch(watch.id).changes]


@also_on_qemu(seconds=30)
def test_watches_processes_and_metrics_last_through_a_sleep(new_host, driver):
    host = new_host().start()
    handle = host.api.box(host.create("dev").name)
    watch = handle.watch("/workspace")
    session = handle.start_session(["cat"], stdin=True, env={"A": "b"})
    handle.run("touch /workspace/before")
    [*_, sample] = until(handle.metrics, "it has been measured")
    assert 0 < sample.memory_used < sample.memory_total and 0 < sample.disk_used < sample.disk_total
    if driver == "qemu":
        assert 400 << 20 < sample.memory_total <= 512 << 20 and 1800 << 20 < sample.disk_total <= 2 << 30
    handle.sleep()
    assert sample in handle.metrics() and handle.info().state == "asleep"

    handle.write("/workspace/after", "")
    assert [name for kind, name in read(handle, watch) if kind == "created"] == ["before", "after"]
    [cat] = [each for each in handle.processes() if each.session]
    assert (cat.pid, cat.user, cat.command, cat.parent) == (session.pid, "agent", ["cat"], None)
    assert (cat.session.id, cat.session.env) == (session.id, {"A": "b"}) and cat.memory > 0
    handle.send_input(session.id, "fed", close=True)
    assert handle.read_session(session.id, wait=60).output == "fed"

    handle.stop()
    assert handle.processes() == []
    with pytest.raises(errors.NotFound, match="has been stopped"):
        handle.read_watch(watch.id)
    assert handle.info().state == "stopped"


def test_processes_are_those_that_the_box_itself_sees(handle):
    parent = handle.start_session("sleep 601 & wait")
    [child] = until(
        lambda: [each for each in handle.processes() if each.command == ["sleep", "601"]], "it runs"
    )
    assert (child.parent, child.session) == (parent.pid, None)
    assert handle.run(f"cat /proc/{child.pid}/comm").stdout == "sleep\n"
    with pytest.raises(errors.Invalid, match="takes no input"):
        handle.send_input(parent.id, "unwanted")


def test_a_recursive_watch_follows_folders_as_they_come_move_and_go(handle):
    handle.run("mkdir -p top/old outside/inner")
    flat, deep = handle.watch("top"), handle.watch("~/top", recursive=True)
    assert deep.path == "/home/agent/top"
    handle.run("mkdir -p top/a/b; : > top/a/b/file")
    assert {("created", name) for name in ("a", "a/b", "a/b/file")} == set(read(handle, deep))
    assert read(handle, flat) == [("created", "a")]

    handle.run("mv top/a top/z; mv outside top/in; mv top/old gone")
    assert read(handle, deep) == [("moved", "a"), ("created", "z"), ("created", "in"), ("moved", "old")]
    handle.run("rm top/z/b/file; : > gone/unseen; : > top/in/inner/$'\\xff'")
    assert read(handle, deep) == [("removed", "z/b/file"), ("created", "in/inner/\ufffd")]
    handle.run("rm -r top")
    assert read(handle, deep)[-1] == ("removed", ".")


def test_the_manuals_example(new_host):
    (host := new_host().start()).create("dev")
    [example] = blocks_under("files", "Watching a folder", "python")
    said = run_as_reader(host, sys.executable, "-c", f"from box_client import Client\n{example}")
    assert said.startswith("created new\n")


def test_boxs_own_writes_show_as_plain_ones(handle, tmp_path):
    watch = handle.watch("/workspace")
    for _ in range(2):
        handle.write("/workspace/file", "text")
    (tmp_path / "up").mkdir()
    (tmp_path / "up/uploaded").write_text("text")
    assert read(handle, watch) == [("created", "file"), ("written", "file")]
    handle.write("/workspace/file", "again")
    assert read(handle, watch) == [("written", "file")]
    handle.upload(tmp_path / "up", "/workspace")
    assert read(handle, watch) == [("created", "uploaded"), ("written", "uploaded")]


def test_a_reader_waits_for_a_change_and_hears_of_those_that_were_dropped(handle):
    watch = handle.watch("/workspace")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(handle.read_watch, watch.id, wait=600)
        handle.run("mkdir /workspace/first")
        assert [each.name for each in waiting.result(60).changes] == ["first"]

    handle.run(f"cd /workspace; for n in $(seq {MAX_UNREAD + 1}); do : > $n; done")
    pages = [handle.read_watch(watch.id)]
    while pages[-1].more:
        pages.append(handle.read_watch(watch.id))
    assert [each.name for page in pages for each in page.changes] == [str(n + 1) for n in range(MAX_UNREAD)]
    assert [page.lost for page in pages] == [False] * (len(pages) - 1) + [True]


def test_a_watch_is_refused_with_its_cause(handle):
    for path, error in (
        ("absent", errors.NotFound),
        ("/etc/passwd", errors.Invalid),
        ("/root", errors.Forbidden),
    ):
        with pytest.raises(error, match=path):
            handle.watch(path)
    first, *_ = (handle.watch("/tmp") for _ in range(MAX_WATCHES))
    with pytest.raises(errors.Busy, match="Stop some"):
        handle.watch("/tmp")
    handle.stop_watch(first.id)
    handle.watch("/tmp")
    with pytest.raises(errors.NotFound, match="no watch"):
        handle.read_watch(first.id)
