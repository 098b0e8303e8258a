from datetime import UTC, datetime

import pytest

from box_client import errors
from box_client.types import AddWake, DefineService, Fork, Recover, StartSession
from tests.support.waiting import until

CALL = "curl -s --abstract-unix-socket box -o /dev/null -w '%{http_code} ' http://box/v1"


def test_from_inside_it_reaches_nothing_else(host, shared, box):
    calls = {
        "/boxes/_self": 200,
        f"/boxes/{box}/checkpoints": 200,
        f"/boxes/{shared}": 403,
        f"/boxes/{shared}/checkpoints -X POST": 403,
        f"/boxes/{shared} -H 'Authorization: Bearer {host.token}'": 403,
        f"/boxes/_self/../{shared} --path-as-is": 404,
        "/boxes": 403,
        "/tokens": 403,
        "/boxes/_self -X DELETE": 403,
        "/boxes/_self/checkpoints/v1 -X DELETE": 403,
        "/boxes/_self/checkpoints/v1/restore -X POST": 403,
        """/boxes/_self -X PATCH -d '{"public": true}'""": 403,
        """/boxes/_self -X PATCH -d '{"idle": "never"}'""": 403,
        """/boxes/_self -X PATCH -d '{"after_wake": "true"}'""": 200,
    }
    statuses = host.sh(box, "; ".join(CALL + call for call in calls)).split()
    assert dict(zip(calls, map(int, statuses), strict=True)) == calls
    assert host.run(box, f"{CALL}/boxes/_self", user="nobody").stdout == "000 "


def test_hooks_run_around_sleep_and_can_put_it_off(host, box):
    before = "echo before >> hooks; test -e ready || { echo still busy; exit 1; }"
    host.cli("set", box, "--before-sleep", before, "--after-wake", "echo after >> hooks")
    with pytest.raises(errors.Busy, match="put the sleep off: still busy"):
        host.api.sleep(box)
    host.sh(box, "touch ready")
    host.api.sleep(box)
    until(lambda: host.sh(box, "cat hooks").split() == ["before", "before", "after"], "it has been told")


def test_it_all_outlasts_the_service_and_the_host_and_a_fork_is_private_and_has_no_wakes(new_host, bucket):
    first = new_host(BOX_BUCKET=bucket).start()
    first.create("home", public=True, env={"WORD": "kept"}, after_wake="true")
    first.api.define_service("home", "nap", DefineService(command="echo $WORD; exec sleep 999", http_port=9))
    yearly = first.api.add_wake("home", AddWake(when="@yearly", command="echo once >> missed"))
    terminal = first.api.start_session("home", StartSession(command="read word; echo got $word", tty=True))
    pid = until(lambda: first.api.service("home", "nap").pid, "it has started")

    first.kill()
    first.catalog("update boxes set config = replace(config, ?, '2001')", str(yearly.next_at.year))
    first.start()
    wake = until(lambda: next((each for each in first.api.wakes("home") if each.last_at), None), "it has run")
    assert wake.next_at > datetime.now(UTC)
    assert until(lambda: first.run("home", "cat missed").stdout, "its command has run") == "once\n"
    assert first.api.service("home", "nap").pid == pid
    with first.api.attach("home", terminal.id) as visitor:
        visitor.write(b"this\n")
        assert b"got this" in b"".join(data for data, _ in visitor.output())
    assert first.sh("home", f"{CALL}/boxes/_self") == "200"

    (fork,) = first.api.fork("home", Fork(names=["copy"]))
    assert (fork.public, fork.env, first.api.wakes("copy")) == (False, {"WORD": "kept"}, [])
    until(lambda: first.api.service("copy", "nap").pid, "the fork's service has started")
    first.api.checkpoint("home", wait=True)
    first.lose()

    second = new_host(BOX_BUCKET=bucket, BOX_DOMAIN="https://Boxes.example").start()
    (home,) = second.api.recover(Recover(name="home", take_over=True)).boxes
    assert (home.url, home.public, home.http_port) == ("https://home.boxes.example", True, 9)
    assert second.api.wakes("home") == [wake]
    second.sh("home", "until test $(grep -c kept /var/log/box/nap.log) = 2; do sleep 0.2; done", timeout=100)
