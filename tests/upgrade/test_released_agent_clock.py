"""The release's agent cannot be asked to correct its clock, so a command does it."""

import pytest

from tests.support.clocks import is_right, needs_root, pause_for_lack_of_room, volume_on_small_disk


@pytest.mark.heavy(seconds=40)
@needs_root
def test_the_clock_of_a_box_with_its_old_agent_is_corrected(new_host, release):
    host = new_host(release).start()
    host.import_small_image()
    host.make("old")
    with volume_on_small_disk(host, "old") as folder:
        host.upgrade().sh("old", "cd /.box/usr/lib/python3*/box_guest && test ! -e clock.py")
        pause_for_lack_of_room(host, "old", folder)
        assert is_right(host, "old")
