"""The manual's steps for adding a colleague, rotating their key and removing them, run as written."""

import subprocess

import pytest

from box_client import errors
from box_client.types import CreateBox
from tests.support.fleet import client
from tests.support.host import SMALL
from tests.support.manual import follow


def test_a_colleague_is_added_gets_a_new_key_and_is_removed(new_host):
    def logs_in(key):
        first = ["-oIdentityAgent=none", f"-oIdentityFile={host.folder / key}"]
        others = [each for each in options if not each.startswith("-oIdentityFile")]
        argv = ["ssh", *first, *others, "alice-dev@127.0.0.1", "true"]
        return subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True).returncode == 0

    host = new_host().start()
    options = host.ssh_options()
    for key, comment in (("alice", "alice@old-laptop"), ("alice-new", "alice@new-laptop")):
        subprocess.run(
            ["ssh-keygen", "-qted25519", "-N", "", "-C", comment, "-f", host.folder / key], check=True
        )

    alice = client(host, follow(host, "operations", "Adding a colleague").split()[0])
    alice.create(CreateBox(name="alice-dev", **SMALL))
    assert logs_in("alice")
    said = follow(host, "operations", "Adding a colleague", 1)
    for part in ("1 of 5 running", "box=alice-dev", "(token alice: alice@old-laptop)", "10 running"):
        assert part in said

    renewed = client(host, follow(host, "operations", "Rotating a key").split()[-1])
    assert (logs_in("alice"), logs_in("alice-new"), renewed.info("alice-dev").state) == (
        False,
        True,
        "running",
    )
    with pytest.raises(errors.Unauthorized):
        alice.boxes()

    assert "alice-dev" in follow(host, "operations", "Removing them again")
    assert "alice" not in host.cli("key", "list").stdout
    assert [box.name for box in host.api.deleted_boxes()] == ["alice-dev"]
    with pytest.raises(errors.Unauthorized):
        renewed.boxes()
