"""Guest services through a fork with memory, which only a real VM carries processes into."""

import pytest

from box_client.types import Fork
from tests.support.waiting import until

pytestmark = pytest.mark.heavy(seconds=35)

# Notes its start and its stop.
NOTING = "trap 'echo stop $0 >> order; exit' TERM; echo start $0 >> order; $1 & wait"
LISTEN, NAP = "/.box/bin/busybox nc -l -p 5432", "sleep 9999"


def statuses(host, box):
    return {each.name: each.status for each in host.api.services(box)}


def wait_until_noted(host, box, line):
    host.sh(box, f"until tail -1 order | grep -q '{line}'; do sleep 0.3; done", timeout=120)


def test_services_keep_their_order_and_come_back_after_a_restart_and_a_restore(host, box):
    before = host.api.checkpoint(box).id
    added = host.cli(
        "service", "add", box, "db", "--port", "5432", "--", "sh", "-c", f"sleep 2; {NOTING}", "db", LISTEN
    )
    assert f"does not keep {box} awake" in added.stderr
    host.cli("service", "add", box, "app", "--needs", "db", "--", "sh", "-c", NOTING, "app", NAP)
    wait_until_noted(host, box, "start app")
    host.api.restart(box)
    wait_until_noted(host, box, "start app")
    order = ["start db", "start app", "stop app", "stop db", "start db", "start app"]
    assert host.sh(box, "cat order").splitlines() == order

    host.cli("service", "stop", box, "app")
    host.api.restore(box, before)
    until(lambda: statuses(host, box) == {"db": "running", "app": "stopped"}, "only db has come back")
    assert host.sh(box, "cat order") == "start db"

    pid = host.api.service(box, "db").pid
    host.cli("set", box, "--idle", "2s")
    host.wait_for_state(box, "asleep")
    assert [each["status"] for each in host.json("service", "list", box)] == ["paused", "stopped"]
    assert host.state(box) == "asleep"
    host.cli("set", box, "--idle", "1h")
    host.cli("service", "start", box, "app")
    wait_until_noted(host, box, "start app")
    assert host.api.service(box, "db").pid == pid

    (fork,) = host.api.fork(box, Fork(names=[f"{box}-fork"], memory=True, services=False))
    try:
        assert host.api.services(fork.name) == []
        assert host.sh(fork.name, "tail -2 order; pgrep -c sleep || true") == "stop app\nstop db\n0"
    finally:
        host.api.delete(fork.name, purge=True)
