"""A box's clock stays within a second of the host's."""

import pytest

from tests.support.clocks import (
    is_right,
    needs_root,
    pause_for_lack_of_room,
    put_forward,
    volume_on_small_disk,
)
from tests.support.waiting import until

pytestmark = pytest.mark.heavy(seconds=50)


def test_the_clock_of_a_box_that_stays_awake_is_corrected(host, shared):
    put_forward(host, shared)
    until(lambda: is_right(host, shared), "the clock is right", 60)


@needs_root
def test_the_clock_is_right_for_the_first_command_after_a_pause_for_lack_of_room(new_host):
    host = new_host().start()
    host.create_small("paused")
    with volume_on_small_disk(host, "paused") as folder:
        pause_for_lack_of_room(host, "paused", folder)
        assert is_right(host, "paused")
