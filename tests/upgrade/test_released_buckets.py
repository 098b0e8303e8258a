"""Buckets that the release started outside BOX_HOME: carried on by their home, and recovered by a new one."""

import shutil
import subprocess

import pytest

from box_client import Client
from box_client.types import Recover
from tests.support import small_image
from tests.support.host import COUNTER, NEXT_COUNT
from tests.upgrade.release import kept_in

ENCRYPTED = {"BOX_PASSPHRASE": "open sesame"}


def copy_of_bucket(variables, s3, folder):
    """The variables for it."""
    if not str(source := variables["BOX_BUCKET"]).startswith("s3://"):
        return variables | {"BOX_BUCKET": shutil.copytree(source, folder)}
    copy = s3.new_bucket()
    old, new = (each.split("/")[2] for each in (source, copy["BOX_BUCKET"]))
    for page in s3.client.get_paginator("list_objects_v2").paginate(Bucket=old):
        for each in page["Contents"]:
            s3.client.copy_object(Bucket=new, Key=each["Key"], CopySource=f"{old}/{each['Key']}")
    return variables | copy


@pytest.mark.heavy(seconds=70)
@pytest.mark.parametrize(
    ("store", "sealing"),
    [
        pytest.param("folder", {}, id="plain folder"),
        pytest.param("s3", ENCRYPTED, id="encrypted s3"),
        pytest.param("s3", {}, id="plain s3"),
        pytest.param("folder", ENCRYPTED, id="encrypted folder"),
    ],
)
def test_a_bucket_needs_no_new_setting_and_gives_all_back(
    store, sealing, new_host, release, site, s3, tmp_path
):
    if store == "s3":
        release.install_s3_client()
    variables = (s3.new_bucket() if store == "s3" else {"BOX_BUCKET": tmp_path / "bucket"}) | sealing
    home = new_host(release, **variables).start()
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", home.folder / "key"], check=True)
    home.cli("key", "add", home.folder / "key.pub")
    token = home.json("token", "create", "laptop")["token"]
    host_key = home.json("status")["ssh_host_key"]
    home.import_small_image()
    for name in ("kept", "archived", "deleted"):
        home.make(name, "--env=MODE=old")
        home.shell(name, f"echo {name} > /workspace/file; {COUNTER}")
    site.bind(home, "kept")
    home.cli("service", "add", "kept", "idler", "--", "/.box/bin/busybox", "sleep", "1d")
    home.cli("wake-at", "kept", "0 9 29 2 1", "--timezone=Europe/Paris")
    home.cli("checkpoint", "kept", "--memory", "--wait")
    home.shell("kept", "echo later > /workspace/file")
    home.cli("sleep", "kept")
    home.cli("archive", "archived")
    home.cli("delete", "deleted", "--yes")
    home.wait_for_uploads()
    routes = [f"boxes/kept/{what}" for what in ("checkpoints", "wakes", "network")]
    before = [home.answer(route) for route in routes]
    home.stop()

    # From a copy, which today's code has not touched.
    heir = new_host(**copy_of_bucket(variables, s3, tmp_path / "copy")).start()
    recovered = heir.api.recover(Recover(take_over=True))
    assert sorted(box.name for box in recovered.boxes) == ["archived", "kept"]
    assert recovered.problems == []
    assert kept_in(before, [heir.answer(route) for route in routes]) == before
    shutil.copy(home.folder / "key", heir.folder)
    assert heir.ssh("kept", "cat /workspace/file; echo $MODE").stdout.split() == ["later", "old"]
    assert [service.name for service in heir.api.services("kept")] == ["idler"]
    if sealing:
        assert site.admits(heir, "kept")
        with Client(heir.url, token) as laptop:
            assert laptop.status().ssh_host_key == host_key
    else:
        assert [(secret.name, secret.missing) for secret in heir.api.secrets("kept")] == [("TOKEN", True)]
    heir.api.restore("kept", "v1")
    for name in ("kept", "archived"):
        assert heir.sh(name, f"cat /workspace/file; {NEXT_COUNT}").split() == [name, "1"]
    assert not heir.api.recover(Recover(name="deleted")).problems
    assert heir.sh("deleted", "cat /workspace/file") == "deleted"
    heir.lose()

    home.upgrade()
    assert home.api.status().bucket_is_encrypted == bool(sealing)
    assert home.sh("kept", f"echo upgraded > /workspace/file; {NEXT_COUNT}") == "1"
    assert home.api.checkpoint("kept", wait=True).durable
    home.cli("prune")
    assert home.sh("archived", NEXT_COUNT) == "1"
    home.wait_for_uploads()
    assert home.json("verify", "--read-data")["damaged"] == []
    if sealing:
        home.cli("passphrase", "change", input="another")
        variables["BOX_PASSPHRASE"] = home.env["BOX_PASSPHRASE"] = "another"
    home.stop()
    assert home.start().api.checkpoint("kept", wait=True).durable
    home.wait_for_uploads()
    home.lose()

    # The upgrade has stored what the release kept only on the host.
    heir = new_host(**variables).start()
    recovered = heir.api.recover(Recover(take_over=True))
    assert (recovered.problems, recovered.images) == ([], [small_image.NAME])
    assert heir.sh("kept", "cat /workspace/file") == "upgraded"
    commands = [event.details["command"] for event in heir.api.events("kept", kinds=["command"])]
    assert any("echo later" in command for command in commands) == bool(sealing)
