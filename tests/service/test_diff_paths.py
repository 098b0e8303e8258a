"""`box diff --path` never says that nothing changed in a place where it did not look."""

import pytest

from box_client import errors


def test_a_path_is_followed_through_links_and_one_that_is_on_neither_side_is_an_error(host, box):
    host.sh(box, "mkdir data; echo old > data/file; ln -s /workspace/data link", cwd="/workspace")
    host.api.checkpoint(box)
    host.sh(box, "echo new > /workspace/data/file")
    host.api.checkpoint(box)
    refusal = host.cli("diff", box, "v1", "--path", "/nope", status=1).stderr
    assert "/nope" in refusal and "No such path" in refusal
    listing = host.cli("diff", box, "v1", "v2", "--path", "/workspace/link").stdout
    assert listing.split() == ["changed", "/workspace/link/file"]
    with pytest.raises(errors.Invalid, match="not on the box's disk"):
        host.api.diff(box, "v1", "v2", "/dev/shm")
