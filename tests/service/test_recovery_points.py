"""The bucket follows a running box closely, and its history shows nothing of that."""

import json

from box_storage.volumes import layers
from tests.support.marks import also_on_qemu
from tests.support.waiting import until


def current_in(bucket):
    (owner,) = bucket.glob("boxes/*/owner.json")
    return json.loads(owner.read_text())["current"]


def write_and_wait(host, bucket, name, command):
    before = current_in(bucket)
    host.sh(name, f"{command}; sync")
    until(lambda: current_in(bucket) != before and not host.api.info(name).behind_seconds, "it is stored")


@also_on_qemu()
def test_flushed_writes_outlive_the_host_with_no_checkpoint_freeze_or_pile_of_layers(new_host, bucket):
    old = new_host(BOX_BUCKET=bucket, BOX_SYNC_INTERVAL="1s").start()
    old.create_small("busy")
    old.api.checkpoint("busy", wait=True)
    for number in range(10):
        write_and_wait(old, bucket, "busy", f"echo {number} >> file; head -c 300K /dev/urandom > noise")
    assert [each.id for each in old.api.history("busy")] == ["v1"] and old.api.info("busy").checkpoint == "v1"
    assert "no checkpoint" in old.cli("restore", f"busy@{current_in(bucket)}", status=1).stderr
    until(lambda: len(old.catalog("select id from checkpoints")) == 2, "only the newest point is left")
    head = old.disk_of("busy")
    assert len(layers.chain(head.parent, head.name)) <= 11
    old.lose()

    new = new_host(BOX_BUCKET=bucket).start()
    new.cli("prune")
    assert "Recovered busy at auto-1" in new.cli("recover", "--take-over").stdout
    assert new.sh("busy", "cat file").split() == list(map(str, range(10)))
    assert [(each.id, each.parent) for each in new.api.history("busy")] == [("v1", None), ("auto-1", "v1")]
    assert new.api.checkpoint("busy", wait=True).durable and new.api.verify().damaged == []


def test_by_default_a_write_is_on_its_way_in_well_under_30_seconds(new_host, bucket):
    host = new_host(BOX_BUCKET=bucket).start()
    host.create("box")
    host.api.checkpoint("box", wait=True)
    host.sh("box", "echo work > file; sync")
    assert 0 < host.api.info("box").behind_seconds < 15
    assert "behind" in host.cli("info", "box").stdout
    host.clock.advance(15)
    until(lambda: current_in(bucket) == "point-1", "it is stored", 10)
    until(lambda: "up to date" in host.cli("info", "box").stdout, "it says so")


def test_a_point_does_not_outrank_a_later_restore_and_counts_towards_the_next_size(new_host, bucket):
    old = new_host(BOX_BUCKET=bucket, BOX_SYNC_INTERVAL="1s").start()
    old.create("box")
    old.sh("box", "echo wanted > file")
    old.api.checkpoint("box", wait=True)
    write_and_wait(old, bucket, "box", "echo unwanted > file; head -c 3M /dev/urandom > noise")
    assert old.api.checkpoint("box").size >= 3 << 20
    write_and_wait(old, bucket, "box", "echo worse > file")
    old.api.sleep("box")
    old.api.restore("box", "v1")
    until(lambda: current_in(bucket) == "v1" and not old.api.status().upload_backlog, "the bucket knows")
    until(
        lambda: not old.catalog("select id from checkpoints where id like 'point%'"), "the points have gone"
    )
    old.lose()
    new = new_host(BOX_BUCKET=bucket).start()
    new.cli("recover", "--take-over")
    assert new.sh("box", "cat file") == "wanted"


def test_while_the_bucket_is_away_points_do_not_pile_up_and_info_says_how_far_behind(new_host, s3, proxy):
    host = new_host(**{**s3.new_bucket(), "AWS_ENDPOINT_URL": proxy.url}).start()
    host.create("box")
    host.api.checkpoint("box", wait=True)
    proxy.refuse = lambda request: (403, "AccessDenied")
    for number in range(1, 5):
        host.sh("box", f"echo {number} > file; sync")
        host.clock.advance(20)
        until(lambda: host.api.status().last_upload_error, "an upload is waiting")
    assert host.api.info("box").behind_seconds >= 80
    assert host.api.status().upload_backlog <= 1
    proxy.refuse = lambda request: None
    host.clock.advance_until(lambda: host.api.info("box").behind_seconds == 0, "it has caught up", 5)


def test_boxes_that_change_nothing_make_no_request_and_their_host_watches_one_object(new_host, s3, proxy):
    host = new_host(**{**s3.new_bucket(), "AWS_ENDPOINT_URL": proxy.url}).start()
    asked = []
    proxy.refuse = lambda request: asked.append(f"{request.command} {request.path.rpartition('/')[2]}")

    def pass_looks(count):
        asked.clear()
        host.clock.advance_until(lambda: asked.count("GET take-overs.json") >= count, "it has looked", 10)

    for name in ("one", "two"):
        host.create(name)
        host.api.checkpoint(name, wait=True)
    pass_looks(3)  # The first look is followed by a check of each box.
    pass_looks(5)
    assert set(asked) == {"GET take-overs.json"}


def test_an_idle_box_is_stopped_soon_after_a_take_over(new_host, bucket):
    old, new = new_host(BOX_BUCKET=bucket).start(), new_host(BOX_BUCKET=bucket).start()
    old.create("box")
    old.api.checkpoint("box", wait=True)
    for name in ("first", "box"):  # By the second, it has looked before.
        if name == "first":
            old.create(name)
            old.api.checkpoint(name, wait=True)
        new.cli("recover", name, "--take-over")
        old.clock.advance(30)
        old.wait_for_state(name, "stopped")


def test_there_are_none_if_they_are_turned_off(new_host):
    host = new_host(BOX_SYNC_INTERVAL="never").start()
    host.create("box")
    host.sh("box", "echo work > file; sync")
    host.clock.advance_until(lambda: host.api.history("box"), "the usual checkpoint is taken", 20)
    assert host.catalog("select next_point from boxes") == [(1,)]


def test_a_point_does_not_come_back_when_the_checkpoints_after_it_are_forgotten(new_host, s3, proxy):
    variables = s3.new_bucket()
    old = new_host(**{**variables, "AWS_ENDPOINT_URL": proxy.url}, BOX_SYNC_INTERVAL="1s").start()
    old.create("box")
    old.sh("box", "echo wanted > file")
    old.api.checkpoint("box", wait=True)
    old.sh("box", "echo unwanted > file; sync")
    until(lambda: old.api.info("box").behind_seconds == 0, "a point is stored")
    proxy.refuse = lambda request: (403, "AccessDenied")
    old.api.stop("box")
    old.api.restore("box", "v1")
    for each in old.api.history("box")[:0:-1]:
        old.api.forget("box", each.id)
    proxy.refuse = lambda request: None
    old.api.archive("box")
    new = new_host(**variables).start()
    new.cli("recover")
    assert new.sh("box", "cat file") == "wanted"
