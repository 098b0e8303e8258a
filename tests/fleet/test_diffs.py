"""A diff of two boxes that are on different hosts, through a third."""

import pytest

from box_client import errors
from box_client.client import Client
from box_client.types import CreateBox


def test_boxes_on_two_hosts_are_compared_for_a_caller_who_may_read_both(trio):
    a, _, c = trio
    a.create("dev", host="a")
    a.sh("dev", "echo old | tee notes same", cwd="/workspace")
    a.api.create(CreateBox(name="far", source="dev", host="b"))
    a.sh("far", "echo new > notes; echo old > same", cwd="/workspace")
    found = c.api.diff("dev", other="far", path="/workspace", patch=True)
    assert (found.other, [each.path for each in found.changes]) == ("far", ["/workspace/notes"])
    assert found.patch.endswith("-old\n+new\n")
    assert c.cli("diff", "far@latest", "dev", "--path", "/workspace").stdout == "changed  /workspace/notes\n"
    assert [c.api.info(name).host for name in ("dev", "far")] == ["a", "b"]
    with pytest.raises(errors.Forbidden):
        Client(c.url, c.api.create_token("narrow", boxes=["dev"]).token).diff("dev", other="far")
