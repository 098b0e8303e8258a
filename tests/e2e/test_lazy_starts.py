"""Boxes that run while part of their disk is still in the bucket."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import zstandard

from box_client.types import BoxSettings, Fork
from box_hypervisor import ram
from tests.support.cold_files import (
    COLD_CHUNK,
    COLD_SUM,
    READ_COLD,
    WRITE_COLD,
    wait_until_fetched,
    withhold_cold_chunk,
)
from tests.support.host import COUNTER, NEXT_COUNT
from tests.support.waiting import until

ERRORS = (
    "cat /sys/fs/ext4/vdb/errors_count; /.box/bin/busybox dmesg | /.box/bin/busybox grep -c 'I/O error'; true"
)


@pytest.fixture
def host(new_host, s3, proxy):
    return new_host(**{**s3.new_bucket(), "AWS_ENDPOINT_URL": proxy.url}, BOX_SPARES=1).start()


def archived_with_a_cold_file(host, name):
    host.create_small(name)
    host.sh(name, "echo one > file")
    host.api.checkpoint(name)
    host.sh(name, f"echo two > file; {WRITE_COLD}")
    host.api.stop(name)
    host.api.archive(name)


def test_a_read_waits_through_an_outage_and_a_kill_of_the_service_and_gets_the_right_data(host, proxy):
    archived_with_a_cold_file(host, "lazy")
    withhold_cold_chunk(proxy)
    assert host.sh("lazy", f"cat file; {COUNTER}") == "two"
    assert 0 <= host.api.info("lazy").fetched < 1
    assert "Fetched" in host.cli("info", "lazy").stdout
    host.sh("lazy", f"({READ_COLD}) > /dev/shm/sum 2>&1 &")
    until(lambda: "is waiting" in (host.api.info("lazy").notice or ""), "it says why")
    assert "AccessDenied" in host.api.info("lazy").notice
    assert host.sh("lazy", "cat file") == "two"
    host.kill()
    host.start()
    until(lambda: "is waiting" in (host.api.info("lazy").notice or ""), "it asks the next service")

    proxy.refuse = lambda request: None
    until(lambda: host.sh("lazy", "cat /dev/shm/sum"), "the read has ended")
    assert host.sh("lazy", f"cat /dev/shm/sum; {NEXT_COUNT}").split() == [COLD_SUM, "1"]
    vm = host.vm_of("lazy")
    wait_until_fetched(host, "lazy")
    until(lambda: not any(host.home.glob("volumes/*/bucket.sock")), "nothing is served any more")
    proxy.flowing.clear()
    uncached = host.sh("lazy", f"echo 3 > /proc/sys/vm/drop_caches; {READ_COLD}; {ERRORS}", user="root")
    assert (uncached.split(), host.vm_of("lazy"), host.api.info("lazy").notice) == (
        [COLD_SUM, "0", "0"],
        vm,
        None,
    )


@pytest.mark.heavy(seconds=60)
def test_a_box_that_is_still_fetching_can_do_everything(host, proxy):
    archived_with_a_cold_file(host, "lazy")
    withhold_cold_chunk(proxy)
    host.sh("lazy", f"echo three > file; {COUNTER}")
    saved = host.api.checkpoint("lazy", memory=True, wait=True).id
    host.api.fork("lazy", Fork(names=["twin", "doomed"], memory=True))
    host.api.delete("doomed")
    host.api.change("twin", BoxSettings(disk="3G"))
    host.api.sleep("twin")
    assert host.sh("twin", f"cat file; {NEXT_COUNT}").split() == ["three", "1"]
    host.wait_for_spares(1)
    host.api.restore("lazy", "v1")
    assert host.sh("lazy", "cat file") == "one"
    assert "/root/cold" in [each.path for each in host.api.diff("lazy", "v1", saved).changes]
    host.api.restore("lazy", saved)
    host.api.archive("lazy")
    assert host.sh("lazy", f"{NEXT_COUNT}; echo four > file; sync") == "1"
    host.lose()
    host.start()
    assert [host.sh(name, "cat file") for name in ("lazy", "twin")] == ["four", "three"]
    assert all(box.fetched < 1 for box in host.api.boxes())

    proxy.refuse = lambda request: None
    wait_until_fetched(host, "lazy", "twin")
    for name in ("lazy", "twin"):
        assert host.sh(name, READ_COLD) == COLD_SUM
        host.check_file_system(name, host.api.checkpoint(name).id)


@pytest.mark.heavy(seconds=60)
def test_a_damaged_chunk_is_named_with_the_checkpoints_that_are_whole(new_host, bucket):
    host = new_host(BOX_BUCKET=bucket).start()
    archived_with_a_cold_file(host, "rotten")
    (chunk,) = bucket.glob(f"chunks/*/{COLD_CHUNK}")
    chunk.unlink()
    chunk.write_bytes(b"rot")
    with ThreadPoolExecutor(1) as thread:
        reading = thread.submit(host.cli, "exec", "rotten", "--", "md5sum", "cold", status=255)
        until(
            lambda: "waiting" in (notice := host.api.info("rotten").notice or "") and "whole" in notice,
            "it says",
        )
        notice = host.api.info("rotten").notice
        assert COLD_CHUNK in notice and notice.endswith("whole: v1.")
        assert COLD_CHUNK in host.cli("checkpoint", "rotten", status=1).stderr
        host.sh("rotten", "echo unflushed > file")  # The VM has not been left standing still.
        undo = host.api.restore("rotten", "v1").undo
    assert b"".join(host.api.read_file("rotten", "/root/file", checkpoint=undo)) == b"unflushed\n"
    assert reading.result().stdout == ""
    assert host.sh("rotten", "cat file") == "one"
    wait_until_fetched(host, "rotten")
    assert COLD_CHUNK not in (host.api.info("rotten").notice or "")


@pytest.mark.heavy(seconds=30)
def test_what_a_start_reads_is_asked_for_at_once_the_next_time_on_any_host(new_host, s3, proxy):
    def first_reads():
        key = f"{prefix}/boxes/{box_id}/owner.json"
        owner = json.load(s3.client.get_object(Bucket=name, Key=key)["Body"])
        return owner["settings"]["first_reads"]["after_start"]

    variables = s3.new_bucket()
    name, prefix = variables["BOX_BUCKET"].removeprefix("s3://").split("/", 1)
    here = new_host(**variables).start()
    box_id = here.create_small("habit").id
    here.sh("habit", WRITE_COLD)
    here.api.stop("habit")
    here.api.archive("habit")
    here.sh("habit", READ_COLD)
    here.api.stop("habit")
    until(first_reads, "the bucket has what it read")
    here.api.archive("habit")

    there = new_host(**{**variables, "AWS_ENDPOINT_URL": proxy.url}).start()
    there.cli("recover", "habit")
    asked = []
    proxy.refuse = lambda request: asked.append(request.path)
    there.api.wake("habit")  # The download in the background has yet to begin, and nothing has read the file.
    assert any(COLD_CHUNK in path for path in asked)


@pytest.mark.heavy(seconds=40)
@pytest.mark.parametrize("first", ["runs", "is put to sleep", "falls asleep"])
def test_an_archived_box_keeps_its_processes_and_stores_no_page_cache_with_them(new_host, bucket, first):
    host = new_host(BOX_BUCKET=bucket).start()
    host.create_small("reader", memory="1G")
    host.sh("reader", f"head -c 8M /dev/urandom > /dev/shm/kept; {COUNTER}")
    host.sh("reader", "for n in $(seq 70); do cat /dev/shm/kept; done > cached")
    sums = host.sh("reader", "md5sum /dev/shm/kept cached")
    empty = ram.size(host.folder_of("reader"))  # That of the template.
    if first == "is put to sleep":
        host.api.sleep("reader")
    elif first == "falls asleep":
        host.api.change("reader", BoxSettings(idle="2s"))
        host.wait_for_state("reader", "asleep")
        assert ram.size(host.folder_of("reader")) < empty + (80 << 20)
    host.api.archive("reader")
    host.api.checkpoint("reader")  # This fetches its RAM, and does not run it.
    assert ram.size(host.folder_of("reader")) < empty + (80 << 20)
    assert host.sh("reader", f"{NEXT_COUNT}; md5sum /dev/shm/kept cached") == f"1\n{sums}"


@pytest.mark.heavy(seconds=30)
def test_a_start_or_a_diff_that_needs_a_damaged_chunk_fails_and_names_it(new_host, bucket):
    host = new_host(BOX_BUCKET=bucket).start()
    archived_with_a_cold_file(host, "rotten")
    box = host.api.info("rotten")
    owner = json.loads((bucket / f"boxes/{box.id}/owner.json").read_text())
    manifest = bucket / f"boxes/{box.id}/manifests/{owner['checkpoints'][box.checkpoint]['manifest']}.json"
    (page,) = bucket.glob(f"pages/*/{json.loads(manifest.read_text())['disk']['pages']['0']}")
    first = zstandard.decompress(page.read_bytes())[:32].hex()
    (bucket / f"chunks/{first[:2]}/{first}").unlink()
    assert first in host.cli("diff", "rotten", "v1", box.checkpoint, status=1).stderr
    said = host.cli("exec", "rotten", "--", "true", status=255).stderr
    assert first in said and "whole: v1" in said
    assert host.vms() == []
    host.api.restore("rotten", "v1")
    assert host.sh("rotten", "cat file") == "one"
