import re

import pytest

from box_client import errors
from box_client.types import DefineService, Fork
from tests.support.waiting import until

# Notes its start and its stop.
NOTING = "trap 'echo stop $0 >> order; exit' TERM; echo start $0 >> order; $1 & wait"
LISTEN, NAP = "/.box/bin/busybox nc -l -p 5432", "sleep 9999"


def define(host, box, name, command, **fields):
    return host.api.define_service(box, name, DefineService(command=command, **fields))


def statuses(host, box):
    return {each.name: each.status for each in host.api.services(box)}


def wait_until_noted(host, box, line):
    host.sh(box, f"until tail -1 order | grep -q '{line}'; do sleep 0.3; done", timeout=120)


def logs(host, box, name, lines=100):
    return b"".join(host.api.service_logs(box, name, lines)).decode()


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


def test_a_failing_service_is_tried_less_and_less_often_and_its_log_is_bounded(host, shared):
    flood = "test -e /dev/shm/flooded || seq 450000; touch /dev/shm/flooded"
    define(host, shared, "flaky", f"sleep 777 & {flood}; echo $WORD >&2; exit 3", env={"WORD": "oops"})
    define(host, shared, "waiter", ["sleep", "778"], needs=["flaky"], http_port=9)
    try:
        until(lambda: host.api.service(shared, "flaky").restarts >= 3, "it has failed three times")
        assert re.findall(r"again in (\d+) s", logs(host, shared, "flaky"))[:3] == ["1", "2", "4"]
        assert host.api.service(shared, "flaky").error == "exited with status 3"
        assert "oops" in host.cli("service", "logs", shared, "flaky", "-n", "9").stdout
        assert int(host.sh(shared, "cat /var/log/box/flaky.log* | wc -c")) < 2.2 * 2**20
        for attempt, cause in (
            (lambda: host.api.remove_service(shared, "flaky"), "needed by waiter"),
            (lambda: define(host, shared, "flaky", "true", needs=["waiter"]), "cannot need each other"),
            (lambda: define(host, shared, "other", "true", needs=["ghost"]), "no service 'ghost'"),
            (lambda: define(host, shared, "other", "true", http_port=10), "only one of waiter and other"),
            (lambda: define(host, shared, "bad name", "true"), "not a valid name"),
            (lambda: host.api.restart_service(shared, "ghost"), "no service 'ghost'"),
        ):
            with pytest.raises(errors.BoxError, match=cause):
                attempt()
    finally:
        host.cli("service", "remove", shared, "waiter")
        host.api.remove_service(shared, "flaky")
    assert host.run(shared, ["pgrep", "-f", "sleep 77[78]"]).stdout == ""


def test_a_service_can_be_followed_signalled_and_restarted_and_has_the_boxs_variables(host, shared):
    host.cli("set", shared, "--env", "GREETING=a b=c")
    script = (
        "trap 'echo reloading' HUP; echo $GREETING from $PWD as $USER; while :; do sleep 0.2 & wait; done"
    )
    define(host, shared, "daemon", script, user="root", cwd="/workspace")
    define(host, shared, "missing", ["no-such-program"])
    try:
        following = host.api.service_logs(shared, "daemon", follow=True)
        assert next(following) == b"a b=c from /workspace as root\n"
        host.api.signal_service(shared, "daemon", "HUP")
        assert any(b"reloading" in data for data in following)
        following.close()
        first = host.api.service(shared, "daemon").pid
        assert define(host, shared, "daemon", script, user="root", cwd="/workspace").pid == first
        host.cli("service", "restart", shared, "daemon")
        until(lambda: host.api.service(shared, "daemon").pid not in (None, first), "it runs again")
        assert "no-such-program: command not found" in host.api.service(shared, "missing").error
    finally:
        for name in ("daemon", "missing"):
            host.api.remove_service(shared, name)
        host.cli("set", shared, "--unset", "GREETING")
    assert host.sh(shared, "echo ${GREETING-gone}") == "gone"
