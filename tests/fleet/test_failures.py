"""Hosts that die, are paused or are cut off, and a database that is down or lost."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from box_client import errors
from box_client.types import AddWake, SetSecret
from tests.fake.host import COUNTER, NEXT_COUNT
from tests.support.fleet import LEASE, client, states, wait_for_states
from tests.support.waiting import throughout, until
from tests.support.witness import Witness


@pytest.fixture
def witness(site):
    with contextlib.closing(Witness(site.hub)) as witness:
        yield witness
        assert witness.violations == []


def write_durably(host, name, text):
    host.sh(name, f"echo {text} > file; sync")
    host.api.checkpoint(name, wait=True)


def leftovers(host, name):
    return [each for each in host.api.history(name) if "had not reached the bucket" in each.comment]


def test_a_dead_hosts_boxes_start_elsewhere_and_say_what_they_lost(fleet):
    a, b, c = fleet.start("a", "b", "c", BOX_SYNC_INTERVAL="never")
    for name, idle in (("always", "never"), ("used", "1h"), ("rested", "1h"), ("unused", "1h")):
        a.create(name, host="a", idle=idle)
        write_durably(a, name, name)
    a.api.set_secret("used", "KEY", SetSecret(value="hush", hosts=["site.test"]))
    a.api.stop("rested")
    a.wait_for_uploads()
    a.sh("used", "echo unsaved > file; sync")
    a.lose()
    assert b.sh("used", "cat file") == "used"  # The caller waits.
    used = c.api.info("used")
    assert "its host a was lost" in used.notice and "lost up to about" in used.notice
    assert [secret.missing for secret in c.api.secrets("used")] == [False]
    until(lambda: c.api.boxes(prefix="always")[0].state == "running", "it has started with nobody asking")
    [unused] = c.api.boxes(prefix="unused")
    assert (unused.host, unused.state, unused.notice[:19]) == ("a", "stopped", "Its host a is down.")
    assert "no work was lost" in c.api.info("rested").notice
    assert states(c) == {"a": "down", "b": "up", "c": "up"}
    assert any("These hosts are down" in warning for warning in c.api.status().warnings)

    a.start()
    [kept] = until(lambda: leftovers(b, "used"), "what it had not stored is kept")
    assert f"box restore used@{kept.id}" in b.api.info("used").notice
    assert (a.api.info("unused").host, a.sh("unused", "cat file")) == ("a", "unused")
    until(lambda: a.catalog("SELECT name FROM boxes") == [("unused",)], "it has cleared the others away")
    until(lambda: fleet.sql("SELECT count(*) FROM leftovers") == "0", "the checkpoint is the box's own")
    assert leftovers(b, "rested") == []
    b.api.prune()
    b.api.restore("used", kept.id)
    assert a.sh("used", "cat file") == "unsaved"
    assert b.api.verify().damaged == []


@pytest.mark.heavy(seconds=15)
def test_a_dead_host_can_be_removed_and_a_box_deleted_meanwhile_stays_deleted(fleet):
    a, b = fleet.start("a", "b")
    for name in ("doomed", "kept"):
        a.create(name, host="a")
        write_durably(a, name, name)
    a.lose()
    b.api.delete("doomed", purge=True)
    b.cli("host", "remove", "a")
    assert [(box.name, box.host) for box in b.api.boxes()] == [("kept", "b")]
    b.api.prune()
    a.start()
    until(lambda: not a.catalog("SELECT name FROM boxes"), "it has cleared its boxes away")
    assert [(box.name, box.host) for box in a.api.boxes()] == [("kept", "b")] and not a.vms()


def test_a_service_that_restarts_within_its_lease_keeps_its_boxes_and_its_callers(fleet):
    a, b = fleet.start("a", "b", BOX_FLEET_LEASE="60s")
    a.create("steady", host="a")
    b.sh("steady", COUNTER)
    a.stop()
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(b.sh, "steady", NEXT_COUNT)
        a.start()
        assert waiting.result() == "1"
    assert b.api.info("steady").host == "a"


@pytest.mark.heavy(seconds=50)
@pytest.mark.parametrize("fault", ["cut_off", "paused"])
def test_a_host_that_is_only_out_of_touch_falls_silent_first_and_loses_no_write(site, witness, fault):
    a, b, _ = site.start("a", "b", "c", BOX_SYNC_INTERVAL="never")
    made = a.create("twin", host="a", idle="never")
    witness.start_writer(a, "twin")
    write_durably(a, "twin", "stored")
    a.sh("twin", "echo unsaved > file; sync")
    until(lambda: witness.hears("twin", a.address), "it writes")
    with getattr(site, fault)(a):
        if fault == "cut_off":
            a.api.checkpoint("twin", "taken in the dark")
            until(lambda: not a.vms(), "its host has put it to sleep")
            assert a.http.get("/healthz").status_code == 503
        until(lambda: len(witness.writers["twin"]) == 2, "it has started elsewhere")
        assert b.sh("twin", "cat file") == "stored"
        if fault == "cut_off":
            with pytest.raises(errors.Unreachable, match="neither its fleet's database nor its bucket"):
                a.sh("twin", "true")
    until(lambda: not a.catalog("SELECT 1 FROM boxes"), "it has cleared the box away")
    kept = until(lambda: leftovers(a, "twin"), "its writes are kept")
    assert ("taken in the dark" in kept[0].comment) == (fault == "cut_off")
    assert site.running_copies(made.id) == [b.api.info("twin").host]
    a.api.stop("twin")
    a.api.restore("twin", kept[0].id)
    assert a.sh("twin", "cat file") == "unsaved"


@pytest.mark.heavy(seconds=50)
@pytest.mark.parametrize("what", ["database", "bucket", "hosts"])
def test_a_host_that_still_has_one_witness_keeps_its_boxes(site, witness, what):
    a, b = site.start("a", "b")
    a.create("steady", host="a", idle="never")
    witness.start_writer(a, "steady")
    write_durably(a, "steady", "stored")
    assert b.api.info("steady").host == "a"  # From now on, a knows b's token.
    with site.cut_off(a, what):
        throughout(2.5 * LEASE, lambda: states(b)["a"] == "up", "it is not taken for dead")
        assert a.sh("steady", "cat file") == "stored"
    assert (b.api.info("steady").host, len(witness.writers["steady"])) == ("a", 1)
    assert "lease lapsed" not in a.log.read_text()


@pytest.mark.heavy(seconds=20)
def test_a_token_that_a_cut_off_host_has_not_heard_of_is_not_called_revoked(site):
    a, b = site.start("a", "b")
    a.create("steady", host="a")
    with site.cut_off(a, "database"):
        late = client(b, b.api.create_token("late").token)
        with pytest.raises(errors.DatabaseDown, match="not yet heard of your token"):
            late.info("steady")
    until(lambda: a.api.status().fleet.database_error is None, "it has the database again")
    assert late.info("steady").host == "a"


@pytest.mark.heavy(seconds=15)
def test_a_short_cut_only_puts_boxes_to_sleep(site, witness):
    (a,) = site.start("a")
    a.create("napper", idle="never")
    witness.start_writer(a, "napper")
    until(lambda: witness.hears("napper"), "it writes")
    with site.cut_off(a):
        until(lambda: not a.vms(), "it sleeps")
    healed_at = time.monotonic()
    until(lambda: witness.hears("napper", since=healed_at), "it has woken by itself")
    assert len(witness.writers["napper"]) == 1


@pytest.mark.heavy(seconds=30)
@pytest.mark.parametrize("unheard", ["bucket", "database"])
def test_timed_wakes_fire_once_whatever_the_dead_host_could_not_record(site, witness, unheard):
    a, b = site.start("a", "b")
    a.create("timed", host="a")
    for label, when in (("before", "1h"), ("after", "2h")):
        a.api.add_wake("timed", AddWake(when=when, command=witness.wake_command(label)))
    write_durably(a, "timed", "stored")
    site.cut(a, unheard)
    a.clock.advance(3600)
    until(lambda: witness.wakes["before"], "the first has fired")
    a.lose()
    b.clock.advance(7200)
    site.sql("UPDATE boxes SET due_at = now()")  # PostgreSQL's clock cannot be put forward.
    until(lambda: witness.wakes["after"], "the second has fired, with nobody asking")
    until(lambda: not b.api.wakes("timed"), "no wake is left")
    assert witness.wakes == {"before": 1, "after": 1}


@pytest.mark.heavy(seconds=20)
def test_while_the_database_is_down_boxes_run_on_and_what_needs_agreement_says_so(site, witness):
    a, b = site.start("a", "b")
    a.create("steady", host="a", idle="never")
    a.create("napper", host="a")
    a.create("far", host="b")
    witness.start_writer(a, "steady")
    a.api.sleep("napper")
    token = b.api.create_token("old").token
    client(a, token).status()
    site.postgres.stop()
    throughout(2.5 * LEASE, lambda: a.http.get("/healthz").status_code == 200, "it keeps its lease")
    a.stop()
    a.start()
    assert client(a, token).info("steady").state == "running"
    assert a.sh("napper", "echo woken") == "woken"
    assert a.api.checkpoint("napper", wait=True).durable
    for path, body in (
        ("/v1/boxes", {"name": "new"}),
        ("/v1/tokens", {"name": "new"}),
        ("/v1/boxes/far/wake", None),
    ):
        answer = a.http.post(path, json=body)
        assert (answer.status_code, answer.json()["error"]) == (503, "database_down"), path
        assert "The fleet's database" in answer.json()["message"]
    assert "cannot be used" in a.api.status().fleet.database_error and a.metric("box_fleet_database_up") == 0
    a.api.delete("napper")
    site.postgres.start()
    until(lambda: states(a) == {"a": "up", "b": "up"} == states(b), "both are back")
    until(lambda: [box.name for box in b.api.boxes()] == ["far", "steady"], "the list has caught up")
    assert len(witness.writers["steady"]) == 1 and a.sh("far", "hostname") == "far"


@pytest.mark.heavy(seconds=20)
def test_a_lost_database_is_rebuilt_from_the_hosts_and_the_bucket(site, witness):
    a, b, c = site.start("a", "b", "c")
    for host in (a, b, c):
        a.create(f"on-{host.name}", host=host.name, idle="never")
        write_durably(a, f"on-{host.name}", host.name)
    witness.start_writer(a, "on-b")
    kept, revoked = (a.api.create_token(name).token for name in ("kept", "revoked"))
    client(b, revoked).status()
    a.create("deleted")
    a.api.delete("deleted")
    for host in (a, b, c):
        until(
            lambda host=host: len(host.catalog("SELECT 1 FROM boxes")) == 1,
            "the bucket knows of the deletion",
        )
    with site.cut_off(a, "database"):  # So the host that rebuilds has missed something.
        b.api.revoke_token("revoked")
        c.lose()
        site.postgres.replace_with_empty(site.url)
    until(lambda: "run `box host rebuild`" in a.cli("list", status=1).stderr, "it says what to do")
    assert a.json("host", "rebuild")["boxes"] == 3
    wait_for_states(a, a="up", b="up", c="down")
    assert [b.sh(f"on-{name}", "cat file") for name in "abc"] == list("abc")
    assert [box.name for box in client(a, kept).boxes()] == ["on-a", "on-b", "on-c"]
    with pytest.raises(errors.Unauthorized):
        client(a, revoked).status()
    assert len(witness.writers["on-b"]) == 1
    c.start()
    until(lambda: not c.catalog("SELECT 1 FROM boxes"), "the host that was dead has given its box up")


@pytest.mark.heavy(seconds=15)
def test_a_revocation_that_the_rebuilding_host_missed_holds_once_another_is_back(site):
    a, b = site.start("a", "b")
    revoked = a.api.create_token("revoked").token
    with site.cut_off(a, "database"):
        b.api.revoke_token("revoked")
        b.stop()
        site.postgres.replace_with_empty(site.url)
    until(lambda: "run `box host rebuild`" in a.cli("list", status=1).stderr, "it has seen the new database")
    a.api.rebuild_fleet()
    later = a.api.create_token("later").token
    b.start()
    assert {each.name for each in client(a, later).tokens()} == {"admin@a", "admin@b", "later"}
    with pytest.raises(errors.Unauthorized):
        client(a, revoked).status()


@pytest.mark.heavy(seconds=20)
def test_a_box_that_was_claimed_by_a_host_that_then_failed_to_add_it_still_starts(fleet):
    a, b = fleet.start("a", "b")
    a.create("orphan", host="a", idle="never")
    write_durably(a, "orphan", "stored")
    b.catalog("CREATE TRIGGER refuse BEFORE INSERT ON boxes BEGIN SELECT RAISE(ABORT, 'disk is full'); END")
    a.lose()
    until(lambda: "failover failed" in b.log.read_text(), "b has claimed it, and failed")
    b.stop()
    b.log.write_text("")  # The trigger's error is none that Box expects.
    b.catalog("DROP TRIGGER refuse")
    b.start()
    b.api.drain_host("b")  # So that another host is the next to try.
    fleet.start("c")
    until(lambda: b.api.boxes()[0].state == "running", "it runs with nobody asking")
    assert b.sh("orphan", "cat file") == "stored"


@pytest.mark.heavy(seconds=10)
def test_a_create_that_cannot_be_listed_fails_and_leaves_nothing(site):
    (a,) = site.start("a")
    with ThreadPoolExecutor() as threads:
        with a.holding("load") as reached:
            creating = threads.submit(a.create, "unlisted")
            reached()
            site.postgres.stop()
        with pytest.raises(errors.DatabaseDown):
            creating.result()
    site.postgres.start()
    until(lambda: states(a) and site.sql("SELECT count(*) FROM claims") == "0", "its name is free")
    assert a.api.boxes() == [] and not a.vms()


@pytest.mark.heavy(seconds=25)
def test_unsaved_work_that_waits_for_its_boxs_host_outlasts_the_database(site):
    a, b = site.start("a", "b", BOX_SYNC_INTERVAL="never")
    a.create("patient", host="a")
    write_durably(a, "patient", "stored")
    a.sh("patient", "echo unsaved > file; sync")
    a.lose()
    assert b.api.info("patient").host == "b"
    with site.cut_off(b, "database"):
        a.start()
        until(lambda: not a.catalog("SELECT 1 FROM boxes"), "a has stored the work, and cleared the box away")
        site.postgres.replace_with_empty(site.url)
    until(lambda: "run `box host rebuild`" in a.cli("list", status=1).stderr, "it has seen the new database")
    a.api.rebuild_fleet()
    [kept] = until(lambda: leftovers(a, "patient"), "the work is a checkpoint")
    assert b"".join(a.api.read_file("patient", "file", checkpoint=kept.id)) == b"unsaved\n"
