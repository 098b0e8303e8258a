"""Moves and drains, and boxes that go to where there is room."""

import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import httpx
import pytest

from box_client import errors
from box_client.types import AddWake, ExecStart, Fork, SetSecret
from tests.fake.host import COUNTER, NEXT_COUNT
from tests.support.background import background
from tests.support.fleet import client, states, wait_for_states
from tests.support.waiting import throughout, until

ROOM_FOR_ONE = "400M"


def has_left(host, name):
    return not host.catalog("SELECT 1 FROM boxes WHERE name = ?", name)


def test_a_box_moves_with_all_that_it_has_and_its_callers_only_wait(trio):
    a, _, c = trio
    made = a.create("rover", host="a", labels=["kept"])
    a.sh("rover", COUNTER + "echo written > file")
    a.api.checkpoint("rover", "before")
    a.api.set_secret("rover", "KEY", SetSecret(value="hush", hosts=["site.test"]))
    a.api.add_wake("rover", AddWake(when="1h", command="true"))
    a.api.hold("rover", "1h")
    has_moved, counts = threading.Event(), []

    def keep_calling(host):
        while not has_moved.is_set():
            with turn:
                counts.append(int(host.sh("rover", NEXT_COUNT)))
            assert host.ssh("rover", "cat file").stdout == "written\n"

    turn = threading.Lock()
    for host in trio:
        host.ssh_options()
    with ThreadPoolExecutor() as threads:
        callers = [threads.submit(keep_calling, host) for host in trio]
        try:
            for to in "bcab":
                assert c.json("move", "rover", "--to", to)["host"] == to
        finally:
            has_moved.set()
        for caller in callers:
            caller.result()
    assert counts == list(range(1, len(counts) + 1)) and len(counts) > 4
    now = a.api.info("rover")
    assert (now.id, now.host, now.state, now.labels, now.notice) == (made.id, "b", "running", ["kept"], None)
    assert any("held" in reason for reason in now.awake_because)
    assert [secret.missing for secret in a.api.secrets("rover")] == [False]
    assert len(a.api.wakes("rover")) == 1
    assert "before" in [each.comment for each in a.api.history("rover")]
    kinds = [event["kind"] for event in a.json("events", "rover", "--limit", "5000")]
    assert (kinds.count("created"), kinds.count("moved"), kinds.count("deleted")) == (1, 4, 0)
    until(lambda: has_left(a, "rover") and has_left(c, "rover"), "its old hosts have cleared it away")
    assert a.fleet.running_copies(made.id) == ["b"] and not (a.home / "volumes" / made.id).exists()
    a.api.delete("rover", purge=True)


@pytest.mark.parametrize("state", ["asleep", "stopped", "archived"])
def test_a_box_at_rest_moves_as_it_is(trio, state):
    a, b, _ = trio
    a.create(state, host="a")
    a.sh(state, COUNTER + "echo written > file")
    {"asleep": a.api.sleep, "stopped": a.api.stop, "archived": a.api.archive}[state](state)
    moved = b.api.move(state, "b")
    assert (moved.host, moved.state) == ("b", state)
    assert a.sh(state, f"cat file; {NEXT_COUNT} || true") == (
        "written" if state == "stopped" else "written\n1"
    )
    a.api.delete(state, purge=True)


def test_a_move_waits_for_an_attached_command_and_force_ends_it(trio):
    a, b, _ = trio
    a.create("attached", host="a")
    command = b.api.start("attached", ExecStart(command="echo up; read line; echo $line"))
    until(lambda: a.api.info("attached").awake_because, "it has started")
    with ThreadPoolExecutor() as threads:
        moving = threads.submit(a.api.move, "attached", "b")
        assert b.sh("attached", "echo served meanwhile") == "served meanwhile" and not moving.done()
        command.write(b"finished\n")
        assert command.wait() == 0 and moving.result().host == "b"
    with background(a.ssh_argv("attached", "echo up; sleep 999"), stdout=subprocess.PIPE) as ssh:
        assert ssh.stdout.readline() == b"up\n"
        assert a.api.move("attached", "c", force=True).host == "c"
        assert ssh.wait(60) == 255
    a.api.delete("attached", purge=True)


def test_a_before_sleep_hook_can_put_a_move_off(trio):
    a, *_ = trio
    a.create("hooked", host="a", before_sleep="echo not now; false")
    with pytest.raises(errors.Busy, match="put the move off: not now"):
        a.api.move("hooked", "b")
    assert (a.api.info("hooked").host, a.state("hooked")) == ("a", "running")
    a.api.delete("hooked", purge=True)


@pytest.mark.heavy(seconds=30)
@pytest.mark.parametrize("victim", ["source", "target"])
def test_a_host_that_dies_in_the_middle_of_a_move_loses_nothing(fleet, victim):
    a, b = fleet.start("a", "b")
    made = a.create("torn", host="a", idle="never")
    a.sh("torn", COUNTER + "echo written > file")
    with ThreadPoolExecutor() as threads:
        with b.holding("load") as reached:
            moving = threads.submit(a.api.move, "torn", "b")
            reached()
            (a if victim == "source" else b).lose()
        with pytest.raises(errors.BoxError):
            moving.result()
    (survivor, returning) = (b, a) if victim == "source" else (a, b)
    assert survivor.sh("torn", "cat file") == "written"
    returning.start()
    until(lambda: has_left(returning, "torn"), "the other has cleared it away")
    assert fleet.running_copies(made.id) == [survivor.name]


@pytest.mark.heavy(seconds=20)
def test_a_drained_host_gets_nothing_and_can_be_resumed_or_removed(fleet):
    a, b, c = fleet.start("a", "b", "c")
    for name in ("one", "two", "three"):
        a.create(name, host="a")
        a.sh(name, COUNTER)
    a.api.sleep("two")
    assert "a still has 3 boxes" in b.cli("host", "remove", "a", status=1).stderr
    drained = b.json("host", "drain", "a")
    assert (sorted(drained["moved"]), drained["problems"]) == (["one", "three", "two"], [])
    assert ("a", "draining", 0) in [(each.name, each.state, each.boxes) for each in c.api.hosts()]
    assert [a.sh(name, NEXT_COUNT) for name in ("one", "two", "three")] == ["1"] * 3
    assert "a" not in {a.create(f"new-{number}").host for number in range(4)}
    assert "is draining" in a.cli("move", "one", "--to", "a", status=1).stderr
    a.stop()
    a.start()
    assert states(b)["a"] == "draining"
    b.cli("host", "resume", "a")
    assert b.api.move("one", "a").host == "a"
    b.cli("host", "drain", "a")
    b.cli("host", "remove", "a")
    assert list(states(c)) == ["b", "c"]
    until(lambda: a.http.get("/healthz").status_code != 200, "it has heard")
    until(lambda: c.http.get("/v1/boxes", headers=a.http.headers).status_code == 401, "its token has gone")
    a.stop()
    a.start()
    wait_for_states(b, a="up")
    assert a.sh("one", NEXT_COUNT) == "2"


@pytest.mark.heavy(seconds=15)
def test_a_drain_keeps_trying_with_a_box_that_has_nowhere_to_go(fleet):
    (a,) = fleet.start("a")
    a.create("stuck")
    done = a.cli("host", "drain", "a", status=1)
    assert "stuck: No other host is up" in done.stderr and a.state("stuck") == "running"
    fleet.start("b")
    until(lambda: a.api.boxes()[0].host == "b", "it has moved")


def test_boxes_go_to_where_there_is_room(fleet):
    a, b = fleet.start("a", "b", BOX_MEMORY_LIMIT=ROOM_FOR_ONE)
    a.create("sleeper", host="a")
    a.sh("sleeper", COUNTER)
    a.api.sleep("sleeper")
    a.create("hog", host="a", idle="never")
    assert a.sh("sleeper", NEXT_COUNT) == "1" and a.api.info("sleeper").host == "b"
    a.api.delete("sleeper")
    assert [(box.host, box.state) for box in a.api.fork("hog", Fork(names=["copy"]))] == [("b", "running")]
    with pytest.raises(errors.NoMemory):
        a.api.fork("hog", Fork(names=["no-room"]))
    with pytest.raises(errors.NoMemory, match="No host can take the box"):
        a.create("no-room")
    assert [box.name for box in b.api.boxes()] == ["copy", "hog"]
    a.api.delete("copy")
    assert a.create("newcomer").host == "b"


def test_only_a_caller_who_is_let_in_makes_a_box_move_for_room(fleet):
    a, b = fleet.start("a", "b", BOX_MEMORY_LIMIT=ROOM_FOR_ONE)
    url = {"Host": urlsplit(a.create("private", host="a").url).netloc}
    a.api.sleep("private")
    a.create("hog", host="a", idle="never")
    for host in (a, b):
        assert httpx.get(host.url, headers=url, trust_env=False).status_code == 401
        with pytest.raises(errors.Forbidden):
            client(host, a.api.create_token(f"reader-{host.name}", role="read").token).wake("private")
    assert a.api.info("private").host == "a"
    assert b.http.get("/", headers=url).json()["error"] == "not_listening"
    assert (a.api.info("private").host, a.state("private")) == ("b", "running")


def test_a_box_from_a_host_whose_clock_is_ahead_moves_on_with_its_latest_memory(fleet):
    a, b = fleet.start("a", "b")
    a.clock.advance(3600)
    a.create("skewed", host="a")
    a.sh("skewed", COUNTER)
    a.api.move("skewed", "b")
    assert a.sh("skewed", NEXT_COUNT) == "1"
    a.api.sleep("skewed")
    b.api.move("skewed", "a")
    assert a.sh("skewed", NEXT_COUNT) == "2"


def test_a_box_that_returns_before_its_old_copy_has_gone_keeps_its_processes(fleet):
    a, b = fleet.start("a", "b")
    a.create("yo-yo", host="a")
    a.sh("yo-yo", COUNTER)
    with ThreadPoolExecutor() as threads:
        a.catalog("CREATE TRIGGER slow BEFORE DELETE ON boxes BEGIN SELECT RAISE(ABORT, 'disk is full'); END")
        b.api.move("yo-yo", "b")
        until(lambda: "upload failed" in a.log.read_text(), "a has cleared away all but its row")
        returning = threads.submit(b.api.move, "yo-yo", "a")
        throughout(2, lambda: not returning.done(), "it waits")
        a.catalog("DROP TRIGGER slow")
        assert returning.result().host == "a"
    assert b.sh("yo-yo", NEXT_COUNT) == "1"
    a.stop()
    a.log.write_text("")  # The trigger's error is none that Box expects.
