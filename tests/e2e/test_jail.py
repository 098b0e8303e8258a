"""What QEMU can reach, as the host's /proc shows it; and boxes that use up all they have."""

import os
import subprocess
from pathlib import Path

import pytest

from box_hypervisor.console import MAX_LOG
from tests.support.host import COUNTER, NEXT_COUNT
from tests.support.waiting import until

TASKS = "/sys/fs/cgroup/commands/pids"


@pytest.fixture(scope="module")
def unruly(host):
    yield host.create("unruly").name
    host.api.delete("unruly", purge=True)


def everything_answers(host, unruly, shared):
    assert host.sh(unruly, ["echo", "here"]) == "here"
    assert host.sh(shared, "echo there") == "there"
    assert host.api.checkpoint(unruly).id == host.api.history(unruly)[-1].id


def assert_jailed(host, name):
    sealed = host.disk_of(name, host.api.checkpoint(name).id)
    process = Path(f"/proc/{host.vm_of(name).pid}")
    lines = (line.partition(":") for line in (process / "status").read_text().splitlines())
    status = {name: value.split() for name, _, value in lines}
    assert {int(status[f"Cap{kind}"][0], 16) for kind in ("Inh", "Prm", "Eff", "Bnd", "Amb")} == {0}
    assert (status["NoNewPrivs"], status["Seccomp"], status["NSpid"][-1]) == (["1"], ["2"], "1")
    for kind in ("mnt", "pid", "net", "ipc", "uts"):
        assert (process / "ns" / kind).readlink() != Path("/proc/self/ns", kind).readlink()

    root, box_id = process / "root", host.api.info(name).id
    assert not any((root / path).exists() for path in ("proc", "sys", "run", "etc/passwd"))
    home = root / host.home.relative_to("/")
    assert {str(path.relative_to(home)) for path in home.glob("*/*")} == {
        f"machines/{box_id}",
        f"volumes/{box_id}",
    }
    assert sorted(os.listdir(home)) == ["machines", "volumes"]
    assert sorted(os.listdir(home / "machines" / box_id)) == ["initramfs", "kernel", "ram.blank", "tools"]
    assert (root / sealed.relative_to("/")).exists()
    # The template that it shares with other boxes is mapped privately, and is otherwise out of its reach.
    assert {each.perms for each in host.vm_of(name).memory_maps(False) if "/ram." in each.path} == {"rw-p"}
    assert not [fd for fd in (process / "fd").iterdir() if fd.readlink().name == "ram.mapped"]
    mounts = [line.split() for line in (process / "mountinfo").read_text().splitlines()]
    writable = {Path(fields[4]).name for fields in mounts if "rw" in fields[5].split(",")}
    assert writable == {"ram.blank", host.disk_of(name).name}


def test_qemu_has_no_privileges_and_can_write_only_its_ram_and_its_newest_layer(host, unruly, shared):
    assert host.disk_of(shared).exists()  # Another box's, which must be out of its sight.
    assert_jailed(host, unruly)
    vm = host.vm_of(unruly)
    assert 0 not in (*vm.uids(), *vm.gids())


@pytest.mark.heavy(seconds=25)
def test_an_ordinary_users_service_jails_adopts_and_saves_its_vms(new_host, shared):
    # An ordinary user who owns this one's files, and so can use the cache.
    argv = ["unshare", "--user", "--map-user=1000", "--map-group=1000", "sh", "-c", "echo; read _"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as user:
        assert user.stdout.readline()
        host = new_host()
        host.prefix = ["nsenter", "--user", "--preserve-credentials", f"--target={user.pid}"]
        host.start().create("plain")
        vm = host.vm_of("plain")
        assert Path(f"/proc/{vm.pid}/ns/user").readlink() != Path(f"/proc/{user.pid}/ns/user").readlink()
        host.kill()
        host.env["BOX_SPARES"] = "1"
        host.start().sh("plain", "touch file")
        assert_jailed(host, "plain")
        assert host.vm_of("plain") == vm

        host.api.restart("plain")
        host.wait_for_spares(1)
        host.api.restart("plain")
        host.sh("plain", f"test -e file || exit; {COUNTER}")
        host.api.checkpoint("plain", memory=True)
        assert (host.sh("plain", NEXT_COUNT), host.metric("box_spares_used_total")) == ("1", 1)


def test_a_layer_that_is_still_open_for_writing_in_the_jail_does_not_become_a_checkpoint(host, unruly):
    host.sh(unruly, "touch file")
    head = Path(f"/proc/{host.vm_of(unruly).pid}/root") / host.disk_of(unruly).relative_to("/")
    before = [each.id for each in host.api.history(unruly)]
    with head.open("r+b"):
        assert "read-only" in host.cli("checkpoint", unruly, status=1).stderr
    made = host.api.checkpoint(unruly).id
    assert [each.id for each in host.api.history(unruly)] == [*before, made]


@pytest.mark.heavy(seconds=20)
def test_endless_writers_hold_up_nothing_and_the_console_log_keeps_only_its_end(host, unruly, shared):
    log = host.home / "machines" / host.api.info(unruly).id / "vm.log"
    host.run(unruly, "yes", detach=True)
    host.sh(unruly, f"(yes | head -c {MAX_LOG}; echo last words) > /dev/console", user="root")
    until(lambda: b"last words" in log.read_bytes(), "the log has caught up")
    host.sh(unruly, "yes > /dev/console 2>&1 &", user="root")
    everything_answers(host, unruly, shared)
    assert log.stat().st_size == MAX_LOG
    host.sh(unruly, "pkill -x yes", user="root")


@pytest.mark.heavy(seconds=15)
def test_a_full_disk_and_full_memory_leave_everything_answering(host, unruly, shared):
    fill = "for size in 1G 256M 16M 1M 4K; do while fallocate -l $size /fill$((n += 1)); do :; done; done"
    assert "No space left" in host.run(unruly, fill, user="root").stderr
    assert host.run(unruly, "tail /dev/zero").exit_code == 137
    everything_answers(host, unruly, shared)
    host.sh(unruly, "rm /fill*", user="root")


def test_commands_inherit_none_of_the_agents_favour(host, unruly):
    niceness, ours, inits = host.sh(
        unruly, "nice; cat /proc/self/oom_score_adj /proc/1/oom_score_adj"
    ).split()
    assert niceness == "0"
    assert int(ours) > int(inits)


@pytest.mark.heavy(seconds=90)
def test_a_fork_bomb_run_by_root_meets_a_limit_and_the_box_can_be_stopped(host, unruly, shared):
    bomb = "perl -e 'while (1) { defined fork or sleep 5 }' >/dev/null 2>&1 &"
    host.sh(unruly, f"echo kept > /file; {bomb}", user="root")
    until(lambda: host.sh(unruly, ["cat", f"{TASKS}.events"]) != "max 0", "forks are refused", 300)
    everything_answers(host, unruly, shared)
    assert host.api.stop(unruly).notice is None
    assert host.sh(unruly, "cat /file") == "kept"
