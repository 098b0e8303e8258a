import contextlib
import subprocess
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from tests.support.host import COUNTER, NEXT_COUNT
from tests.support.waiting import until


def test_looking_at_a_sleeping_box_does_not_wake_it(host, box):
    host.api.sleep(box)
    for command in (
        ["info", box],
        ["list"],
        ["history", box],
        ["status"],
        ["checkpoint", box],
        ["ssh-config"],
    ):
        host.cli(*command)
    host.cli("set", box, "--idle", "5m")
    assert host.state(box) == "asleep"


@pytest.mark.parametrize("harm", ["lost", "replaced by an earlier one"])
def test_only_the_memory_that_the_last_sleep_saved_is_resumed(host, box, tmp_path, harm):
    host.sh(box, f"echo old > file; {COUNTER}")
    folder = host.home / "machines" / host.api.sleep(box).id
    subprocess.run(["cp", folder / "ram", folder / "devices", tmp_path], check=True)
    host.sh(box, "echo unflushed > file")
    host.api.sleep(box)
    if harm == "lost":
        (folder / "ram").unlink()
    else:
        subprocess.run(["cp", tmp_path / "ram", tmp_path / "devices", folder], check=True)
    assert host.sh(box, "cat file; test ! -e /dev/shm/ask") == "unflushed"
    assert "saved memory was missing or had been replaced" in (host.api.info(box).notice or "")


def test_commands_that_arrive_during_a_sleep_all_run_on_one_vm(host, box):
    host.sh(box, COUNTER)
    with ThreadPoolExecutor(21) as pool:
        with host.holding("save") as reached:
            sleeping = pool.submit(host.api.sleep, box)
            reached()
            counts = [pool.submit(host.sh, box, f"flock /dev/shm sh -c '{NEXT_COUNT}'") for _ in range(20)]
            assert not wait(counts, timeout=0.2).done
        assert sorted(int(each.result()) for each in counts) == list(range(1, 21))
        sleeping.result()


def test_the_least_recently_used_idle_box_makes_room_or_the_start_is_refused(new_host):
    host = new_host(BOX_MEMORY_LIMIT="700M").start()
    for name in ("old", "recent"):
        host.create(name)
    host.sh("old", COUNTER)
    until(lambda: not host.api.info("old").awake_because, "it is idle")
    host.sh("recent", "true")
    until(lambda: not host.api.info("recent").awake_because, "it is idle")
    host.create("new", idle="never")
    assert [host.state(name) for name in ("old", "recent", "new")] == ["asleep", "running", "running"]

    host.cli("hold", "recent", "1h")
    refusal = host.cli("exec", "old", "--", "true", status=255).stderr
    assert "more memory to run old" in refusal
    host.cli("hold", "recent", "0")
    assert host.sh("old", NEXT_COUNT) == "1"
    assert host.state("recent") == "asleep"

    host.sh("new", "truncate -s 1G sparse")
    host.api.checkpoint("new")
    with contextlib.closing(host.api.read_file("new", "sparse", checkpoint="v1")) as unfinished:
        next(unfinished)  # The VM that reads it needs room too.
        host.wait_for_state("old", "asleep")


def test_a_long_sleep_gives_way_to_a_caller_and_the_hook_hears_of_it(host, new_box):
    box = new_box(before_sleep="touch /dev/shm/ready", after_wake="touch /dev/shm/woke")
    vm = host.vm_of(box)
    with ThreadPoolExecutor() as pool, host.failing("long_save") as copying:
        sleeping = pool.submit(host.api.sleep, box)
        copying()
        host.sh(box, "test -e /dev/shm/ready && touch thawed && sync")
        assert sleeping.result().state == "running"
    assert host.vm_of(box) == vm
    until(lambda: host.run(box, "test -e /dev/shm/woke").exit_code == 0, "the hook has run")
