from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.waiting import until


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

    host.env["BOX_ARCHIVE_AFTER"] = "1d"
    host.start().clock.advance(86400)
    host.pass_time_until_state("dozing", "archived")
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
