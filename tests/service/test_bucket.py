import json
import shutil
from concurrent.futures import ThreadPoolExecutor

from box_client.types import Fork, NetworkPolicy
from tests.support.cold_files import wait_until_fetched
from tests.support.host import COUNTER, NEXT_COUNT
from tests.support.marks import also_on_qemu
from tests.support.waiting import until


def stored_box(host, name, *contents, **settings):
    host.create_small(name, **settings)
    for content in contents:
        host.sh(name, f"echo {content} > file")
        assert host.api.checkpoint(name, content, wait=True).durable


def damage(bucket, box_id, checkpoint, part=lambda manifest: manifest["disk"]):
    """Spoils the page that only this checkpoint has."""
    entry = json.loads((bucket / f"boxes/{box_id}/owner.json").read_text())["checkpoints"][checkpoint]
    manifest = json.loads((bucket / f"boxes/{box_id}/manifests/{entry['manifest']}.json").read_text())
    (page,) = bucket.glob(f"pages/*/{part(manifest)['pages']['0']}")
    page.unlink()
    page.write_bytes(b"rot")


@also_on_qemu(seconds=20)
def test_a_dead_bucket_delays_nothing_and_the_backlog_drains_when_it_returns(new_host, s3, proxy, driver):
    host = new_host(**{**s3.new_bucket(), "AWS_ENDPOINT_URL": proxy.url}).start()
    proxy.flowing.clear()
    host.create_small("patient")
    host.sh("patient", "echo one > file")
    assert not host.api.checkpoint("patient").durable
    host.api.sleep("patient")
    host.api.restore("patient", "v1")
    host.create_small("brief")
    host.api.delete("brief")

    proxy.refuse = lambda request: (503, "SlowDown")
    proxy.flowing.set()
    until(lambda: "SlowDown" in host.cli("status").stdout, "status shows the error")
    others = 2 if driver == "qemu" else 1  # The last of "brief", and the image that a real VM needed.
    assert host.json("status")["upload_backlog"] == len(host.api.history("patient")) + others
    host.kill()
    host.start()
    assert host.sh("patient", "cat file") == "one"

    proxy.refuse = lambda request: None
    assert host.json("checkpoint", "patient", "--wait")["durable"]
    assert all(each.durable for each in host.api.history("patient"))
    until(lambda: host.api.status().last_upload_error is None, "the error has cleared")


@also_on_qemu()
def test_a_displaced_host_stops_the_box_keeps_its_work_and_writes_no_history(new_host, bucket):
    old, new = new_host(BOX_BUCKET=bucket).start(), new_host(BOX_BUCKET=bucket).start()
    stored_box(old, "moved", "stored")
    old.sh("moved", "echo unuploaded > file")
    assert "--take-over" in new.cli("recover", "moved", status=1).stderr
    new.cli("recover", "moved", "--take-over")
    new.sh("moved", "echo carried-on >> file")
    new.api.checkpoint("moved", "theirs", wait=True)
    new.stop()  # So that it stores nothing more.
    owner = bucket / f"boxes/{old.api.info('moved').id}/owner.json"
    history = owner.read_bytes()

    assert "taken it over" in old.cli("checkpoint", "moved", "--wait", status=1).stderr
    old.wait_for_state("moved", "stopped")
    assert "taken it over" in old.cli("status").stdout
    assert "box create NEW --from moved" in old.cli("exec", "moved", "--", "true", status=255).stderr
    old.cli("create", "rescued", "--from", "moved")
    assert old.sh("rescued", "cat file") == "unuploaded"
    old.api.delete("moved")
    until(lambda: old.catalog("select name from boxes") == [("rescued",)], "the deletion is settled")
    assert owner.read_bytes() == history

    old.cli("recover", "moved", "--take-over")
    assert old.sh("moved", "cat file").split() == ["stored", "carried-on"]


def test_a_drill_claims_nothing_and_its_copy_has_the_whole_history(new_host, bucket):
    home, drill = new_host(BOX_BUCKET=bucket).start(), new_host(BOX_BUCKET=bucket).start()
    stored_box(home, "real", "one", "two")
    drill.cli("recover", "real", "--as", "practice")
    assert drill.sh("practice", "cat file; hostname").split() == ["two", "practice"]
    drill.api.restore("practice", "v1")
    assert drill.sh("practice", "cat file") == "one"
    assert drill.api.checkpoint("practice", wait=True).id == "v3"
    drill.wait_for_uploads()
    assert home.api.checkpoint("real", wait=True).id == "v3"
    assert "already a box" in drill.cli("recover", "real", "--as", "practice", status=1).stderr
    assert "It holds: practice, real" in drill.cli("recover", "unreal", status=1).stderr


def test_a_second_recovery_brings_back_no_key_that_was_removed(new_host, bucket):
    lost = new_host(BOX_BUCKET=bucket).start()
    lost.ssh_options()  # Adds a key.
    stored_box(lost, "first", "one")
    stored_box(lost, "second", "one")
    lost.lose()
    host = new_host(BOX_BUCKET=bucket).start()
    assert host.json("recover", "first", "--take-over")["keys"] == 1
    host.api.remove_key(host.api.keys()[0].fingerprint)
    assert [box["name"] for box in host.json("recover", "--take-over")["boxes"]] == ["second"]
    assert host.api.keys() == []


def test_damaged_memory_does_not_make_a_fetch_pass_over_a_whole_disk(new_host, bucket):
    lost = new_host(BOX_BUCKET=bucket).start()
    box = lost.create_small("dazed")
    for content in ("one", "two", "three"):
        lost.sh("dazed", f"echo {content} > file")
        lost.api.checkpoint("dazed", memory=content == "two", wait=True)
    lost.lose()
    damage(bucket, box.id, "v2", lambda manifest: manifest["vm"]["files"]["devices"])
    damage(bucket, box.id, "v3")

    host = new_host(BOX_BUCKET=bucket).start()
    problems = host.json("recover", "--take-over", "--fetch", status=1)["problems"]
    assert sorted(each["name"] for each in problems) == ["dazed@v2", "dazed@v3"]
    assert host.sh("dazed", "cat file") == "two"


@also_on_qemu()
def test_recovery_brings_back_what_it_can_and_lists_the_rest(new_host, bucket):
    lost = new_host(BOX_BUCKET=bucket).start()
    stored_box(lost, "steady", "one", idle="never")
    stored_box(lost, "scarred", "one", "two")
    stored_box(lost, "deleted", "one")
    stored_box(lost, "future")
    ids = {box.name: box.id for box in lost.api.boxes()}
    lost.api.delete("deleted")
    until(lambda: len(lost.catalog("select id from boxes")) == 3, "the deletion is settled")
    lost.lose()
    damage(bucket, ids["scarred"], "v2")
    (bucket / f"boxes/{ids['future']}/owner.json").write_text('{"format": 99}')

    host = new_host(BOX_BUCKET=bucket).start()
    done = host.json("recover", "--take-over", "--fetch", status=1)
    assert sorted(box["name"] for box in done["boxes"]) == ["scarred", "steady"]
    problems = {problem["name"]: problem["message"] for problem in done["problems"]}
    assert problems.keys() == {"scarred@v2", ids["future"]}
    assert "Upgrade Box" in problems[ids["future"]]
    host.wait_for_state("steady", "running")
    assert host.sh("scarred", "cat file") == "one"
    assert "v2 is damaged" in host.api.info("scarred").notice
    assert host.api.checkpoint("scarred", wait=True).id == "v3"
    host.cli("recover", "deleted")
    assert host.sh("deleted", "cat file") == "one"


@also_on_qemu()
def test_a_restore_that_finds_damage_at_once_says_so_and_leaves_the_box_as_it_was(new_host, bucket):
    host = new_host(BOX_BUCKET=bucket).start()
    stored_box(host, "source", "one", "two")
    host.cli("recover", "source", "--as", "copy")
    host.wait_for_uploads()
    host.sh("copy", f"echo present > file; {COUNTER}")
    wait_until_fetched(host, "copy")
    damage(bucket, host.api.info("source").id, "v1")
    assert "copy@v1 cannot be read" in host.cli("restore", "copy@v1", status=1).stderr
    assert host.sh("copy", f"cat file; {NEXT_COUNT}").split() == ["present", "1"]
    assert host.api.info("copy").fetched == 1


@also_on_qemu()
def test_the_default_bucket_is_said_to_be_no_backup_and_is_refilled_when_adopted(new_host):
    host = new_host(BOX_BUCKET="").start()
    host.create_small("local")
    assert "no backup" in host.cli("checkpoint", "local", "--wait").stderr
    assert "no backup" in host.cli("status").stdout
    host.stop()
    shutil.rmtree(host.home / "bucket")
    assert "has been emptied" in host.start().cli("verify", status=1).stderr
    assert "has been emptied" in host.cli("doctor", status=1).stdout
    assert not (host.home / "bucket").exists()
    assert "Mended local@v1" in host.cli("verify", "--adopt").stdout
    host.cli("recover", "local", "--as", "again")
    assert host.api.restore("again", "v1").checkpoint == "v1"


def test_forgetting_a_checkpoint_during_its_upload_is_no_failure(new_host, s3, proxy):
    host = new_host(**{**s3.new_bucket(), "AWS_ENDPOINT_URL": proxy.url}).start()
    host.create_small("hasty")
    with proxy.holding("/chunks/") as is_holding:
        host.api.checkpoint("hasty", memory=True)
        until(is_holding, "its disk is being stored")
        host.api.forget("hasty", "v1")
    assert host.api.checkpoint("hasty", wait=True).durable
    assert "upload failed" not in host.log.read_text()


def test_a_fork_gets_a_policy_that_was_tightened_while_its_disk_was_fetched(new_host, s3, proxy):
    host = new_host(**{**s3.new_bucket(), "AWS_ENDPOINT_URL": proxy.url}).start()
    stored_box(host, "source", "one")
    host.api.stop("source")
    host.api.archive("source")
    with ThreadPoolExecutor() as threads, proxy.holding("/manifests/") as is_holding:
        forking = threads.submit(host.api.fork, "source", Fork(names=["copy"], checkpoint="v1"))
        until(is_holding, "the download has begun")
        host.api.set_network("source", NetworkPolicy(mode="off"))
    forking.result()
    assert host.api.network("copy").mode == "off"
