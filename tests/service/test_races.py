"""What happens when something meets an operation halfway. The fake holds the operation at a chosen step."""

import contextlib
import sqlite3
from concurrent.futures import ThreadPoolExecutor, wait

import httpx
import pytest

from box_client import errors
from box_client.types import AddWake, BoxSettings, Fork, SetSecret
from box_hypervisor.errors import HostOverloaded
from tests.fake.host import COUNTER, NEXT_COUNT
from tests.support.waiting import until
from tests.torture.leaks import leaks

# For each: how the box is brought to where it begins, the operation, and the steps that it goes through.
OPERATIONS = {
    "sleep": (None, lambda api, box: api.sleep(box), ["freeze", "save"]),
    "wake": ("sleep", lambda api, box: api.wake(box), ["load", "run", "hello"]),
    "start": ("stop", lambda api, box: api.wake(box), ["load", "start"]),
    "stop": (None, lambda api, box: api.stop(box), ["stop", "freeze"]),
    "restart": (None, lambda api, box: api.restart(box), ["stop", "load", "start"]),
    "checkpoint": (None, lambda api, box: api.checkpoint(box), ["freeze", "use_disk", "thaw"]),
    "memory checkpoint": (None, lambda api, box: api.checkpoint(box, memory=True), ["save", "load"]),
    "restore": (None, lambda api, box: api.restore(box, "v1"), ["freeze", "load", "start"]),
    "grow": (None, lambda api, box: api.change(box, BoxSettings(disk="3G")), ["resize_disk", "grow"]),
    "archive": (None, lambda api, box: api.archive(box), ["save"]),
    "unarchive": ("archive", lambda api, box: api.wake(box), ["load"]),
}
STEPS = [(name, step) for name, (_, _, steps) in OPERATIONS.items() for step in steps]
ENDS_PROCESSES = ("start", "stop", "restart", "restore")


@pytest.fixture(scope="module")
def host(own_host):
    return own_host


@pytest.fixture
def threads():
    with ThreadPoolExecutor(8) as threads:
        yield threads


def prepared(host, box, name):
    """The operation, on a box whose file was `old` at v1 and is now `new`."""
    before, operation, _ = OPERATIONS[name]
    host.sh(box, "echo old > file")
    host.api.checkpoint(box)
    host.sh(box, f"echo new > file; sync; {COUNTER}")
    if before:
        getattr(host.api, before)(box)
    return lambda: operation(host.api, box)


@pytest.mark.parametrize(("name", "step"), STEPS)
def test_callers_who_arrive_during_an_operation_wait_and_see_its_outcome(host, box, threads, name, step):
    operation = prepared(host, box, name)
    with host.holding(step) as reached:
        operating = threads.submit(operation)
        reached()
        command = threads.submit(host.sh, box, f"cat file; {NEXT_COUNT} || echo gone")
        reading = threads.submit(lambda: b"".join(host.api.read_file(box, "file")).decode().strip())
        assert host.api.info(box).name == box  # Looking waits for nothing.
        assert not wait([operating, command, reading], timeout=0.2).done
    text = "old" if name == "restore" else "new"
    assert command.result().split() == [text, "gone" if name in ENDS_PROCESSES else "1"]
    assert reading.result() == text
    if not isinstance(operating.exception(), errors.Busy) or name != "archive":  # It gives way to use.
        operating.result()
    assert len(host.vms()) == 1


@pytest.mark.parametrize(("name", "step"), STEPS)
def test_a_box_is_deleted_during_any_operation_and_nothing_that_it_flushed_is_lost(
    host, box, threads, name, step
):
    operation, box_id = prepared(host, box, name), host.api.info(box).id
    with host.holding(step) as reached:
        operating = threads.submit(operation)
        reached()
        waiting = threads.submit(host.sh, box, "true")
        deleting = threads.submit(host.api.delete, box)
        host.clock.advance_until(deleting.done, "it is deleted", step=5)
        deleting.result()
        for caller in (operating, waiting):
            with pytest.raises(errors.NotFound):
                caller.result()
    until(lambda: not leaks(host), "nothing is left of it")
    host.cli("recover", box_id)
    if name == "restore" and step != "freeze":  # It had switched disks.
        assert host.sh(box, "cat file") == "old"
        host.api.restore(box, next(each.id for each in host.api.history(box) if "restor" in each.comment))
    assert host.sh(box, "cat file") == "new"


@pytest.mark.parametrize("step", ["load", "run", "hello", "resize_disk", "start"])
@pytest.mark.parametrize("purge", [False, True])
def test_a_box_that_is_deleted_as_it_is_created_leaves_nothing_and_frees_its_name(host, threads, step, purge):
    with host.holding(step) as reached:
        creating = threads.submit(host.create, "hasty")
        reached()
        host.api.delete("hasty", purge=purge)
        with pytest.raises(errors.NotFound):
            creating.result()
    until(lambda: not leaks(host), "nothing is left of it")
    assert host.create("hasty").state == "running"
    host.api.delete("hasty", purge=True)


def test_a_fork_outlives_a_source_that_is_purged_as_it_starts(host, box, threads):
    host.sh(box, "echo kept > file")
    with host.holding("start") as reached:
        forking = threads.submit(host.api.fork, box, Fork(names=["orphan"]))
        reached()
        host.api.delete(box, purge=True)
    assert [fork.name for fork in forking.result()] == ["orphan"]
    host.wait_for_uploads()
    host.api.restart("orphan")
    assert host.sh("orphan", "cat file") == "kept"
    host.api.delete("orphan", purge=True)


@pytest.mark.parametrize("step", ["load", "run", "connect_link"])
def test_a_wake_that_meets_an_overloaded_host_is_to_be_retried_and_costs_no_processes(host, box, step):
    host.sh(box, COUNTER)
    host.api.change(box, BoxSettings(after_wake="echo woke >> woken"))
    host.api.sleep(box)
    with host.failing(step, HostOverloaded):
        refusal = host.http.post(f"/v1/boxes/{box}/wake")
    assert (refusal.status_code, refusal.headers["Retry-After"]) == (429, "1")
    assert "too busy" in refusal.text
    assert "restart" not in refusal.text
    assert host.sh(box, NEXT_COUNT) == "1"
    assert until(lambda: host.run(box, "cat woken").stdout, "the after-wake hook has run", 20) == "woke\n"


def test_saved_memory_is_spent_in_the_catalog_before_its_guest_runs(host, box, threads):
    query = "select state, ram is not null from boxes where id=?", host.api.sleep(box).id
    assert host.catalog(*query) == [("asleep", True)]
    with host.holding("run") as reached:
        waking = threads.submit(host.api.wake, box)
        reached()
        assert host.catalog(*query) == [("running", False)]
    waking.result()


def test_a_wake_that_fails_otherwise_says_how_to_go_on_and_costs_no_processes(host, box):
    host.sh(box, COUNTER)
    host.api.sleep(box)
    with host.failing("load"), pytest.raises(errors.VmFailed, match=f"box restart {box}"):
        host.api.wake(box)
    assert (host.state(box), host.sh(box, NEXT_COUNT)) == ("asleep", "1")


@pytest.mark.parametrize(
    ("name", "step"),
    [("sleep", "freeze"), ("sleep", "save"), ("checkpoint", "freeze"), ("checkpoint", "use_disk")],
)
def test_a_sleep_or_checkpoint_that_fails_leaves_the_box_running_and_writable(host, box, name, step):
    operation = prepared(host, box, name)
    with host.failing(step) as reached:
        with pytest.raises(errors.BoxError):
            operation()
        reached()
    assert host.state(box) == "running"
    assert host.sh(box, f"echo newer > file; sync; {NEXT_COUNT}") == "1"
    host.vm_of(box).kill()
    host.wait_for_state(box, "stopped")
    assert host.sh(box, "cat file") == "newer"
    host.api.restore(box, "v1")
    assert host.sh(box, "cat file") == "old"


def test_an_operation_finishes_although_its_caller_has_left(host, box):
    with host.holding("save") as reached:
        with pytest.raises(httpx.ReadTimeout):
            host.http.post(f"/v1/boxes/{box}/sleep", json={}, timeout=httpx.Timeout(60, read=0.2))
        reached()
    host.wait_for_state(box, "asleep")


def test_an_operation_that_is_held_up_delays_no_other_box(host, new_box, threads):
    stuck, other = new_box(), new_box()
    host.api.sleep(stuck)
    with host.holding("load") as reached:
        waking = threads.submit(host.api.wake, stuck)
        reached()
        host.api.sleep(other)
        assert host.sh(new_box(source=other), "echo here") == host.sh(other, "echo here") == "here"
        assert not waking.done()
    assert waking.result().state == "running"


def test_a_box_that_is_used_while_the_timer_looks_at_it_does_not_sleep(host, box):
    host.api.change(box, BoxSettings(idle="1m"))
    vm = host.vm_of(box)
    with host.holding("activity") as reached:
        host.clock.advance(60)
        reached()
        host.sh(box, "true")
    host.api.checkpoint(box)  # It would have queued behind a sleep.
    assert (host.state(box), vm.is_running()) == ("running", True)


def test_a_file_system_that_cannot_grow_holds_up_no_other_change(host, box):
    with host.failing("grow"), pytest.raises(errors.BoxError):
        host.api.change(box, BoxSettings(disk="3G"))
    with host.failing("grow"):
        host.api.set_secret(box, "KEY", SetSecret(value="value", hosts=["example.com"]))
    with host.failing("grow"):
        host.cli("service", "add", box, "idler", "--", "sleep", "600")
    with host.failing("grow"):
        host.api.change(box, BoxSettings(env={"COLOUR": "blue"}))
    assert host.sh(box, "echo $COLOUR ${KEY:+set}") == "blue set"
    assert [service.name for service in host.api.services(box)] == ["idler"]


def test_a_box_that_is_deleted_during_a_timed_wake_has_it_once_it_is_recovered(host, box):
    box_id = host.api.info(box).id
    host.api.add_wake(box, AddWake(when="1h", command="echo ran > runs"))
    host.api.sleep(box)
    with host.holding("load") as reached, ThreadPoolExecutor() as threads:
        host.clock.advance(3600)
        reached()
        host.clock.advance_until(threads.submit(host.api.delete, box).done, "it is deleted", step=5)
    until(lambda: not leaks(host), "nothing is left of it")
    host.cli("recover", box_id)
    host.clock.advance_until(lambda: not host.api.wakes(box), "it has been woken")
    until(lambda: host.sh(box, "cat runs || true") == "ran", "the command has run")


def test_a_displaced_box_whose_stop_has_failed_takes_no_command_and_is_stopped_later(new_host):
    def alter_catalog(statement):
        with contextlib.closing(sqlite3.connect(old.home / "catalog.db", timeout=60)) as catalog:
            catalog.execute(statement)

    old, new = new_host().start(), new_host().start()
    old.create("taken", idle="never")
    old.api.checkpoint("taken", wait=True)
    # There is no such table, so the error has the words that SQLite uses when it is out of room.
    alter_catalog("CREATE TRIGGER bad BEFORE UPDATE OF intent ON boxes BEGIN DELETE FROM [disk is full]; END")
    new.cli("recover", "taken", "--take-over")
    old.clock.advance_until(lambda: "stop failed" in old.log.read_text(), "a stop has failed", step=5)
    with pytest.raises(errors.Displaced):
        old.sh("taken", "true")
    alter_catalog("DROP TRIGGER bad")
    old.clock.advance_until(lambda: old.state("taken") == "stopped", "it is stopped", step=5)
    assert old.vms() == []
