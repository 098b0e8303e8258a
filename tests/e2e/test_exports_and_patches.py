"""The manual's pages on exports and diffs, followed on real VMs and with stock tools."""

import subprocess

import pytest

from box_client.types import Fork
from tests.support.manual import follow


@pytest.fixture
def desk(new_host):
    """A host with the box `dev`, whose notes have changed since v1."""
    host = new_host().start()
    host.create("dev", disk="100G")
    host.sh("dev", "echo before > /workspace/notes.md")
    host.api.checkpoint("dev")
    host.sh("dev", "echo after > /workspace/notes.md")
    return host


@pytest.mark.heavy(seconds=50)
def test_a_box_is_exported_imported_and_opened_without_box(desk):
    follow(desk, "export", "Exports")
    for name in ("copy", "twin"):
        identity = desk.sh(name, "cat /workspace/notes.md /etc/machine-id; hostname").split()
        assert identity == ["after", desk.api.info(name).id, name]
        desk.api.delete(name, purge=True)

    assert follow(desk, "export", "Opening an export without Box") == "after\n"
    disk = (desk.folder / "disk.raw").stat()
    assert disk.st_size == 100 << 30 and disk.st_blocks * 512 < 3 << 30
    subprocess.run(["qemu-img", "compare", "-q", "disk.raw", "disk.qcow2"], cwd=desk.folder, check=True)
    subprocess.run(["e2fsck", "-fn", "disk.raw"], cwd=desk.folder, check=True, capture_output=True)
    desk.cli("import", desk.folder / "edited.box", "repacked")
    assert desk.sh("repacked", "cat /workspace/notes.md") == "after"


@pytest.mark.heavy(seconds=30)
def test_a_fork_is_compared_with_its_parent_and_its_patch_is_applied(desk):
    desk.api.checkpoint("dev")
    desk.api.fork("dev", Fork(names=["try-1"]))
    desk.sh("try-1", "cd /workspace; echo fixed > notes.md; ln -s notes.md link; echo same > same")
    desk.sh("dev", "echo same > /workspace/same")
    listed = follow(desk, "diff", "Diffs").replace("/workspace/", "").splitlines()
    assert listed[-5:] == [
        *("added    link", "changed  notes.md"),
        *("added    link", "changed  notes.md", "added    same"),
    ]
    desk.cli("cp", "dev:/workspace", project := desk.folder / "project")
    follow(desk, "diff", "Patches")
    assert (project / "link").read_text() == "fixed\n"
