import itertools
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from box_client import errors
from box_hypervisor.network.namespace import RELAY_PORT
from tests.fake.host import FakeHost
from tests.support import crashing_service
from tests.support.host import COUNTER, NEXT_COUNT
from tests.support.marks import also_on_qemu
from tests.support.orphans import left_as_zombies
from tests.support.relay import greeter_for
from tests.support.waiting import until
from tests.torture.leaks import leaks


@pytest.fixture
def no_init():
    with left_as_zombies():
        yield


@pytest.mark.parametrize("ending", ["kill", "stop"])
@also_on_qemu(seconds=25)
def test_boxes_outlive_the_service_and_the_next_one_adopts_them(new_host, ending):
    host = new_host().start()
    for name in ("awake", "asleep"):
        host.create(name)
        host.sh(name, COUNTER)
    host.api.sleep("asleep")
    vm = host.vm_of("awake")
    key = host.api.status().ssh_host_key
    with greeter_for(host, "awake") as assert_is_relayed:
        argv = host.ssh_argv("awake", "yes")
        with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as flood:
            assert flood.stdout.read(100_000) == b"y\n" * 50_000
            getattr(host, ending)()
            flood.stdout.read()
        assert vm.is_running()

        host.start()
        assert host.api.status().ssh_host_key == key
        assert host.ssh("awake", NEXT_COUNT).stdout == "1\n"
        assert [each.pid for each in host.vms()] == [vm.pid]
        assert_is_relayed()
    until(
        lambda: host.run("awake", "/.box/bin/busybox pidof yes").exit_code == 1, "the flood has been hung up"
    )
    host.api.checkpoint("awake")
    host.api.sleep("awake")
    assert [host.sh(name, NEXT_COUNT) for name in ("awake", "asleep")] == ["2", "1"]


@also_on_qemu()
def test_after_a_power_cut_flushed_writes_are_there_and_always_on_boxes_start(new_host):
    host = new_host().start()
    host.create_small("ordinary")
    host.create_small("always", idle="never")
    host.sh("ordinary", "echo flushed > file; sync file")
    host.lose()
    host.start()
    host.wait_for_state("ordinary", "stopped")
    until(lambda: host.vm_of("always"), "the always-on box runs")
    assert host.sh("ordinary", "cat file") == "flushed"


@pytest.mark.parametrize("moment", ["before", "while"])
@also_on_qemu(seconds=10)
def test_a_vm_that_ends_as_the_service_adopts_it_is_not_taken_for_a_live_one(no_init, new_host, moment):
    host = new_host().start()
    host.sh(host.create_small("box").name, "echo flushed > file; sync")
    vm = host.vm_of("box")
    host.kill()
    until(lambda: vm.ppid() == os.getpid(), "the VM is an orphan")
    if moment == "while":
        vm.suspend()
        host.start()
        sockets = Path(f"/proc/{vm.pid}/net/tcp")
        until(lambda: f":{RELAY_PORT:04X} 00000000:0000 0A" in sockets.read_text(), "the adoption has begun")
    vm.kill()
    until(lambda: vm.status() == psutil.STATUS_ZOMBIE, "the VM has ended")
    if moment == "before":
        host.start()
    assert host.sh("box", "cat file") == "flushed"
    assert "its VM ended without warning" in host.api.info("box").notice
    assert "adoption failed" not in host.log.read_text()


@also_on_qemu(seconds=15)
def test_a_shutdown_of_the_host_puts_boxes_to_sleep_and_the_busy_ones_wake_afterwards(new_host):
    host = new_host().start()
    for name, idle in (("idle", "1h"), ("always", "never")):
        host.sh(host.create_small(name, idle=idle).name, COUNTER)
    until(lambda: not host.api.info("idle").awake_because, "it is idle")
    host.process.send_signal(signal.SIGUSR1)
    assert (host.process.wait(120), host.vms()) == (0, [])
    host.start().wait_for_state("always", "running")
    assert host.state("idle") == "asleep"
    assert [host.sh(name, NEXT_COUNT) for name in ("idle", "always")] == ["1", "1"]


def test_what_a_vm_flushed_before_it_died_goes_into_the_archive(host, box):
    vm = host.vm_of(box)  # Asking later would have the service look at the box, and so learn of the write.
    host.api.checkpoint(box)
    host.sh(box, "echo flushed > file; sync")
    vm.kill()
    host.wait_for_state(box, "stopped")
    host.api.archive(box)
    assert host.sh(box, "cat file") == "flushed"


def test_losing_the_catalog_costs_no_disk(new_host):
    host = new_host().start()
    disk = host.disk_of(host.create_small("precious").name)
    host.stop()
    (host.home / "catalog.db").rename(host.folder / "catalog.db")
    assert disk.parent.name in host.cli("serve", status=1).stderr
    (host.folder / "catalog.db").replace(host.home / "catalog.db")
    assert host.start().sh("precious", "hostname") == "precious"


class Crashes:
    """Runs an operation again and again, killing the service one step later each time."""

    def __init__(self, host):
        self.host = host
        self.countdown = host.folder / "countdown"
        host.env["CRASH_AT"] = str(self.countdown)
        if not isinstance(host, FakeHost):  # A fake one's service looks for that variable by itself.
            host.command = [sys.executable, crashing_service.__file__]
        host.start()

    def arm(self, step):
        (unfinished := self.countdown.with_suffix(".new")).write_text(str(step))
        unfinished.replace(self.countdown)

    def of(self, operation, prepare):
        for step in itertools.count(1):
            prepare(step)
            self.arm(step)
            try:
                operation()
            except errors.Unreachable:
                assert self.host.process.wait(60) == -signal.SIGKILL
                self.host.start()
                yield step
                self.assert_nothing_leaks()
            else:
                self.countdown.unlink()
                assert step > 3
                return

    def check_file_system(self, name):
        self.host.api.stop(name)
        if not isinstance(self.host, FakeHost):  # A fake VM's disk has no ext4.
            self.host.check_file_system(name)

    def assert_nothing_leaks(self):
        host = self.host
        assert len(host.vms()) == sum(box.state == "running" for box in host.api.boxes())
        until(lambda: not leaks(host), "no process or file is left over", 30)


@pytest.fixture
def crashes(new_host):
    return Crashes(new_host())


@also_on_qemu(seconds=80)
def test_a_create_or_delete_that_is_cut_short_happens_wholly_or_not_at_all(crashes):
    host = crashes.host

    def delete_if_whole():
        if host.api.boxes():
            assert host.sh("box", "hostname") == "box"
            host.api.delete("box", purge=True)

    host.create_small("box")  # Builds the template, whose steps are not the subject.
    host.api.delete("box", purge=True)
    for _ in crashes.of(lambda: host.create_small("box"), prepare=lambda _: None):
        delete_if_whole()
    delete_if_whole()
    for _ in crashes.of(lambda: host.api.delete("box"), prepare=lambda _: host.create_small("box")):
        delete_if_whole()
    until(lambda: host.catalog("select id from boxes") == [], "the catalog is empty")


@pytest.mark.parametrize("operation", ["sleep", "wake", "checkpoint"])
@also_on_qemu(seconds=30)
def test_a_sleep_wake_or_checkpoint_that_is_cut_short_loses_no_file_or_process(crashes, operation):
    host = crashes.host
    host.create_small("box")
    host.sh("box", COUNTER)

    def prepare(step):
        host.sh("box", f"echo {step} > file")
        if operation == "wake":
            host.api.sleep("box")

    for step in crashes.of(lambda: getattr(host.api, operation)("box"), prepare):
        assert (
            host.sh("box", f"cat file && touch writable && sync && {NEXT_COUNT}").split() == [str(step)] * 2
        )
        host.api.checkpoint("box")
    crashes.check_file_system("box")


@pytest.mark.parametrize("operation", ["restore", "restart"])
@also_on_qemu(seconds=40)
def test_a_restart_or_restore_that_is_cut_short_loses_no_write(crashes, operation):
    host = crashes.host
    host.create_small("box")
    host.sh("box", "echo original > file")
    host.api.checkpoint("box")

    def operate():
        host.api.restart("box") if operation == "restart" else host.api.restore("box", "v1")
        host.sh("box", "true")  # Waits behind a restart's automatic checkpoint, which has steps too.

    for step in crashes.of(operate, prepare=lambda step: host.sh("box", f"echo {step} > file")):
        if operation == "restart":
            until(
                lambda: host.catalog("select state, intent from boxes") == [("running", None)],
                "it has finished",
            )
        elif host.sh("box", "cat file") == "original":
            undo = [each for each in host.api.history("box") if each.comment == "before restoring v1"][-1]
            host.api.restore("box", undo.id)
        assert host.sh("box", "cat file") == str(step)
        host.api.checkpoint("box")
    crashes.check_file_system("box")


@pytest.mark.parametrize(("operation", "state"), [("stop", "stopped"), ("restart", "running")])
def test_a_stop_or_restart_that_has_begun_is_finished_by_the_next_service(new_host, operation, state):
    host = new_host().start()
    host.sh(host.create("box").name, "echo unflushed > file")
    vm = host.vm_of("box")
    with ThreadPoolExecutor() as threads, host.holding("stop") as reached:
        call = threads.submit(getattr(host.api, operation), "box")
        reached()
        host.kill()
    assert isinstance(call.exception(), errors.Unreachable)
    host.start().api.checkpoint("box")  # Waits for its turn, behind what the service does as it starts.
    assert (host.catalog("select state, intent from boxes"), vm in host.vms()) == ([(state, None)], False)
    assert host.sh("box", "cat file") == "unflushed"


@pytest.mark.parametrize("operation", ["sleep, checkpoint and wake", "checkpoint", "restart", "restore"])
@also_on_qemu(seconds=30)
def test_a_vm_that_dies_at_any_step_is_noticed_and_its_box_starts_again(new_host, operation):
    crashes = Crashes(host := new_host(CRASH_VM=1))
    host.create_small("box")
    host.sh("box", "echo flushed > file; sync")
    host.api.checkpoint("box", memory=True)
    operate = {
        "checkpoint": lambda: host.api.checkpoint("box"),
        "sleep, checkpoint and wake": lambda: host.api.checkpoint("box", memory=True),
        "restart": lambda: host.api.restart("box"),
        "restore": lambda: host.api.restore("box", "v1"),
    }[operation]
    for step in itertools.count(1):
        crashes.arm(step)
        try:
            operate()
        except errors.VmFailed:
            pass
        except errors.Invalid as refusal:  # It died at a step of background work, before the operation began.
            assert "no processes to save" in str(refusal)
        if crashes.countdown.exists():
            break
        until(lambda: host.state("box") != "running" or host.vms(), f"the death at step {step} is noticed")
        assert host.sh("box", "cat file") == "flushed"
    assert step > 3


@also_on_qemu()
def test_a_kill_of_the_service_while_a_disk_is_frozen_leaves_the_box_writable_and_running(
    crashes,
):
    """One step of the tests above, which is quick enough for every run on a real VM."""
    host = crashes.host
    host.sh(host.create_small("box").name, f"echo unflushed > file; {COUNTER}")
    (vm,) = host.vms()
    crashes.arm(1)
    with pytest.raises(errors.Unreachable):
        host.api.checkpoint("box")
    assert host.process.wait(60) == -signal.SIGKILL

    host.start()
    written = host.sh("box", f"cat file && echo more > file && sync && {NEXT_COUNT}", timeout=120)
    assert (written.split(), host.vms(), host.api.history("box")) == (["unflushed", "1"], [vm], [])
    crashes.assert_nothing_leaks()
    crashes.check_file_system("box")
