import re

import pytest

from box_client import errors
from box_client.types import DefineService
from tests.support.waiting import until


def define(host, box, name, command, **fields):
    return host.api.define_service(box, name, DefineService(command=command, **fields))


def logs(host, box, name, lines=100):
    return b"".join(host.api.service_logs(box, name, lines)).decode()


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
