import subprocess

import pytest

from tests.support import small_image
from tests.support.host import COUNTER, NEXT_COUNT
from tests.support.waiting import until


def test_a_copied_home_leaves_the_originals_vms_alone_and_a_moved_one_takes_them_along(new_host):
    original, copy = new_host().start(), new_host()
    original.create_small("live")
    original.sh("live", COUNTER)
    original.wait_for_uploads()
    subprocess.run(["cp", "-a", original.home, copy.home])
    for flags in ([], ["--moved"]):
        assert f"is a copy of {original.home}" in copy.cli("serve", *flags, status=2, timeout=60).stderr
    copy.start("--as-copy")
    assert "This BOX_HOME is a copy" in copy.cli("status").stdout
    copy.cli("delete", "live", "--yes", "--purge")
    assert original.sh("live", NEXT_COUNT) == "1"

    original.api.sleep("live")
    original.stop()
    original.home = original.home.rename(original.folder / "moved")
    original.env["BOX_HOME"] = str(original.home)
    assert original.start().sh("live", NEXT_COUNT) == "2"
    assert original.api.checkpoint("live", wait=True).durable


@pytest.mark.heavy(seconds=25)
def test_images_and_trails_come_back_from_an_encrypted_bucket_under_a_changed_passphrase(new_host, tmp_path):
    bucket = tmp_path / "sealed"
    lost = new_host(BOX_BUCKET=bucket, BOX_PASSPHRASE="first").start()
    lost.create_small("kept")
    lost.sh("kept", "echo memorable")
    lost.api.import_image("unused", small_image.archive())
    lost.api.checkpoint("kept", wait=True)
    lost.wait_for_uploads()
    lost.cli("prune")
    images, events = lost.json("image", "list"), lost.json("events", "kept", "--kind", "command")
    assert "memorable" in str(events)
    assert "arguments" in lost.cli("passphrase", "change", "second", status=2).stderr
    lost.cli("passphrase", "change", input="\ufeffsecond\r\n")
    lost.lose()

    host = new_host(BOX_BUCKET=bucket, BOX_PASSPHRASE="second").start()
    assert "Recovered the image unused" in host.cli("recover", "--take-over").stdout
    assert host.json("image", "list") == images
    assert host.json("events", "kept", "--kind", "command") == events
    host.create("fresh", image="unused")
    assert host.sh("fresh", "hostname") == "fresh"

    for name in ("kept", "fresh"):
        host.api.delete(name, purge=True)
    host.api.prune()
    assert host.api.verify().damaged == []
    next(bucket.glob("chunks/*/*")).unlink()
    assert "Mended image" in host.cli("verify").stdout
    for name in ("small", "unused"):
        host.api.remove_image(name)
    host.wait_for_uploads()
    until(lambda: host.api.prune() and not list(bucket.glob("chunks/*/*")), "their room is freed")
