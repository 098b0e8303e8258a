import subprocess

import pytest

from box_storage.volumes import layers
from box_storage.volumes.qcow2_merging import MAX_DEPTH
from tests.support.host import COUNTER, NEXT_COUNT
from tests.support.waiting import until


@pytest.mark.heavy(seconds=10)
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


@pytest.mark.heavy(seconds=10)
def test_a_sleeping_box_is_checkpointed_whole_and_keeps_its_processes(host, box):
    host.sh(box, f"echo unflushed > file; {COUNTER}")
    host.api.sleep(box)
    host.api.checkpoint(box)
    assert host.sh(box, f"rm file; {NEXT_COUNT}") == "1"
    host.api.restore(box, "v1")
    assert host.sh(box, "cat file") == "unflushed"


@pytest.mark.heavy(seconds=10)
def test_a_sleep_makes_a_checkpoint_only_if_the_disk_changed(host, box):
    for command, count in (("touch one", 1), ("cat one", 1), ("touch two", 2)):
        host.sh(box, command)
        host.api.sleep(box)
        assert [each.automatic for each in host.api.history(box)] == [True] * count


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


@pytest.mark.heavy(seconds=12)
def test_the_journal_adds_little_to_a_busy_databases_checkpoint(new_host):
    """SQLite's own files take 24 MiB of new blocks, and over 64 MiB pass through the journal."""
    host = new_host(BOX_SYNC_INTERVAL="never").start()  # Each recovery point would count the journal again.
    box = host.create("busy").name
    commits = """if True:
        import sqlite3
        database = sqlite3.connect("database", isolation_level=None)
        database.execute("create table entries (id integer primary key)")
        for _ in range(2000):
            database.execute("insert into entries default values")
    """
    host.api.checkpoint(box)
    host.sh(box, ["python3", "-c", commits], timeout=300)
    assert 0 < host.api.checkpoint(box).size < 60 << 20
