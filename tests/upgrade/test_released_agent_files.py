"""The release's agent knows nothing of owners, holes or a `~` in a working folder."""

import pytest

from tests.support import trees


@pytest.mark.heavy(seconds=30)
def test_files_work_in_a_box_with_its_old_agent(new_host, release, tmp_path):
    host = new_host(release).start()
    host.import_small_image()
    host.make("old")
    host.upgrade().sh("old", "cd /.box/usr/lib/python3*/box_guest && test ! -e clock.py")
    box = host.api.box("old")
    source = trees.with_holes(tmp_path / "source/holes", 100 << 30, [1 << 30])
    box.upload(source.parent, "~/in")
    folder = box.make_folder("~/out")
    box.move_file("~/in/holes", "~/out/holes")
    box.remove_file("~/in")
    (entry,) = box.list_folder("~/out")
    assert host.sh("old", "pwd; echo $USER", cwd="~/out").split() == [folder.path, entry.owner]
    box.download("~/out/holes", copy := tmp_path / "copy")
    assert (entry.size, copy.stat().st_size) == (100 << 30, 100 << 30) and trees.room(copy) < 1 << 20
