"""When memory runs short. A folder stands in for the VMs' cgroup; the lab has a real one."""

import pytest

from tests.support.host import COUNTER, NEXT_COUNT
from tests.support.made_up_cgroup import MadeUpCgroup


@pytest.fixture
def cgroup(tmp_path):
    return MadeUpCgroup(tmp_path / "cgroup")


def test_spares_go_and_idle_boxes_sleep_but_a_busy_box_runs_on(new_host, cgroup):
    host = new_host(BOX_CGROUP=cgroup.path, BOX_SPARES=1).start()
    for name in ("idle", "busy"):
        host.create(name)
    host.sh("idle", COUNTER)
    host.cli("hold", "busy", "1h")
    host.wait_for_spares(1)
    cgroup.leave(300 << 20)
    host.wait_for_state("idle", "asleep")
    assert (host.spares(), host.state("busy")) == ([], "running")
    assert "more memory to run idle" in host.cli("exec", "idle", "--", "true", status=255).stderr
    cgroup.leave(3 << 30)
    assert host.sh("idle", NEXT_COUNT) == "1"
