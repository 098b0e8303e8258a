"""The release's agent knows nothing of schedules."""

import pytest

from box_client.types import BoxSettings

pytestmark = pytest.mark.heavy(seconds=20)


def test_a_box_with_the_released_agent_sleeps_with_no_wake_set(new_host, release):
    host = new_host(release).start()
    host.import_small_image()
    host.make("old")
    host.upgrade()
    host.api.change("old", BoxSettings(idle=1))
    host.wait_for_state("old", "asleep")
    assert host.api.info("old").next_wake is None
