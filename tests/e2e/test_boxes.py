import importlib.util
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from box_client import errors
from tests.support.host import COUNTER, NEXT_COUNT, copy_of_cache
from tests.support.marks import heavy
from tests.support.waiting import until


def test_a_new_box_has_its_user_and_tools(host, shared):
    assert host.sh(shared, "id -un; pwd; hostname; sudo id -u; stat -c %U /workspace").split() == [
        *("agent", "/home/agent", shared, "0", "agent")
    ]
    host.sh(
        shared, "for tool in python pip node npm git curl rsync nano; do command -v $tool || exit 1; done"
    )
    assert host.sh(shared, "cut -d. -f1 /etc/debian_version") == "13"


def test_delete_asks_first_leaves_nothing_and_can_be_undone_to_the_last_write(host, box):
    box_id = host.api.info(box).id
    host.sh(box, "touch file")
    assert "--yes" in host.cli("delete", box, status=2).stderr
    vm = host.vm_of(box)
    with ThreadPoolExecutor() as pool:
        command = pool.submit(host.run, box, "touch begun; sleep 600")
        until(lambda: host.run(box, "test -e begun").exit_code == 0, "the command runs")
        host.cli("delete", box, "--yes")
        with pytest.raises(errors.VmFailed, match="stopped"):
            command.result()
    assert not vm.is_running()
    host.create(box)
    assert host.run(box, "test -e file").exit_code == 1
    until(
        lambda: all("events" in path.parts for path in host.home.rglob(f"{box_id}*")),
        "its files have gone, but for its trail",
    )
    host.api.delete(box, purge=True)
    host.cli("recover", box_id)
    host.sh(box, "test -e file")


@pytest.mark.parametrize("command", [*heavy(["restart"], seconds=35), ["delete", "--yes"]])
def test_a_hung_box_can_be_restarted_or_deleted(host, box, command):
    vm = host.vm_of(box)
    vm.suspend()
    assert ("may be lost" in host.cli(*command, box, timeout=300).stdout) == (command == ["restart"])
    assert not vm.is_running()


@pytest.mark.heavy(seconds=10)
def test_a_kernel_panic_is_reported_and_costs_no_flushed_write(host, box):
    host.sh(box, "echo kept > file; sync; (sleep 1; echo c | sudo tee /proc/sysrq-trigger) >/dev/null 2>&1 &")
    host.wait_for_state(box, "stopped")
    assert "without warning" in host.cli("info", box).stdout
    assert "Kernel panic" in host.log.read_text()
    host.cli("restart", box)
    assert host.sh(box, "cat file") == "kept"
    assert host.api.info(box).notice is None


@pytest.mark.heavy(seconds=40)
def test_a_kernel_that_patches_itself_while_another_cpu_runs_it_survives(host, new_box):
    box = new_box(cpus=2)
    switch = "/proc/sys/kernel/sched_schedstats"
    patching = f"for _ in $(seq 400); do echo 1 > {switch}; echo 0 > {switch}; done"
    assert host.sh(box, f"while /bin/true; do :; done & {patching}; kill $!; nproc", user="root") == "2"


@pytest.mark.heavy(seconds=15)
def test_a_vm_that_ends_as_it_starts_gives_its_last_words(host, box):
    before = host.api.checkpoint(box).id
    host.api.write_file(box, "/systemd", b"#!/bin/sh\necho c > /proc/sysrq-trigger\n", 0o755, "root")
    host.sh(box, "sudo ln -s /systemd /sbin/init")
    assert "Kernel panic" in host.cli("restart", box, status=1).stderr
    host.api.restore(box, before)
    assert host.sh(box, "hostname") == box


@pytest.mark.heavy(seconds=15)
def test_a_disk_grows_while_running_asleep_or_stopped_and_never_shrinks(host, box):
    def gibibytes():
        return round(int(host.sh(box, "df --output=size -k / | tail -1")) / 2**20)

    host.sh(box, COUNTER)
    host.cli("set", box, "--disk", "3 gb")
    assert gibibytes() == 3
    host.api.sleep(box)
    host.cli("set", box, "--disk", "4GiB")
    assert (gibibytes(), host.sh(box, NEXT_COUNT)) == (4, "1")
    host.api.stop(box)
    host.cli("set", box, "--disk", "5G")
    assert gibibytes() == 5
    assert "cannot shrink" in host.cli("set", box, "--disk", "4G", "--idle", "1m", status=2).stderr
    assert host.api.info(box).idle_seconds == 3600
    host.api.stop(box)
    host.check_file_system(box)


@pytest.mark.heavy(seconds=35)
def test_memory_and_cpus_change_at_the_next_start_and_cost_no_processes_before(host, box):
    host.sh(box, COUNTER)
    assert f"box restart {box}" in host.cli("set", box, "--memory", "768M", "--cpus", "2").stdout
    host.api.sleep(box)
    assert host.sh(box, f"nproc; {NEXT_COUNT}").split() == ["1", "1"]
    assert not host.json("restart", box)["restart_needed"]
    cpus, kibibytes = host.sh(box, "nproc; awk '/MemTotal/ {print $2}' /proc/meminfo").split()
    assert (cpus, 600 < int(kibibytes) / 1024 < 768) == ("2", True)


@pytest.mark.heavy(seconds=15)
def test_reboot_and_poweroff_do_what_they_say(host, box):
    host.sh(box, f"echo one > file; {COUNTER}")
    host.sh(box, "sudo reboot")
    assert host.sh(box, "cat file; test ! -e /dev/shm/ask") == "one"
    host.sh(box, "echo two > file; sudo poweroff")
    host.wait_for_state(box, "stopped")
    assert host.vm_of(box) is None
    assert host.sh(box, "cat file") == "two"


@pytest.mark.heavy(seconds=45)
def test_wiping_the_disk_locks_nobody_out(host, box):
    host.run(box, "sudo rm -rf --no-preserve-root / 2>/dev/null")
    assert host.sh(box, "test ! -e /usr/bin && echo still here") == "still here"
    host.api.restart(box)
    assert host.ssh(box, "echo and here").stdout == "and here\n"


@pytest.mark.heavy(seconds=15)
def test_a_broken_init_locks_nobody_out(host, box):
    host.sh(box, "sudo ln -s /bin/false /sbin/init")
    host.api.restart(box)
    until(lambda: "/sbin/init failed" in (host.api.info(box).notice or ""), "it has started without it")
    assert host.sh(box, "echo inside") == "inside"


@pytest.mark.heavy(seconds=10)
def test_losing_the_saved_memory_costs_the_processes_and_no_files(host, box):
    host.sh(box, f"echo unflushed > file; {COUNTER}")
    host.api.sleep(box)
    (host.home / "machines" / host.api.info(box).id / "ram").unlink()
    assert host.sh(box, "cat file; test ! -e /dev/shm/ask") == "unflushed"
    assert "saved memory was missing" in host.api.info(box).notice


@pytest.mark.heavy(seconds=90)
def test_an_upgrade_strands_no_sleeping_box(new_host, tmp_path, shared):
    cache = copy_of_cache(tmp_path / "cache")
    host = new_host(BOX_CACHE=cache).start()
    host.create("old")
    tools = host.home / "machines" / host.api.info("old").id / "tools"
    old_tools = tools.stat().st_ino
    host.sh("old", f"echo kept > file; {COUNTER}")
    host.api.sleep("old")
    host.stop()

    shutil.rmtree(cache)
    copy_of_cache(cache, "tools-*")  # Only Debian's packages, which an upgrade of Box does not change.
    agent = shutil.copytree(
        Path(importlib.util.find_spec("box_guest").origin).parent, tmp_path / "new/box_guest"
    )
    (agent / "newer.py").write_text("")
    host.env["PYTHONPATH"] = str(agent.parent)
    host.start()
    host.create("new", source="old")
    assert host.sh("old", NEXT_COUNT) == "1"
    assert tools.stat().st_ino == old_tools

    host.sh("old", "echo unflushed >> file")
    host.api.sleep("old")
    host.stop()
    host.catalog("update boxes set machine = json_set(machine, '$.fingerprint', 'other') where name = 'old'")
    host.start()
    assert "started from its disk" in host.cli("wake", "old").stdout
    assert host.sh("old", "cat file; test ! -e /dev/shm/ask").split() == ["kept", "unflushed"]
    assert tools.stat().st_ino != old_tools


@pytest.mark.heavy(seconds=60)
def test_a_disk_grows_to_the_largest_size_in_one_step(host, box):
    host.cli("set", box, "--disk", "4T")
    assert round(int(host.sh(box, "df --output=size -k / | tail -1")) / 2**30) == 4
    host.api.stop(box)
    host.check_file_system(box)
