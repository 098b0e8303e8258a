import os
import shutil
import signal

import pytest

from box_client import errors
from box_client.types import ExecStart
from tests.support.host import COUNTER, NEXT_COUNT
from tests.support.small_disk import fill, shrunk, small_disk
from tests.support.waiting import until

pytestmark = [
    pytest.mark.heavy(seconds=190),
    pytest.mark.skipif(os.geteuid() != 0, reason="mounting a small file system needs root"),
]


@pytest.fixture
def host(new_host):
    host = new_host()
    with small_disk(host, "2700M"):
        yield host.start()


def test_a_guest_that_fills_the_hosts_disk_is_put_to_sleep_and_carries_on_once_there_is_room(host):
    host.create("writer")
    host.sh("writer", COUNTER)
    fill(host, leaving=720 << 20)
    writing = host.api.start(
        "writer", ExecStart(command="dd if=/dev/zero of=big bs=1M count=400 oflag=direct")
    )
    host.wait_for_state("writer", "asleep")
    assert "disk is too full" in host.cli("exec", "writer", "--", "true", status=255).stderr
    (host.home / "filler").unlink()
    list(writing.output())
    assert writing.exit_code == 0
    assert host.sh("writer", f"test $(stat -c %s big) = {400 << 20} && {NEXT_COUNT}") == "1"
    host.api.stop("writer")
    host.check_file_system("writer")


def test_when_the_disk_runs_low_a_sleeping_box_is_archived(host):
    host.create("resting")
    host.sh("resting", COUNTER)
    host.api.sleep("resting")
    fill(host, leaving=235 << 20)
    host.wait_for_state("resting", "archived")
    (host.home / "filler").unlink()
    assert host.sh("resting", NEXT_COUNT) == "1"


def test_a_box_whose_memory_does_not_fit_runs_on_and_a_memory_checkpoint_takes_no_room(host):
    host.create("large")
    host.sh("large", f"head -c 200M /dev/zero > /dev/shm/ballast; {COUNTER}")
    host.api.checkpoint("large", wait=True)
    with shrunk(host, leaving=150 << 20):
        with pytest.raises(errors.DiskFull):
            host.api.sleep("large")
        assert shutil.disk_usage(host.home).free > 100 << 20
        assert host.sh("large", NEXT_COUNT) == "1"
    host.api.sleep("large")
    host.api.wake("large")
    with shrunk(host, leaving=500 << 20):  # Enough to run in, but not for a second copy.
        with pytest.raises(errors.DiskFull, match="a copy of large's memory"):
            host.api.checkpoint("large", memory=True)
        assert host.api.sleep("large").state == "asleep"
    with shrunk(host, leaving=150 << 20):
        saved = host.api.checkpoint("large", memory=True).id
    host.api.restore("large", saved)
    assert host.sh("large", NEXT_COUNT) == "2"


def test_on_a_disk_with_no_room_at_all_errors_are_clear_delete_works_and_nothing_is_corrupted(host):
    for name in ("asleep", "doomed", "awake"):
        host.create(name)
        host.sh(name, f"echo flushed > file; sync; {COUNTER}")
        if name != "awake":
            host.api.sleep(name)
    host.wait_for_uploads()
    until((host.home / "ballast").exists, "the ballast is laid")
    fill(host)
    until(lambda: not (host.home / "ballast").exists(), "the ballast is given up")
    until(lambda: host.state("awake") != "running", "the running box has been dealt with")
    # The filler may have taken the ballast's room too, and the catalog needs a little to record an upload.
    os.truncate(host.home / "filler", (host.home / "filler").stat().st_size - (16 << 20))
    host.api.sleep("awake")
    host.wait_for_uploads()
    fill(host)
    for attempt in (
        lambda: host.api.checkpoint("asleep"),
        lambda: host.api.wake("asleep"),
        lambda: host.create("new"),
    ):
        with pytest.raises(errors.DiskFull, match="host's disk"):
            attempt()
    host.api.delete("doomed")

    (host.home / "filler").unlink()
    assert [box.name for box in host.api.boxes()] == ["asleep", "awake"]
    assert host.sh("asleep", NEXT_COUNT) == "1"
    for name in ("asleep", "awake"):
        assert host.sh(name, "cat file") == "flushed"
        host.api.checkpoint(name, wait=True)
        host.api.stop(name)
        host.check_file_system(name)


@pytest.mark.parametrize("room", ["comes back with its RAM", "stays taken"])
def test_a_vm_that_dies_on_a_full_disk_is_not_said_to_be_running(host, room):
    host.create("victim")
    host.sh("victim", "echo flushed > file; sync")
    host.wait_for_uploads()
    until((host.home / "ballast").exists, "the ballast is laid")
    (ram,) = host.home.glob("machines/*/ram")
    if room == "stays taken":
        os.link(ram, host.home / "taken")
    host.process.send_signal(signal.SIGSTOP)
    (host.home / "ballast").unlink()
    for vm in host.vms():
        vm.kill()
    until(lambda: not host.vms(), "the VM has ended")
    with shrunk(host, leaving=0):
        host.process.send_signal(signal.SIGCONT)
        host.wait_for_state("victim", "stopped")
        if room == "comes back with its RAM":
            until(lambda: host.catalog("select state from boxes") == [("stopped",)], "it is recorded")
    assert host.sh("victim", "cat file") == "flushed"
    assert [each.kind for each in host.api.events("victim")].count("crashed") == 1


def test_a_stop_that_a_full_disk_interrupts_is_finished_once_there_is_room(host):
    host.create_small("leaving", memory="1G")
    host.sh("leaving", "echo kept > file; sync")
    host.sh("leaving", "head -c 70M /dev/zero > unflushed")  # The stop writes this out, and is halted there.
    with shrunk(host, leaving=1 << 20), pytest.raises(errors.DiskFull):
        host.api.stop("leaving")
    assert host.sh("leaving", "cat file") == "kept"
    assert "stopped" in [each.kind for each in host.api.events("leaving")]
