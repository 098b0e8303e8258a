import pytest

from tests.support.host import COUNTER, NEXT_COUNT
from tests.support.waiting import until

pytestmark = pytest.mark.heavy(seconds=70)


def files_of(host, box_id):
    return [
        path for folder in ("volumes", "machines", "memories") for path in (host.home / folder).glob(box_id)
    ]


def test_an_archived_box_leaves_the_host_and_comes_back_with_its_processes(new_host, s3, proxy):
    host = new_host(**{**s3.new_bucket(), "AWS_ENDPOINT_URL": proxy.url}).start()
    box_id = host.create("away").id
    host.sh("away", f"echo one > file; {COUNTER}")
    host.api.checkpoint("away", memory=True)
    assert host.sh("away", f"echo two > file; {NEXT_COUNT}") == "1"
    assert host.json("archive", "away")["state"] == "archived"
    assert (files_of(host, box_id), host.vms(), host.api.info("away").size_on_host) == ([], [], 0)
    assert "only disk" in host.cli("forget", f"away@{host.api.info('away').checkpoint}", status=1).stderr
    host.stop()
    host.start()

    proxy.refuse = lambda request: (503, "SlowDown") if "/chunks/" in request.path else None
    assert "SlowDown" in host.cli("exec", "away", "--", "true", status=255).stderr
    assert host.state("away") == "archived"

    fetched, shown = [], set()

    def watch(request):
        if "/chunks/" in request.path and request.command == "GET":
            fetched.append(request.path)
            shown.update(host.api.progress() if len(fetched) % 10 == 0 else ())

    proxy.refuse = watch
    assert host.ssh("away", f"cat file; {NEXT_COUNT}").stdout.split() == ["two", "2"]
    assert any("away@" in line for line in shown)
    # The image and the tools disk, which the host still has, are over 700 chunks.
    assert 0 < len(fetched) < 300

    host.api.restore("away", "v1")
    assert host.sh("away", f"cat file; {NEXT_COUNT}").split() == ["one", "1"]


def test_a_box_moves_between_hosts_by_archive_and_recover(new_host, bucket):
    here, there = new_host(BOX_BUCKET=bucket).start(), new_host(BOX_BUCKET=bucket).start()
    here.create("nomad")
    here.sh("nomad", COUNTER)
    until(lambda: any(bucket.glob("boxes/*/owner.json")), "the bucket knows of it")
    assert "box archive nomad" in there.cli("recover", "nomad", status=1).stderr
    here.cli("archive", "nomad")
    there.cli("recover", "nomad")
    assert there.sh("nomad", NEXT_COUNT) == "1"
    assert "has moved" in here.cli("exec", "nomad", "--", "true", status=255).stderr
    there.cli("archive", "nomad")
    here.cli("recover", "nomad")
    assert here.sh("nomad", NEXT_COUNT) == "2"
