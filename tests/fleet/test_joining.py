"""Hosts that join a fleet, and those that may not."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.fake.host import COUNTER, NEXT_COUNT
from tests.support import small_image
from tests.support.fleet import client, states
from tests.support.waiting import throughout, until


def alone(fleet, name):
    """A host that has the fleet's bucket, and is in no fleet."""
    return fleet.new_host(name, BOX_FLEET="").start()


def join(host):
    host.stop()
    host.env["BOX_FLEET"] = host.fleet.url
    return host.start()


def refusal(host, status=1):
    return host.cli("serve", status=status, timeout=120).stderr


def test_a_host_brings_its_boxes_tokens_keys_and_images(fleet):
    (a,), b = fleet.start("a"), alone(fleet, "b")
    b.create("old")
    b.sh("old", COUNTER)
    b.api.import_image("tools", small_image.archive())
    token, admin = b.api.create_token("theirs", boxes=["old"]).token, b.token
    options = [each for each in b.ssh_options() if "Port=" not in each]
    assert [(each.name, each.state, each.boxes) for each in b.api.hosts()] == [("b", "up", 1)]
    assert "in no fleet" in b.cli("move", "old", status=2).stderr
    join(b)
    assert b.token == admin and b.api.status().ssh_host_key == a.api.status().ssh_host_key
    assert [(box.name, box.host) for box in client(a, token).boxes()] == [("old", "b")]
    assert sorted(each.name for each in client(a, admin).tokens()) == ["admin@a", "admin@b", "theirs"]
    ssh = ["ssh", "-n", *options, f"-p{a.api.status().ssh_port}", "old@127.0.0.1", NEXT_COUNT]
    assert subprocess.check_output(ssh) == b"1\n"
    until(lambda: "tools" in [image.name for image in a.api.images()], "its image is the fleet's")
    assert a.create("new", image="tools", host="a").state == "running"


def test_a_clash_of_names_is_refused_and_nothing_changes(fleet):
    (a,), b = fleet.start("a"), alone(fleet, "b")
    for host in (a, b):
        host.create("same")
        host.api.create_token("ci")
    b.create("other")
    b.sh("same", COUNTER)
    b.stop()
    before = fleet.sql(
        "SELECT (SELECT count(*) FROM hosts), (SELECT count(*) FROM boxes), revision FROM fleet"
    )
    b.env["BOX_FLEET"] = fleet.url
    [said] = refusal(b).splitlines()
    assert "the fleet also has the boxes same, and the tokens ci. Nothing has changed" in said
    assert (
        fleet.sql("SELECT (SELECT count(*) FROM hosts), (SELECT count(*) FROM boxes), revision FROM fleet")
        == before
    )
    b.env["BOX_FLEET"] = ""
    b.start()
    assert b.sh("same", NEXT_COUNT) == "1" and [each.name for each in b.api.tokens()] == ["admin", "ci"]
    b.api.delete("same")
    b.api.revoke_token("ci")
    join(b)
    assert [(box.name, box.host) for box in a.api.boxes()] == [("other", "b"), ("same", "a")]


@pytest.mark.heavy(seconds=15)
def test_a_host_that_does_not_fit_is_told_why(fleet, s3, tmp_path):
    (a,) = fleet.start("a")
    wrong_password = fleet.url.replace("hush%2Fhush", "wrong-secret")
    for variables, status, saying in [
        ({"BOX_HOST_NAME": "A"}, 1, "The fleet has another host named a"),
        (s3.new_bucket(), 2, "has another bucket than"),
        ({"BOX_BUCKET": ""}, 2, "A fleet needs a bucket that all its hosts reach"),
        ({"BOX_FLEET": wrong_password}, 1, "password authentication failed"),
        ({"BOX_FLEET": fleet.url.replace("hush%2Fhush", "secret/word")}, 2, "with percent signs"),
        ({"BOX_FLEET": "mysql://user:secret@127.0.0.1/box"}, 2, "Give a URL such as postgresql://"),
        ({"BOX_HOST_NAME": "two words"}, 2, "is not a host's name"),
    ]:
        said = refusal(fleet.new_host("b", **variables), status)
        assert saying in said and "secret" not in said, said
    assert list(states(a)) == ["a"]


@pytest.mark.heavy(seconds=10)
def test_a_host_with_boxes_does_not_start_without_its_fleet(fleet):
    a, b = fleet.start("a", "b")
    a.create("bound", host="a")
    token = a.api.create_token("fleets").token
    a.stop()
    a.env["BOX_FLEET"] = ""
    assert "This host is in a fleet" in refusal(a, 2)
    a.env["BOX_FLEET"] = fleet.url
    a.start()
    a.api.drain_host("a")
    until(lambda: not a.catalog("SELECT 1 FROM boxes"), "it has cleared the box away")
    b.api.remove_host("a")
    a.stop()
    a.env["BOX_FLEET"] = ""
    a.start()
    assert [each.name for each in a.api.tokens()] == ["admin"] and a.api.boxes() == []
    assert [box.name for box in client(b, token).boxes()] == ["bound"]


def test_a_newer_database_is_used_unless_it_says_that_this_version_cannot(fleet):
    a, b = fleet.start("a", "b")
    fleet.sql("""
        ALTER TABLE boxes ADD COLUMN later text;
        ALTER TABLE hosts ADD COLUMN later integer NOT NULL DEFAULT 1;
        ALTER TABLE claims ADD COLUMN later text; ALTER TABLE replicated ADD COLUMN later text;
        UPDATE alembic_version SET version_num = '99'
    """)
    b.stop()
    b.start()
    a.api.create_token("still")
    a.create("between", host="a")
    assert b.api.move("between", "b").host == "b"
    b.stop()
    fleet.sql("UPDATE oldest_reader SET format = 99")
    assert "needs a Box that knows its format 99" in refusal(b, 2)


def test_one_host_prunes_for_the_fleet(fleet):
    hosts = fleet.start("a", "b", "c")
    fleet.sql("UPDATE fleet SET pruned_at = now() - interval '25 hours'")
    for host in hosts:
        host.clock.advance(601)
    until(lambda: any("pruned" in host.log.read_text() for host in hosts), "one has pruned")
    throughout(2, lambda: sum(host.log.read_text().count("pruned") for host in hosts) == 1, "only one has")


def test_a_single_host_takes_over_from_a_fleet_that_has_ended(fleet):
    a, b = fleet.start("a", "b", **(encrypted := {"BOX_PASSPHRASE": "a long phrase", "BOX_ENCRYPTION": ""}))
    b.api.import_image("tools", small_image.archive())
    token, key = a.api.create_token("kept").token, a.api.status().ssh_host_key
    for host in (a, b):
        a.create(f"on-{host.name}", host=host.name)
        a.sh(f"on-{host.name}", "hostname > file")
        a.api.checkpoint(f"on-{host.name}", wait=True)
    for host in (a, b):
        host.stop()
        host.lose()
    heir = fleet.new_host("heir", BOX_FLEET="", **encrypted).start()
    recovered = heir.json("recover", "--take-over")
    assert (recovered["images"], recovered["problems"], heir.api.status().ssh_host_key) == (
        ["tools"],
        [],
        key,
    )
    assert [heir.sh(box.name, "cat file") for box in client(heir, token).boxes()] == ["on-a", "on-b"]


def test_a_box_that_moves_while_its_history_is_in_an_earlier_bucket_takes_all_of_it(fleet, tmp_path):
    a = fleet.new_host("a", BOX_BUCKET=tmp_path / "common").start()
    b = fleet.new_host("b", BOX_FLEET="", BOX_BUCKET="").start()
    b.create("old")
    for text in ("first", "second"):
        b.sh("old", f"echo {text} > file")
        b.api.checkpoint("old")
    b.api.archive("old")
    b.stop()
    # Until this is put back, the earlier bucket hangs.
    (marker := b.home / "bucket/format.json").rename(aside := tmp_path / "aside")
    os.mkfifo(marker)
    b.env |= {"BOX_FLEET": fleet.url, "BOX_BUCKET": a.env["BOX_BUCKET"]}
    b.start()
    with ThreadPoolExecutor() as threads:
        moving = threads.submit(a.api.move, "old", "a")
        throughout(1, lambda: not moving.done(), "it waits for its history")
        with marker.open("wb") as pipe:
            pipe.write(aside.read_bytes())
            aside.replace(marker)
        assert moving.result().host == "a"
    a.api.restore("old", "v1")
    assert b.sh("old", "cat file") == "first"
