"""Expiry, labels, lists and deleting many boxes."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from box_app.facade.deletions import AT_ONCE
from box_client import errors
from box_client.client import Client
from box_client.types import BoxSettings, Fork, NetworkPolicy, Recover
from box_guest.wire import API_SOCKET
from tests.support.waiting import throughout, until


def names(boxes):
    return [box.name for box in boxes]


@pytest.fixture
def host(own_host):
    yield own_host
    for box in own_host.api.boxes():
        own_host.api.delete(box.name, purge=True)


def test_a_box_is_deleted_when_it_expires_in_any_state_and_can_be_recovered(host):
    for name in ("archived", "asleep", "busy", "extended", "kept"):
        made = host.create(name, expires="1h", idle="never")
        assert timedelta(minutes=59) < made.expires_at - host.clock.now() <= timedelta(hours=1)
    host.sh("busy", "echo last words > file")
    host.api.sleep("asleep")
    host.api.archive("archived")
    assert "It will be deleted at" in host.cli("set", "extended", "--expires", "3h").stdout
    assert host.json("set", "kept", "--expires", "Never")["expires_at"] is None
    assert host.api.fork("busy", Fork(names=["fork"]))[0].expires_at is None
    host.clock.advance(3600)
    until(lambda: names(host.api.boxes()) == ["extended", "fork", "kept"], "the others have expired")
    assert host.json("recover", "busy")["boxes"][0]["expires_at"] is None
    assert host.sh("busy", "cat file") == "last words"
    [deleted] = host.api.events("busy", kinds="deleted")
    assert (deleted.by, deleted.details) == (None, {"why": "it expired"})
    host.clock.advance(2 * 3600)
    until(lambda: names(host.api.boxes()) == ["busy", "fork", "kept"], "the extension has run out")


def test_what_expired_while_the_service_was_stopped_goes_when_it_starts(new_host):
    host = new_host().start()
    host.create("brief", expires="1h")
    host.create("lasting", labels=['"expires_at":"2001-01-01T00:00:00Z"'])
    for name in ("brief", "lasting"):
        host.api.sleep(name)
    host.stop()
    host.clock.advance(3600)
    host.start()
    until(lambda: names(host.api.boxes()) == ["lasting"], "it has expired")


def test_an_extension_that_comes_during_the_last_checkpoint_wins(host):
    host.create("close", expires="1h", idle="never")
    host.api.checkpoint("close")  # So that no other falls due.
    with host.holding("use_disk") as reached:
        host.clock.advance(3600)
        reached()
        host.api.change("close", BoxSettings(expires="1h"))
    until(lambda: host.api.history("close")[-1].comment == "before deletion", "the checkpoint is done")
    throughout(1.5, lambda: host.api.boxes(), "it is still there")


@pytest.mark.parametrize("expires", ["0", "soon", "-1h", "4000d", "", "12"])
def test_a_bad_expiry_changes_nothing(host, expires):
    host.create("plain")
    for command in (["create", "new"], ["fork", "plain", "new"], ["set", "plain", "--label", "a"]):
        assert (
            "duration" in (said := host.cli(*command, "--expires", expires, status=2).stderr)
            or "expiry" in said
        )
    assert [(box.name, box.labels, box.expires_at) for box in host.api.boxes()] == [("plain", [], None)]
    assert host.api.history("plain") == []


def test_labels_are_added_and_removed_singly(host):
    def labels_after(*options):
        return host.json("set", "tagged", *options)["labels"]

    host.create("tagged", labels=["run=1", "urgent"])
    assert labels_after("--label", "team=a=b") == ["run=1", "urgent", "team=a=b"]
    assert labels_after("--label", "run=0", "--label", "run=2") == ["urgent", "team=a=b", "run=2"]
    assert labels_after("--remove-label", "run=1", "--remove-label", "team") == ["urgent", "run=2"]
    assert host.json("fork", "tagged", "copy", "--label", "run=3")[0]["labels"] == ["urgent", "run=3"]
    for bad in (["--label", ""], ["--label", "x" * 201], [f"--label=n{number}" for number in range(31)]):
        assert "at most 32 labels" in host.cli("set", "tagged", *bad, status=2).stderr
    assert labels_after("--clear-labels", "--label", "\x1b[2J") == ["\x1b[2J"]
    assert "\x1b" not in host.cli("list").stdout

    with ThreadPoolExecutor() as threads:
        list(
            threads.map(
                lambda number: host.api.change("copy", BoxSettings(add_labels=[f"n{number}"])), range(20)
            )
        )
    assert len(host.api.info("copy").labels) == 22


def test_lists_filter_by_label_and_state_a_page_at_a_time(new_host):
    host = new_host().start()
    for name, labels in {
        "a": ["run=1"],
        "b": ["run=12"],
        "c": ["run=1", "x"],
        "d": ["run"],
        "e": ["runs=1"],
    }.items():
        host.create(name, labels=labels)
    for name in "bcde":
        host.api.sleep(name)
    host.stop()
    host.start()
    assert names(host.api.boxes(labels="run=1")) == ["a", "c"]
    assert names(host.api.boxes(labels=["run"])) == ["a", "b", "c", "d"]
    assert names(host.api.boxes(labels=["run=1", "x"])) == ["c"]
    assert names(host.api.boxes(labels=["run"], state="asleep", after="b", limit=1)) == ["c"]
    listed = host.cli("list", "-q", "--label", "run", "--limit", "3")
    assert (listed.stdout, listed.stderr) == ("a\nb\nc\n", "There are more. For them, add --after c\n")
    assert host.http.get("/v1/boxes", params={"state": "awake"}).status_code == 400


def test_a_box_shows_its_creator_parent_and_last_use_even_after_a_recovery(host):
    theirs = Client(host.url, host.api.create_token("harness").token)
    host.create("source")
    [made] = theirs.fork("source", Fork(names=["child"]))
    assert (made.created_by, made.parent) == ("token harness", f"source@{host.api.history('source')[0].id}")
    host.clock.advance(600)
    host.cli("history", "child")
    assert host.api.info("child").last_used_at == made.last_used_at
    host.sh("child", "true")
    used_at = host.api.info("child").last_used_at
    assert used_at - made.last_used_at >= timedelta(minutes=10)
    assert "token harness" in host.cli("list", "--wide").stdout
    host.clock.advance(600)
    host.api.delete("child")
    [back] = host.json("recover", "child")["boxes"]
    assert (back["created_by"], back["parent"]) == (made.created_by, made.parent)
    assert host.api.info("child").last_used_at == used_at


def test_many_boxes_are_deleted_at_once_or_none_is(host):
    for name in ("my-1", "my-2", "my-3", "theirs"):
        host.create(name, labels=["old"] if name != "my-3" else [])
    mine = Client(host.url, host.api.create_token("mine", boxes=["my-*"]).token)
    with pytest.raises(errors.Forbidden, match="theirs is outside"):
        mine.delete_many(["my-1", "theirs"])
    with pytest.raises(errors.Forbidden, match="Purging"):
        mine.delete_many(["my-1"], purge=True)
    assert "no box named typo" in host.cli("delete", "my-1", "typo", "--yes", status=1).stderr
    assert "my-1, my-2, theirs, add --yes" in host.cli("delete", "--label", "old", status=2).stderr
    for neither_or_both in ([], ["my-1", "--label", "old"], ["--label", ""]):
        host.cli("delete", *neither_or_both, "--yes", status=2)
    for body in ({}, {"labels": [""]}, {"names": ["my-*"]}, {"names": ["my-1"] * 1001}):
        assert host.http.post("/v1/delete", json=body).status_code == 400
    assert len(host.api.boxes()) == 4

    assert mine.delete_many(labels=["old"]).deleted == ["my-1", "my-2"]
    assert host.json("delete", "--label", "unused") == []
    assert host.json("rm", "-f", "My-3", "theirs", "my-3") == [
        {"name": name, "deleted": True} for name in ("my-3", "theirs")
    ]
    assert host.api.boxes() == []
    assert names(host.api.recover(Recover(name="my-2")).boxes) == ["my-2"]


def test_a_box_with_a_grant_deletes_none_if_one_is_beyond_its_policy(host):
    host.create("lead", network=NetworkPolicy(mode="off"))
    host.create("crew-closed", network=NetworkPolicy(mode="off"))
    host.create("crew-open")
    host.api.create_token("grant", grant="lead", boxes=["crew-*"])
    body = '{"names": ["crew-closed", "crew-open"]}'
    ask = ["curl", "-s", "--abstract-unix-socket", API_SOCKET[1:], "-d", body, "http://box/v1/delete"]
    assert "looser than that of lead" in host.sh("lead", ask)
    assert len(host.api.boxes()) == 3


def test_a_box_that_changes_while_many_are_being_deleted_is_kept(host):
    for number in range(AT_ONCE + 3):
        host.create(f"job-{number:02}", labels=["run=1"])
    *first, renamed, relabelled, gone = names(host.api.boxes())
    with ThreadPoolExecutor() as threads:
        vms = [host.vm_of(name) for name in first]
        for vm in vms:  # Their last checkpoints then hold the others up.
            vm.suspend()
        deleting = threads.submit(host.api.delete_many, labels=["run=1"])
        throughout(1, lambda: not deleting.done(), "it waits for them")
        host.api.rename(renamed, "winner")
        host.api.fork("winner", Fork(names=[renamed]))
        host.api.change(relabelled, BoxSettings(remove_labels=["run"]))
        host.api.delete(gone)
        for vm in vms:
            vm.resume()
    assert deleting.result().deleted == first
    assert sorted(each.name for each in deleting.result().problems) == [renamed, relabelled]
    assert names(host.api.boxes()) == [renamed, relabelled, "winner"]
    assert host.api.delete_many([gone, relabelled, "winner"], labels=["run=1"]).deleted == ["winner"]


def test_a_lost_hosts_box_that_is_asked_for_by_name_does_not_expire_at_once(new_host):
    lost = new_host().start()
    lost.create("job", expires="1h")
    lost.api.checkpoint("job", wait=True)
    lost.lose()
    host = new_host().start()
    host.clock.advance(7200)
    assert host.json("recover", "job", "--take-over")["boxes"][0]["expires_at"] is None
