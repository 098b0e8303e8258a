"""The release's agent knows nothing of owners, holes, watches or a `~` in a working folder."""

import pytest

from box_client import errors
from tests.support import trees
from tests.support.waiting import until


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


@pytest.mark.heavy(seconds=30)
def test_what_the_old_agent_lacks_is_refused_until_a_restart(new_host, release):
    host = new_host(release).start()
    host.import_small_image()
    host.make("old")
    box = host.upgrade().api.box("old")
    calls = [box.processes, lambda: box.watch("/tmp"), lambda: box.start_session(["cat"], stdin=True)]
    for call in (*calls, lambda: box.run_code("1")):
        with pytest.raises(errors.Invalid, match=r"(?i)restart"):
            call()
    assert box.metrics() == box.sessions() == []
    box.restart()
    assert all(call() for call in calls) and until(box.metrics, "it has been measured")
