"""Quotas of running boxes and CPUs, and how much of each quota is used."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from box_client import errors
from box_client.types import AddWake, BoxSettings, EditToken, QuotaUse, Recover
from tests.support.people import Person
from tests.support.waiting import until


@pytest.fixture
def host(new_host):
    return new_host().start()


def running(host):
    return [box.name for box in host.api.boxes(state="running")]


def test_at_the_quota_an_idle_box_of_its_own_gives_way_and_a_busy_one_does_not(host):
    host.create("other")
    alice = Person(host, "alice", boxes=["a-*"], max_running=2)
    alice.create("a-busy", idle="never")
    alice.create("a-idle")

    def makes_room():
        try:
            return alice.create("a-new", idle="never")
        except errors.OverQuota:  # It has only just started.
            return False

    host.clock.advance_until(makes_room, "a-idle gives way", 5)
    assert running(host) == ["a-busy", "a-new", "other"]
    assert [each.details["why"] for each in host.api.events("a-idle", kinds=["slept"])] == [
        "evicted, to make room in a quota"
    ]
    for attempt in (lambda: alice.api.wake("a-idle"), lambda: alice.create("a-more")):
        with pytest.raises(errors.OverQuota, match="running boxes would come to 3, and the quota is 2"):
            attempt()
    alice.api.restart("a-busy")
    box = host.api.info("a-idle")
    assert alice.info().used == QuotaUse(3, 3 * box.memory, 3 * box.disk, 2, 2 * box.cpus)
    assert "2 of 2 running" in host.cli("token", "list").stdout
    assert host.api.wake("a-idle").state == "running"


def test_wakes_that_race_cannot_exceed_a_quota_of_cpus(host):
    names = [
        host.api.sleep(host.create(f"a-{number}", cpus=2, idle="never").name).name for number in range(5)
    ]
    child = Person(host, "child", Person(host, "alice", boxes=["a-*"], max_cpus=5))
    with ThreadPoolExecutor(5) as pool:
        failures = [each.exception() for each in [pool.submit(child.api.wake, name) for name in names]]
    assert sorted(type(each).__name__ for each in failures) == ["NoneType"] * 2 + ["OverQuota"] * 3
    assert len(running(host)) == 2


def test_neither_a_timer_nor_a_restart_gets_round_the_quota(host):
    alice = Person(host, "alice", boxes=["a-*"], max_running=1, max_cpus=2)
    alice.api.sleep(alice.create("a-timed").name)
    alice.api.add_wake("a-timed", AddWake(when="1m"))
    host.api.stop(host.create("a-given", idle="never").name)
    alice.create("a-busy", idle="never", cpus=1)
    with pytest.raises(errors.OverQuota):
        alice.api.restart("a-given")
    host.clock.advance_until(
        lambda: alice.api.wakes("a-timed")[0].last_error, "the timed wake is refused", 30
    )
    assert running(host) == ["a-busy"]

    alice.api.change("a-busy", BoxSettings(cpus=3))
    with pytest.raises(errors.OverQuota, match="running CPUs would come to 3"):
        alice.api.restart("a-busy")
    host.api.edit_token("alice", EditToken(max_running=None, max_cpus=None))
    host.clock.advance_until(lambda: len(running(host)) == 3, "all that waited have started", 10)
    until(lambda: not alice.api.wakes("a-timed"), "the timed wake is done")


def test_nor_does_a_child_that_is_gone_or_a_recovered_copy_even_after_a_restart(host):
    alice = Person(host, "alice", boxes=["a-*"], max_running=1)
    child = Person(host, "child", alice)
    child.api.sleep(child.create("a-timed").name)
    child.api.add_wake("a-timed", AddWake(when="10m"))
    alice.api.revoke_token("child")
    host.api.delete(host.create("a-gone", idle="never").name)
    alice.create("a-busy", idle="never")
    alice.api.recover(Recover(name="a-gone", copy_as="a-copy"))
    host.stop()
    host.start()
    host.clock.advance_until(lambda: host.api.wakes("a-timed")[0].last_error, "the timed wake is refused", 60)
    until(lambda: "With a-copy, the running boxes" in host.log.read_text(), "the copy is refused")
    assert running(host) == ["a-busy"]
