"""Renaming, named checkpoints, and restoring one box from another."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from box_client import errors
from box_client.client import Client
from box_client.types import AddWake, BoxSettings, ExecStart, Fork
from tests.fake.host import COUNTER, NEXT_COUNT
from tests.support.waiting import until


@pytest.fixture
def host(own_host):
    yield own_host
    for box in own_host.api.boxes():
        own_host.api.delete(box.name, purge=True)


@pytest.mark.parametrize("rest", [None, "sleep", "stop", "archive"])
def test_a_renamed_box_is_the_same_box(host, rest):
    made = host.create("before", labels=["kept"], expires="1h")
    host.sh("before", COUNTER + "echo work > file")
    host.api.add_wake("before", AddWake(when="10m", command="touch woken"))
    state = getattr(host.api, rest or "info")("before").state
    assert "box set after --expires never" in host.cli("rename", "Before", "After").stdout
    [now] = host.api.boxes(labels=["kept"], state=state)
    assert (now.name, now.id, now.url) == ("after", made.id, made.url.replace("before", "after"))
    with pytest.raises(errors.NotFound):
        host.api.info("before")
    assert host.create("before").id != made.id
    host.clock.advance(600)
    until(lambda: not host.api.wakes("after"), "its timed wake has run")
    assert host.sh("after", "cat file; hostname") == "work\nafter"
    assert rest == "stop" or host.sh("after", NEXT_COUNT) == "1"
    assert [each.details for each in host.api.events("after", kinds="renamed")] == [
        {"old": "before", "new": "after"}
    ]
    host.clock.advance(3000)
    until(lambda: [box.name for box in host.api.boxes()] == ["before"], "it has expired under its new name")
    assert host.json("recover", "after")["boxes"][0]["id"] == made.id


def test_a_bad_rename_changes_nothing_and_two_boxes_never_get_one_name(host):
    for name in ("my-a", "my-b"):
        host.create(name)
    mine = Client(host.url, host.api.create_token("renamer", boxes=["my-*"], max_boxes=2).token)
    for new, error in (("my-b", errors.NameTaken), ("my a", errors.Invalid), ("other", errors.Forbidden)):
        with pytest.raises(error):
            mine.rename("my-a", new)
    assert mine.rename("my-a", "my-a").name == "my-a"
    with ThreadPoolExecutor() as threads:
        tries = [threads.submit(mine.rename, name, "my-c") for name in ("my-a", "my-b")]
    assert sorted(type(each.exception()).__name__ for each in tries) == ["NameTaken", "NoneType"]
    assert [box.name for box in host.api.boxes()] in (["my-a", "my-c"], ["my-b", "my-c"])


def test_a_rename_ends_only_the_connections_that_lose_sight_of_the_box(host):
    host.create("team-a")
    theirs = Client(host.url, host.api.create_token("team", boxes=["team-*"]).token)
    with (
        theirs.start("team-a", ExecStart(command="cat")) as lost,
        host.api.start("team-a", ExecStart(command="head -1")) as kept,
    ):
        host.api.rename("team-a", "private")
        with pytest.raises(errors.BoxError):
            lost.wait()
        kept.write(b"still here\n")
        assert kept.wait() == 0


def test_a_checkpoints_name_works_wherever_its_id_does(host):
    host.create("dev")
    with pytest.raises(errors.NotFound, match="no checkpoint 'latest'"):
        host.api.restore("dev", "latest")
    host.sh("dev", "echo good > file")
    assert "Saved dev@v1, as dev@v1.0_rc." in host.cli("checkpoint", "dev", "--name", "V1.0_rc").stdout
    host.sh("dev", "echo newer > file")
    host.api.checkpoint("dev")
    for bad in ("v7", "auto-1", "Latest", "", "a b", "a/b", "a@b", ".", "x" * 64):
        assert "cannot name a checkpoint" in host.cli("checkpoint", "dev", "--name", bad, status=2).stderr
    assert (
        "dev@v1 is named v1.0_rc already"
        in host.cli("checkpoint", "dev", "--name", "v1.0_rc", status=1).stderr
    )
    assert [each.name for each in host.api.history("dev")] == ["v1.0_rc", None]

    host.sh("dev", "echo broken > file")
    for _ in range(2):  # Each takes an automatic checkpoint.
        assert [each.path for each in host.api.diff("dev", "latest", path="~/file").changes] == [
            "/home/agent/file"
        ]
    host.cli("fork", "dev@v1.0_rc", "copy")
    assert host.sh("copy", "cat file") == "good"
    host.cli("cp", "dev@v1.0_rc:file", host.folder / "fetched")
    assert (host.folder / "fetched").read_text() == "good\n"
    for wanted, found, text in (
        ("v1.0_rc", "v1", "good"),
        ("latest", "v2", "newer"),
        ("latest", "v2", "newer"),
    ):
        assert host.json("restore", f"dev@{wanted}")["checkpoint"] == found
        assert host.sh("dev", "cat file") == text
    host.api.delete("dev")
    host.cli("recover", "dev")
    assert "v1 (v1.0_rc)" in host.cli("history", "dev").stdout
    host.cli("forget", "dev@v1.0_rc")
    assert host.sh("dev", "box checkpoint --name v1.0_rc") == "Saved v3."
    assert "v1.0_rc" in host.sh("dev", "box history")


@pytest.mark.parametrize(("rests", "other_rests"), [(None, None), ("sleep", "archive"), ("archive", "stop")])
def test_a_box_takes_anothers_disk_and_keeps_its_own_name_and_history(host, rests, other_rests):
    made = host.create("dev", labels=["main"])
    host.sh("dev", "echo mine > file")
    host.api.checkpoint("dev")
    host.api.fork("dev", Fork(names=["best"], labels=["attempt"]))
    host.api.change("best", BoxSettings(disk="3G"))
    host.sh("best", "echo won > file")
    host.sh("dev", "echo unsaved > file")
    getattr(host.api, rests or "info")("dev")
    getattr(host.api, other_rests or "info")("best")
    done = host.api.restore("dev", source="best")
    assert done.source == f"best@{host.api.history('best')[-1].id}"
    assert (done.box.id, done.box.url, done.box.labels, done.box.disk) == (
        made.id,
        made.url,
        ["main"],
        3 << 30,
    )
    host.api.delete("best", purge=True)
    host.api.prune()
    assert host.sh("dev", "cat file; hostname") == "won\ndev"
    host.api.archive("dev")
    host.api.prune()
    assert host.api.verify(read_data=True).damaged == []
    for checkpoint, text in ((done.undo, "unsaved"), ("v1", "mine"), (done.checkpoint, "won")):
        host.api.restore("dev", checkpoint)
        assert host.sh("dev", "cat file") == text
    assert not list((host.home / "volumes").glob("scratch*"))


def test_two_boxes_can_each_take_the_others_disk_at_once(host):
    for name in ("left", "right"):
        host.sh(host.create(name).name, f"echo {name} > file")
        host.api.checkpoint(name)
    with ThreadPoolExecutor() as threads:
        list(
            threads.map(
                lambda one, other: host.api.restore(one, "v1", source=other),
                ["left", "right"],
                ["right", "left"],
            )
        )
    assert (host.sh("left", "cat file"), host.sh("right", "cat file")) == ("right", "left")
    host.wait_for_uploads()


def test_a_restore_from_another_box_needs_no_bucket(new_host, bucket):
    host = new_host().start()
    for name in ("dev", "best"):
        host.sh(host.create(name).name, f"echo {name} > file")
    host.wait_for_uploads()
    away = bucket.rename(bucket.with_name("away"))
    host.cli("restore", "dev", "--from", "best")
    assert host.sh("dev", "cat file") == "best"
    away.rename(bucket)
    host.api.delete("best", purge=True)
    host.clock.advance_until(lambda: host.api.status().upload_backlog == 0, "it is stored", 30)
    host.api.archive("dev")
    assert host.sh("dev", "cat file") == "best"


def test_a_refused_restore_from_another_box_leaves_the_processes_running(host):
    host.sh(host.create("my-dev").name, COUNTER)
    host.create("my-big", disk="4G")
    host.create("secret")
    mine = Client(host.url, host.api.create_token("restorer", boxes=["my-*"], max_disk="7G").token)
    refusals = {
        "secret": errors.Forbidden,
        "my-typo": errors.NotFound,
        "my-big@v9": errors.NotFound,
        "my-big@": errors.NotFound,
        "my-dev": errors.Invalid,
        "my-big": errors.OverQuota,
    }
    for source, error in refusals.items():
        with pytest.raises(error):
            mine.restore("my-dev", source=source)
    assert "--from OTHER@v1" in host.cli("restore", "my-dev@v1", "--from", "my-big", status=2).stderr
    assert (host.sh("my-dev", NEXT_COUNT), host.api.history("my-dev")) == ("1", [])


def test_a_box_with_a_grant_fans_out_and_keeps_the_winner_with_its_own_command(host):
    host.create("lead")
    host.create("crew")
    host.api.create_token("leading", grant="lead", boxes=["crew*"])
    script = """
        set -e
        box create crew-1 --from crew --label run=1 --expires 1h
        box exec crew-1 -- sh -c 'echo won > file'
        box restore crew --from crew-1
        box rename crew-1 crew-best
    """
    host.sh("lead", script)
    assert host.sh("lead", "box list --label run=1 | cut -d' ' -f1") == "crew-best"
    assert host.api.info("crew-best").expires_at and host.sh("crew", "cat file") == "won"
    assert host.run("lead", "box restore crew").exit_code == 2
