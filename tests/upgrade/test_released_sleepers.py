"""Processes that the release saved, on a host that goes on being updated."""

import pytest

from tests.support.host import COUNTER, NEXT_COUNT
from tests.support.qemu_stand_in import QemuStandIn

pytestmark = pytest.mark.heavy(seconds=25)


def test_a_sleeper_and_a_memory_checkpoint_outlast_a_later_update_of_qemu(new_host, release, tmp_path):
    qemu = QemuStandIn(tmp_path / "qemu")
    host = new_host(release, PATH=qemu.path).start()
    host.import_small_image()
    host.make("old")
    host.shell("old", COUNTER)
    host.cli("checkpoint", "old", "--memory")
    host.cli("sleep", "old")
    host.upgrade().stop()

    qemu.install(revision="+security")
    assert host.start().sh("old", NEXT_COUNT) == "1"
    host.api.restore("old", "v1")
    assert host.sh("old", NEXT_COUNT) == "1"
