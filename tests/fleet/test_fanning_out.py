"""Labels, expiry, renaming and restoring from another box, where the boxes are on several hosts."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from box_client import errors
from box_client.types import BoxSettings, ExecStart, Recover
from tests.support.fleet import client
from tests.support.waiting import until


def names(boxes):
    return [box.name for box in boxes]


def test_boxes_are_listed_and_deleted_by_label_through_any_host(trio):
    a, b, c = trio
    for host in "abc":
        a.create(f"job-{host}", host=host, labels=["run=7"])
    b.api.change("job-c", BoxSettings(remove_labels=["run"]))
    c.api.sleep("job-b")
    assert names(a.api.boxes(labels=["run=7"])) == ["job-a", "job-b"]
    [asleep] = a.api.boxes(labels=["run"], state="asleep", limit=1)
    assert (asleep.name, asleep.created_by) == ("job-b", "token admin@a")
    with pytest.raises(errors.NotFound, match="job-d"):
        c.api.delete_many(["job-a", "job-d"])
    assert c.api.delete_many(labels=["run=7"]).deleted == ["job-a", "job-b"]
    assert names(b.api.boxes(prefix="job-")) == ["job-c"]


def test_a_name_is_one_boxs_in_the_whole_fleet(trio):
    a, b, c = trio
    ids = {host: a.create(f"rival-{host}", host=host).id for host in "ab"}
    for host in trio:  # Each remembers where they are.
        host.sh("rival-a", "true"), host.sh("rival-b", "true")
    with ThreadPoolExecutor() as threads:
        tries = {host: threads.submit(c.api.rename, f"rival-{host}", "winner") for host in "ab"}
    [won] = [host for host, each in tries.items() if not isinstance(each.exception(), errors.NameTaken)]
    assert {host.api.info("winner").id for host in trio} == {ids[won]}
    successor = b.create(f"rival-{won}", host="c")
    assert {host.api.info(f"rival-{won}").id for host in trio} == {successor.id}
    assert (b.api.move("winner", "c").name, a.sh("winner", "hostname")) == ("winner", "winner")


def test_a_move_waits_for_a_command_that_began_under_the_old_name(trio):
    a, b, _ = trio
    a.create("early", host="a")
    with ThreadPoolExecutor() as threads, b.api.start("early", ExecStart(command="head -1")) as command:
        b.api.rename("early", "late")
        moving = threads.submit(b.api.move, "late", "b")
        with pytest.raises(TimeoutError):
            moving.result(3)
        command.write(b"done\n")
        assert (command.wait(), moving.result().host) == (0, "b")


def test_a_box_takes_the_disk_of_one_on_another_host_and_is_compared_with_it(trio):
    a, b, c = trio
    a.sh(a.create("main", host="a").name, "echo mine > file")
    a.sh(b.create("best", host="b").name, "echo won > file")
    with pytest.raises(errors.Forbidden, match="best is outside"):
        client(c, c.api.create_token("only-main", boxes=["main"]).token).restore("main", source="best")
    with pytest.raises(errors.NotFound, match="no checkpoint"):
        c.api.restore("main", "v9", source="best")
    assert "-mine\n+won\n" in c.api.diff("main", other="best", path="~", patch=True).patch
    done = c.api.restore("main", source="best")
    c.api.delete("best", purge=True)
    c.api.prune()
    assert (done.box.host, c.sh("main", "cat file")) == ("a", "won")
    c.api.move("main", "c")
    assert c.sh("main", "cat file") == "won"
    c.api.restore("main", done.undo)
    assert c.sh("main", "cat file") == "mine"


@pytest.mark.heavy(seconds=20)
def test_a_dead_hosts_box_still_expires(fleet):
    a, b = fleet.start("a", "b")
    a.create("brief", host="a")
    a.api.change("brief", BoxSettings(expires="6s"))
    a.api.checkpoint("brief", wait=True)
    a.lose()
    until(lambda: not b.api.boxes(), "another host has deleted the expired one")
    assert names(b.api.recover(Recover(name="brief")).boxes) == ["brief"]


@pytest.mark.heavy(seconds=20)
def test_a_host_that_cannot_write_to_the_bucket_borrows_no_disk_and_loses_no_reprieve(fleet, proxy):
    [a], [b] = fleet.start("a", AWS_ENDPOINT_URL=proxy.url), fleet.start("b")
    a.sh(a.create("try", host="a", expires="1h", labels=["run=1"]).name, "echo mine > file")
    a.api.checkpoint("try", wait=True)
    b.create("best", host="b")
    proxy.refuse = lambda request: (403, "AccessDenied") if request.command == "PUT" else None
    with pytest.raises(errors.BucketFailed):  # Nothing would keep a prune from that disk.
        b.api.restore("try", source="best")
    b.api.rename("try", "winner")
    b.api.change("winner", BoxSettings(expires="never", remove_labels=["run"]))
    a.lose()
    assert b.sh("winner", "cat file") == "mine"
    assert (b.api.info("winner").expires_at, b.api.info("winner").labels) == (None, [])
