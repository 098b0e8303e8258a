"""Listing deleted boxes and the bucket, bringing a box back, and how far the bucket is behind."""

from datetime import timedelta

import pytest

from box_client import errors
from box_client.types import EditToken, NetworkPolicy, Recover
from tests.support import small_image
from tests.support.people import Person
from tests.support.waiting import until


def test_whoever_could_delete_a_box_can_bring_it_back(new_host):
    host = new_host().start()
    alice = Person(host, "alice", boxes=["a-*"], max_boxes=1)
    first = alice.create("a-1", labels=["job=1"])
    host.sh("a-1", "echo first > ~/note")
    assert "box recover a-1" in alice.cli("delete", "a-1", "--yes").stdout
    host.api.delete(host.create("b-1").name)
    (listed,) = alice.api.deleted_boxes()
    assert (listed.id, listed.kept_until - listed.deleted_at) == (first.id, timedelta(days=7))
    assert alice.cli("list", "--deleted", "--label", "job", "-q").stdout == "a-1\n"
    assert [each["name"] for each in host.json("list", "--deleted")] == ["b-1", "a-1"]

    alice.create("a-2")
    with pytest.raises(errors.OverQuota):
        alice.api.recover(Recover(name="a-1"))
    alice.api.delete("a-2")
    alice.cli("recover", "a-1")
    assert (alice.api.info("a-1").id, host.sh("a-1", "cat ~/note")) == (first.id, "first")

    host.api.edit_token("alice", EditToken(max_boxes=None))
    alice.api.delete("a-1")
    alice.create("a-1")
    with pytest.raises(errors.NameTaken):
        alice.api.recover(Recover(name="a-1"))
    alice.cli("recover", "a-1", "--as", "a-old")
    assert host.sh("a-old", "cat ~/note") == "first"

    host.cli("delete", "a-1", "--purge", "--deleted", "--yes")
    assert "no deleted box" in host.cli("delete", "a-1", "--purge", "--deleted", "--yes", status=1).stderr
    assert ([box.name for box in alice.api.deleted_boxes()], host.state("a-1")) == (["a-2"], "running")


def test_and_nothing_more(new_host):
    host = new_host().start()
    alice = Person(host, "alice", boxes=["a-*"])
    bounded = Person(host, "bounded", boxes=["a-*"], network=NetworkPolicy(mode="off"))
    host.api.archive(host.create("a-live").name)
    host.api.delete((others := host.create("b-secret")).name)
    host.api.delete(host.create("a-gone").name)
    for name in ("b-secret", others.id, "a-live", "absent"):
        with pytest.raises(errors.NotFound, match="You have no deleted box") as refusal:
            alice.api.recover(Recover(name=name, copy_as="a-copy"))
        assert "secret" not in str(refusal.value).replace(name, "")
    forbidden = [
        (alice, Recover()),
        (alice, Recover(name="a-gone", take_over=True)),
        (alice, Recover(name="a-gone", copy_as="b-copy")),
        (bounded, Recover(name="a-gone")),
        (Person(host, "user", role="use"), Recover(name="a-gone")),
    ]
    for person, request in forbidden:
        with pytest.raises(errors.Forbidden):
            person.api.recover(request)
    assert [box.name for box in host.api.boxes()] == ["a-live"]


def test_the_bucket_is_listed_from_any_host_without_claiming_anything(new_host):
    first = new_host(BOX_HOST_NAME="first").start()
    first.api.import_image(small_image.NAME, small_image.archive())
    first.api.checkpoint(first.create("kept").name, wait=True)
    first.api.archive(first.create("offered").name)
    first.api.delete(first.create("gone").name)
    first.api.delete(first.create("purged").name, purge=True)
    first.wait_for_uploads()
    first.api.deleted_boxes()

    second = new_host().start()
    found = second.api.bucket()
    states = [("gone", "deleted"), ("kept", "owned"), ("offered", "released")]
    assert [(box.name, box.state, box.host) for box in found.boxes] == [(*each, "first") for each in states]
    assert (found.images, found.problems, found.boxes[1].checkpoints) == ([small_image.NAME], [], 1)
    assert found.boxes[1].id in second.cli("bucket").stdout
    assert second.api.boxes() == []


@pytest.mark.parametrize("sync_interval", ["15s", "never"])
def test_the_list_and_the_status_say_how_far_the_bucket_is_behind(new_host, s3, proxy, sync_interval):
    def behind():
        return {box.name: box.behind_seconds for box in host.api.boxes()}

    host = new_host(
        **s3.new_bucket() | {"AWS_ENDPOINT_URL": proxy.url}, BOX_SYNC_INTERVAL=sync_interval
    ).start()
    host.api.sleep(host.create("resting").name)
    host.create("busy", idle="never")
    host.wait_for_uploads()
    proxy.refuse = lambda _: (403, "AccessDenied")
    host.sh("busy", "echo work > ~/note; sync")
    host.clock.advance_until(lambda: behind()["busy"] > 60, "the write is a minute old", 10)
    status = host.api.status()
    assert (behind()["resting"], status.boxes_behind, host.api.history("busy")) == (0, 1, [])
    assert status.behind_seconds > 60
    assert Person(host, "other", boxes=["resting"]).api.status().boxes_behind == 0

    host.api.sleep("busy")
    assert behind()["busy"] > 0
    proxy.refuse = lambda _: None
    host.clock.advance_until(lambda: behind() == {"busy": 0, "resting": 0}, "the bucket has caught up", 10)
    until(lambda: host.api.status().boxes_behind == 0, "the status agrees")


def test_a_box_with_a_grant_brings_back_what_it_deleted(host, box):
    host.api.create_token("undoer", grant=box, boxes=["undone-*"])
    made = host.create("undone-1")
    host.sh(box, "box delete undone-1 && box recover undone-1")
    assert host.api.info("undone-1").id == made.id


def test_another_service_of_the_same_bucket_keeps_its_deleted_boxes(new_host):
    theirs, ours = new_host().start(), new_host().start()
    theirs.api.delete(theirs.create("dev-payroll").name)
    assert [box.name for box in theirs.api.deleted_boxes()] == ["dev-payroll"]
    eve = Person(ours, "eve", boxes=["dev-*"])
    assert eve.api.deleted_boxes() == []
    with pytest.raises(errors.NotFound):
        eve.api.recover(Recover(name="dev-payroll", copy_as="dev-mine"))
    with pytest.raises(errors.OverQuota):
        Person(ours, "operator", max_boxes=0).api.recover(Recover(name="dev-payroll"))
