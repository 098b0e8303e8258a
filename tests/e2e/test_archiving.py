from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.host import COUNTER, NEXT_COUNT
from tests.support.waiting import until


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


def test_a_long_sleep_archives_a_box_unless_the_bucket_has_lost_part_of_it(new_host, bucket):
    host = new_host(BOX_BUCKET=bucket).start()
    host.create("dozing")
    host.api.checkpoint("dozing", wait=True)
    before = set(bucket.glob("chunks/*/*"))
    host.sh("dozing", "head -c 3M /dev/urandom > file; sha256sum file > sum")
    host.api.stop("dozing")
    host.wait_for_uploads()
    (set(bucket.glob("chunks/*/*")) - before).pop().unlink()
    assert "box verify" in host.cli("archive", "dozing", status=1).stderr
    assert host.state("dozing") == "stopped"
    assert "Mended dozing@auto-1" in host.cli("verify").stdout
    host.stop()

    host.env["BOX_ARCHIVE_AFTER"] = "2s"
    host.start().wait_for_state("dozing", "archived")
    host.sh("dozing", "sha256sum -c sum")


@pytest.mark.parametrize("while_it_is", ["stored", "checked"])
def test_forgetting_an_old_checkpoint_does_not_fail_an_archive(new_host, s3, proxy, while_it_is):
    variables = s3.new_bucket()
    host = new_host(**{**variables, "AWS_ENDPOINT_URL": proxy.url}).start()
    box_id = host.create_small("hasty").id
    host.api.checkpoint("hasty", wait=True)
    ((manifest,),) = host.catalog("select manifest from checkpoints")
    held = "/manifests/" if while_it_is == "stored" else f"/manifests/{manifest}"
    with ThreadPoolExecutor() as threads, proxy.holding(held) as is_holding:
        for text in ("old", "new"):
            host.sh("hasty", f"echo {text} > file")
            host.api.checkpoint("hasty")
        archiving = threads.submit(host.api.archive, "hasty")
        until(lambda: is_holding() and "Storing hasty in the bucket" in host.api.progress(), "it is held up")
        if while_it_is == "stored":
            host.api.forget("hasty", "v2")
        else:
            host.api.forget("hasty", "v1")
            name, prefix = variables["BOX_BUCKET"].removeprefix("s3://").split("/", 1)
            key = f"{prefix}/boxes/{box_id}/manifests/{manifest}.json"
            s3.client.delete_object(Bucket=name, Key=key)  # As a prune would.
    assert archiving.result().state == "archived"
    assert host.sh("hasty", "cat file") == "new"


@pytest.mark.parametrize("archived", [False, True])
def test_the_other_backend_is_refused_with_the_way_to_move(new_host, archived):
    host = new_host().start()
    host.create("mover")
    host.sh("mover", "echo kept > file")
    host.api.stop("mover")
    if archived:
        host.api.archive("mover")
    until(lambda: host.api.status().upload_backlog == 0, "it is stored")
    host.stop()
    host.catalog("update facts set value = 'tank/box' where name = 'zfs_dataset'")
    if archived:
        assert host.start().sh("mover", "cat file") == "kept"
    else:
        refusal = host.cli("serve", status=2).stderr
        assert "BOX_ZFS_DATASET=tank/box" in refusal
        assert "box archive NAME" in refusal
