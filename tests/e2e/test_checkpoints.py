import subprocess

import pytest

from box_storage.volumes import layers
from box_storage.volumes.qcow2_merging import MAX_DEPTH
from tests.support.host import COUNTER, NEXT_COUNT
from tests.support.waiting import throughout, until


def test_a_checkpoint_holds_unflushed_writes_and_costs_no_processes(host, box):
    host.sh(box, f"echo unflushed > file; {COUNTER}")
    made = host.json("checkpoint", box, "-m", "first")
    assert (made["id"], made["comment"], made["automatic"], made["memory"]) == ("v1", "first", False, False)
    assert host.sh(box, f"echo later > file; {NEXT_COUNT}") == "1"
    host.cli("restore", f"{box}@v1")
    assert host.sh(box, "cat file") == "unflushed"


def test_the_command_that_restore_prints_undoes_it(host, box):
    host.api.checkpoint(box)
    host.sh(box, "echo unflushed > file")
    undo = host.cli("restore", box, "--checkpoint", "v1").stdout.partition("To undo: box ")[2]
    host.sh(box, "test ! -e file")
    host.cli(*undo.split())
    assert host.sh(box, "cat file") == "unflushed"


def test_restore_without_a_good_choice_changes_nothing(host, box):
    host.api.checkpoint(box, "the one")
    host.sh(box, COUNTER)
    assert "the one" in host.cli("restore", box, status=2).stdout
    assert f"box history {box}" in host.cli("restore", f"{box}@v9", status=1).stderr
    assert (host.sh(box, NEXT_COUNT), len(host.api.history(box))) == ("1", 1)


def test_an_old_restore_loses_no_later_checkpoint_or_copy(host, box, new_box):
    for letter in "ABC":
        host.sh(box, f"echo {letter} > file")
        host.api.checkpoint(box, letter)
    copy = new_box(source=f"{box}@v3")
    for checkpoint, letter in (("v1", "A"), ("v3", "C"), ("v2", "B")):
        host.api.restore(box, checkpoint)
        assert host.sh(box, "cat file") == letter
    assert host.api.checkpoint(box).id == "v4"
    manual = [(each.id, each.parent) for each in host.api.history(box) if not each.automatic]
    assert manual == [("v1", None), ("v2", "v1"), ("v3", "v2"), ("v4", "v2")]
    assert host.sh(copy, "cat file") == "C"


def test_copies_see_only_their_own_writes_and_outlive_their_source(host, box, new_box):
    host.sh(box, "echo source > marks")
    copies = [new_box(source=box) for _ in range(2)]
    for copy in copies:
        host.sh(copy, "hostname >> marks")
    host.api.delete(box)
    for copy in copies:
        host.api.restart(copy)
        assert host.sh(copy, "cat marks").split() == ["source", copy]


def test_saved_memory_is_never_resumed_on_another_disk(host, box):
    host.sh(box, "echo old > file")
    host.api.checkpoint(box)
    host.sh(box, f"echo new > file; mkdir -p many/{{1..200}}; {COUNTER}")
    host.api.sleep(box)
    host.api.restore(box, "v1")
    assert host.sh(box, "cat file; test ! -e many -a ! -e /dev/shm/ask") == "old"

    host.sh(box, COUNTER)
    host.api.sleep(box)
    host.sh(box, "echo flushed > file; mkdir -p many/{1..200}; sync; mkdir -p more/{1..200}")
    host.vm_of(box).kill()
    host.wait_for_state(box, "stopped")
    assert host.sh(box, "cat file; test ! -e /dev/shm/ask") == "flushed"
    host.api.stop(box)
    host.check_file_system(box)


def test_a_sleeping_box_is_checkpointed_whole_and_keeps_its_processes(host, box):
    host.sh(box, f"echo unflushed > file; {COUNTER}")
    host.api.sleep(box)
    host.api.checkpoint(box)
    assert host.sh(box, f"rm file; {NEXT_COUNT}") == "1"
    host.api.restore(box, "v1")
    assert host.sh(box, "cat file") == "unflushed"


def test_a_sleep_makes_a_checkpoint_only_if_the_disk_changed(host, box):
    for command, count in (("touch one", 1), ("cat one", 1), ("touch two", 2)):
        host.sh(box, command)
        host.api.sleep(box)
        assert [each.automatic for each in host.api.history(box)] == [True] * count


def test_a_disk_that_changes_is_checkpointed_on_the_timer(new_host):
    host = new_host(BOX_CHECKPOINT_INTERVAL="2s").start()
    host.create("busy", idle="never")
    until(lambda: host.api.info("busy").checkpoint == "auto-1", "the first is taken")
    throughout(5, lambda: host.api.info("busy").checkpoint == "auto-1", "nothing changes")
    host.sh("busy", "echo unflushed > file")
    until(lambda: host.api.info("busy").checkpoint == "auto-2", "the next is taken")
    host.api.restore("busy", "auto-2")
    assert host.sh("busy", "cat file") == "unflushed"


@pytest.mark.heavy(seconds=70)
def test_the_layer_chain_stays_short_under_a_writer_and_every_checkpoint_stays_whole(host, box):
    host.sh(box, "(while :; do date >> log; sync log; sleep 0.1; done) >/dev/null 2>&1 &")
    for number in range(1, 41):
        host.sh(box, f"echo {number} >> numbers")
        host.api.checkpoint(box)
    head, vm = host.disk_of(box), host.vm_of(box)
    until(lambda: len(layers.chain(head.parent, head.name)) <= MAX_DEPTH + 2, "the chain is short")
    until(
        lambda: sum(".qcow2" in file.path for file in vm.open_files()) <= MAX_DEPTH + 2, "the VM has let go"
    )
    assert host.sh(box, "echo 3 | sudo tee /proc/sys/vm/drop_caches >/dev/null; wc -l < numbers") == "40"
    for number in (9, 10, 23, 40):
        host.api.restore(box, f"v{number}")
        assert host.sh(box, "cat numbers").split() == [str(n) for n in range(1, number + 1)]
    host.api.stop(box)
    subprocess.run(["qemu-img", "check", "-q", "-f", "qcow2", host.disk_of(box)], check=True)
    host.check_file_system(box)


def test_a_comment_stays_text(host, box):
    comment = "\x1b[2J'; drop table boxes; --\nné 😀"
    host.cli("checkpoint", box, "-m", comment)
    assert host.json("history", box)[0]["comment"] == comment
    listing = host.cli("history", box).stdout
    assert ("\x1b" in listing, len(listing.splitlines())) == (False, 2)
    assert "1000" in host.cli("checkpoint", box, "-m", "x" * 1001, status=2).stderr
