"""Tokens, quotas, shared secrets, deleted boxes and the service's trail are the fleet's, not one host's."""

import re
from concurrent.futures import ThreadPoolExecutor

from box_client import errors
from box_client.types import CreateBox, EditToken, Recover, SetDefaults, SetSecret, ShareSecret
from tests.support.fleet import client, wait_for_states
from tests.support.people import Person
from tests.support.prometheus import ALERTS, scrape
from tests.support.waiting import until


def refuses(api):
    try:
        return not api.status()
    except errors.Unauthorized:
        return True


def test_an_edit_a_rotation_and_a_last_use_reach_every_host(trio):
    a, b, c = trio
    alice = Person(a, "alice", boxes=["alice-*"])
    b.api.edit_token("alice", EditToken(defaults=SetDefaults(memory="384M", cpus=1)))
    until(
        lambda: alice.api.defaults().cpus == 1 and alice.api.defaults().memory == 384 << 20, "a has the edit"
    )
    assert alice.api.create(CreateBox(name="alice-1", host="c")).memory == 384 << 20
    old = client(b, alice.token)
    alice.use(c.api.rotate_token("alice").token)
    until(lambda: refuses(old), "the old text has ended")
    assert alice.api.info("alice-1").host == "c"

    quiet = Person(a, "quiet")
    client(b, quiet.token).status()
    b.clock.advance_until(lambda: quiet.info().last_used_at, "a has heard of the use", 5)


def test_hosts_that_race_keep_to_a_quota_of_running_boxes(trio):
    names = [f"race-{host}{number}" for host in "abc" for number in (1, 2)]
    for name in names:
        trio[0].api.sleep(trio[0].create(name, host=name[5], idle="never").name)
    racer = Person(trio[0], "racer", boxes=["race-*"], max_running=2)
    with ThreadPoolExecutor(6) as pool:
        failures = [each.exception() for each in [pool.submit(racer.api.wake, name) for name in names]]
    assert sorted(type(each).__name__ for each in failures) == ["NoneType"] * 2 + ["OverQuota"] * 4
    assert (racer.info().used.boxes, racer.info().used.running) == (6, 2)
    awake, *_ = racer.api.boxes(state="running")
    racer.api.sleep(awake.name)
    racer.api.wake(next(name for name in names if name[5] != awake.host and trio[0].state(name) == "asleep"))


def test_a_shared_secret_and_a_deleted_box_are_there_through_any_host(trio):
    a, _, c = trio
    a.api.share_secret("KEY", ShareSecret(value="hush", hosts=["api.test"]))
    bob = Person(a, "bob", boxes=["bob-*"])
    bob.create("bob-1", host="b")
    c.api.set_secret("bob-1", "KEY", SetSecret(shared="KEY"))
    a.sh("bob-1", "echo kept > ~/note")
    bob.api.delete("bob-1")
    bob.api.recover(Recover(name="bob-1"))
    rotated = c.api.share_secret("KEY", ShareSecret(value="hush again"))
    until(lambda: a.api.secrets("bob-1")[0].set_at == rotated.set_at, "its host has the new value")
    assert (a.sh("bob-1", "cat ~/note"), a.api.secrets("bob-1")[0].missing) == ("kept", False)


def test_the_list_says_how_far_behind_a_box_of_another_host_is(fleet):
    a, b = fleet.start("a", "b", BOX_SYNC_INTERVAL="never")
    a.create("far", host="b", idle="never")
    a.sh("far", "echo work > ~/note; sync")
    b.clock.advance_until(lambda: a.api.boxes()[0].behind_seconds, "a knows that it is behind", 1)
    a.api.sleep("far")
    until(lambda: a.api.boxes()[0].behind_seconds == 0, "a knows that it has caught up")
    in_rules = set(re.findall(r"\bbox_fleet\w+", ALERTS.read_text()))
    assert in_rules <= set(re.findall(r"(?m)^# TYPE (\w+)", scrape(a)))

    a.create("running", host="b")
    a.api.checkpoint("running", wait=True)
    until(lambda: a.api.boxes()[1].behind_seconds == 0, "the bucket has all of it")
    b.kill()
    wait_for_states(a, a="up", b="down")
    assert [box.behind_seconds for box in a.api.boxes()] == [0, None]


def test_there_is_one_trail_which_outlasts_a_host_and_the_database(fleet):
    def made(host):
        return [
            (each.details["name"], each.details["on"]) for each in host.api.service_events(kinds=["token"])
        ]

    a, b, c = fleet.start("a", "b", "c")
    for host, name in ((a, "one"), (b, "two"), (c, "three")):
        host.api.create_token(name)
        until(lambda name=name: name in dict(made(a)), "a has the event")
    c.lose()
    assert made(b) == [("one", "a"), ("two", "b"), ("three", "c")]
    assert [each.details["name"] for each in a.api.service_events(kinds=["token"], by="admin@b")] == ["two"]
    assert [each.details["name"] for each in a.api.service_events(kinds=["token"], last=1)] == ["three"]

    fleet.postgres.replace_with_empty(fleet.url)
    until(lambda: "run `box host rebuild`" in a.cli("list", status=1).stderr, "it has seen the new database")
    a.api.rebuild_fleet()
    until(lambda: sorted(made(a)) == [("one", "a"), ("two", "b")], "the hosts have sent their events again")


def test_a_host_brings_its_shared_secrets_into_a_fleet(fleet):
    (a,) = fleet.start("a")
    alone = fleet.new_host("alone")
    database = alone.env.pop("BOX_FLEET")
    alone.start().api.share_secret("KEY", ShareSecret(value="hush", hosts=["api.test"]))
    alone.api.set_secret(alone.create("box").name, "KEY", SetSecret(shared="KEY"))
    alone.stop()
    alone.env["BOX_FLEET"] = database
    alone.start()
    assert [each.name for each in a.api.shared_secrets()] == ["KEY"]
    assert not alone.api.secrets("box")[0].missing
