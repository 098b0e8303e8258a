"""Lists come in pages, and a crash is cleared up for boxes that start-up passes over."""

import subprocess

import msgspec
import pytest

from box_app.operations.adoption import LATEST, LEISURELY_PACE
from box_client import errors, local
from box_client.client import Client
from box_client.types import AddWake, Fork
from box_hypervisor import process
from tests.fake.host import FakeHost
from tests.support.sleepers import crowded
from tests.support.waiting import until

NAMES = sorted(f"{team}-{number}" for team in ("blue", "green", "red") for number in range(50))
SPARE = [f"spare-{number}" for number in range(LATEST + 10)]


@pytest.fixture(scope="module")
def crowd(tmp_path_factory):
    host = FakeHost(folder := tmp_path_factory.mktemp("crowd"), BOX_BUCKET=folder / "bucket")
    crowded(host, NAMES)
    yield host.start()
    host.close()


def names(boxes):
    return [box.name for box in boxes]


def pages(read, limit, **options):
    after = None
    while page := names(read(after=after, limit=limit, **options)):
        yield page
        after = page[-1]


def test_pages_join_up_to_the_whole_list(crowd):
    whole = names(crowd.api.boxes())
    assert whole == sorted([*NAMES, "original"])
    for read, limit in ((crowd.api.boxes, 7), (crowd.api.boxes, 120), (crowd.api.usage, 40)):
        assert list(pages(read, limit)) == [whole[at : at + limit] for at in range(0, len(whole), limit)]
    assert names(crowd.api.boxes(prefix="RED-4", after="Red-47")) == ["red-48", "red-49"]
    assert names(crowd.api.boxes(limit=10**30)) == whole
    for limit in (0, -1):
        with pytest.raises(errors.Invalid, match="at least 1"):
            crowd.api.boxes(limit=limit)


def test_pages_and_counts_hold_only_what_the_scope_covers(crowd):
    token = crowd.api.create_token("some", boxes=["red-1*", "blue-7", "red-12", "blue-none"]).token
    client = Client(local.Endpoint(crowd.url, token))
    seen = ["blue-7", "red-1", *(f"red-{number}" for number in range(10, 20))]
    assert list(pages(client.boxes, 5)) == list(pages(client.usage, 5)) == [seen[:5], seen[5:10], seen[10:]]
    assert client.boxes(prefix="green") == []
    assert client.status().boxes == {"asleep": 12}
    query, headers = {"prefix": "red", "max_results": 4}, {"Authorization": f"Bearer {token}"}
    sprites = crowd.http.get("/v1/sprites", params=query, headers=headers).json()
    assert [each["name"] for each in sprites["sprites"]] == seen[1:5]
    assert (sprites["next_continuation_token"], sprites["warm"], sprites["running"]) == (seen[4], 11, 0)


def test_the_command_says_how_to_get_the_next_page(crowd):
    first = crowd.cli("list", "--prefix", "green", "--limit", 2)
    assert [line.split()[0] for line in first.stdout.splitlines()] == ["NAME", "green-0", "green-1"]
    assert "--after green-1" in first.stderr
    assert not crowd.cli("list", "--prefix", "green", "--after", "green-7", "--limit", 2).stderr
    assert [box["name"] for box in crowd.json("list", "--after", "red-7", "--limit", 1)] == ["red-8"]


def test_a_box_that_stays_is_listed_once_whatever_comes_and_goes_between_pages(new_host):
    crowded(host := new_host(), [f"box-{number}" for number in range(9)])
    listed = []
    for page in pages(host.start().api.boxes, 3):
        if not listed:
            for name in ("box-0", "box-2", "box-4"):
                host.api.delete(name, purge=True)
            for name in ("ahead", "box-55"):
                host.create(name)
        listed += page
    assert listed == [*(f"box-{each}" for each in (0, 1, 2, 3, 5, 55, 6, 7, 8)), "original"]
    assert host.api.status().boxes == {"asleep": 7, "running": 2}


def test_the_boxes_that_wait_for_the_bucket_can_be_listed(new_host, bucket):
    host = new_host().start()
    for name in ("stored", "waits"):
        host.api.sleep(host.create(name).name)
    host.wait_for_uploads()
    bucket.rename(bucket.with_name("away"))
    host.api.checkpoint("waits")
    assert [box["name"] for box in host.http.get("/v1/boxes?waiting=true").json()] == ["waits"]
    token = host.api.create_token("other", boxes=["stored"]).token
    assert host.http.get("/v1/boxes?waiting=true", headers={"Authorization": f"Bearer {token}"}).json() == []


def test_after_a_crash_every_resting_box_is_cleared_up_and_stored(new_host, bucket):
    ids = crowded(host := new_host(), SPARE).values()
    host.start().kill()
    litter = [host.home / "volumes" / each / "litter" for each in ids]
    for path in litter:
        path.touch()
    host.start()
    # The leisurely round would take longer than this for the boxes that are not adopted at once.
    patience = 8 * LEISURELY_PACE
    until(lambda: not any(path.exists() for path in litter), "all are tidied", patience)
    until(lambda: all((bucket / "boxes" / each / "owner.json").exists() for each in ids), "all are stored")


def test_a_vm_left_on_a_box_that_start_up_passed_over_is_ended_before_its_first_operation(new_host):
    ids = crowded(host := new_host(), SPARE)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stray:
        record = host.home / "machines" / ids["spare-0"] / "process.json"
        record.unlink()
        record.write_bytes(msgspec.json.encode(process.identify(stray.pid)))
        host.start().api.hold("spare-0", 0)
        assert stray.poll() is not None


def test_a_timed_wake_comes_for_a_box_that_start_up_passed_over(new_host):
    host = new_host().start()
    host.create("early")
    host.api.add_wake("early", AddWake(when="1h"))
    host.api.sleep("early")
    crowded_later(host)
    assert host.state("early") == "asleep"
    host.clock.advance(3600)
    host.wait_for_state("early", "running")


def test_a_secret_stays_while_a_box_that_start_up_passed_over_has_it(new_host):
    host = new_host().start()
    host.create("early")
    host.cli("secret", "set", "early", "KEY", "--host", "api.example.com", input="value")
    host.api.sleep("early")
    host.api.fork("early", Fork(names=["fork"]))
    stored = sorted((host.home / "secrets").iterdir())
    crowded_later(host)
    host.api.delete("fork", purge=True)
    assert stored and sorted((host.home / "secrets").iterdir()) == stored
    host.api.delete("early", purge=True)
    assert not any((host.home / "secrets").iterdir())


def test_a_box_that_was_passed_over_moves_away_and_comes_back_with_its_memory(new_host):
    host, other = new_host().start(), new_host().start()
    host.sh(host.create("early").name, "echo kept > /dev/shm/note")
    host.api.archive("early")
    crowded_later(host)
    other.cli("recover", "early")
    other.sh("early", "true")
    other.api.archive("early")
    host.cli("recover", "early")
    assert host.sh("early", "cat /dev/shm/note") == "kept"


def crowded_later(host):
    """Restarts it, with more boxes that ran later than start-up attends to."""
    host.stop()
    crowded(host, SPARE)
    # As if the last service had run on for long enough to store every trail.
    host.catalog("update facts set value = '[]' where name = 'unsettled'")
    host.start()
