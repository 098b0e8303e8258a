import hashlib

import pytest

from box_client import errors
from box_client.types import KillSession, StartSession
from tests.support.host import BOX
from tests.support.terminal import Terminal
from tests.support.waiting import until


def session(host, name, session_id):
    return next(each for each in host.api.sessions(name) if each.id == session_id)


def test_a_detached_command_keeps_its_output_and_status_for_whoever_attaches(host, shared):
    script = "echo out; echo err >&2; until rm /dev/shm/go 2>/dev/null; do sleep 0.2; done; echo late; exit 9"
    started = host.cli("exec", shared, "--detach", "--", "sh", "-c", script).stdout.strip()
    assert "running" in next(
        line for line in host.cli("sessions", shared).stdout.splitlines() if started in line
    )
    with host.api.attach(shared, started) as visitor:
        assert next(visitor.output()).data in (b"out\n", b"err\n")
        assert session(host, shared, started).clients == 1
    until(lambda: session(host, shared, started).clients == 0, "the client has detached")
    host.sh(shared, "touch /dev/shm/go")
    until(lambda: session(host, shared, started).exit_code == 9, "it has ended")
    replayed = host.cli("attach", shared, started, status=9)
    assert (replayed.stdout, replayed.stderr) == ("out\nlate\n", "err\n")
    assert "no session" in host.cli("attach", shared, "nothing", status=255).stderr


def test_only_recent_output_is_kept_but_a_client_that_is_attached_misses_none(host, shared):
    script = "until rm /dev/shm/go 2>/dev/null; do sleep 0.2; done; seq 500000"
    started = host.api.start_session(shared, StartSession(command=script)).id
    whole = "".join(f"{number}\n" for number in range(1, 500001)).encode()
    with host.api.attach(shared, started) as visitor:
        host.sh(shared, "touch /dev/shm/go")
        seen = b"".join(data for data, _ in visitor.output())
    assert hashlib.sha256(seen).digest() == hashlib.sha256(whole).digest()
    with host.api.attach(shared, started) as latecomer:
        recent = b"".join(data for data, _ in latecomer.output())
    assert whole.endswith(recent)
    assert 100_000 < len(recent) <= 256 * 1024


def test_kill_ends_a_session_that_ignores_the_first_signal(host, shared):
    stubborn = host.run(
        shared, "trap 'echo heard' TERM; echo ready; while :; do sleep 0.2; done", detach=True
    )
    with host.api.attach(shared, stubborn.session) as visitor:
        output = visitor.output()
        assert next(output).data == b"ready\n"
        assert host.json("kill", shared, stubborn.session, "--signal", "term")["exit_code"] is None
        assert any(b"heard" in data for data, _ in output)
        assert host.api.kill_session(shared, stubborn.session, KillSession(grace=0.5)).exit_code == 137
    with pytest.raises(errors.Invalid, match="not a signal"):
        host.api.kill_session(shared, stubborn.session, KillSession(signal="loud"))
    with pytest.raises(errors.NotFound, match="no-such-program"):
        host.api.start_session(shared, StartSession(command=["no-such-program"]))


def test_a_terminal_outlives_its_client_and_a_sleep(new_host):
    host = new_host().start()
    box = host.create("terminal").name
    started = host.cli("exec", box, "--detach", "--tty").stdout.strip()
    with Terminal([BOX, "attach", box, started], host.env) as terminal:
        terminal.expect(r"\$ ")
        terminal.type("kept=$((6 * 7)); echo said $kept\n")
        terminal.expect(r"said 42[\s\S]*\$ ")
        terminal.type("\x1c")
        terminal.expect("detached")
        assert terminal.process.wait(60) == 0
    host.cli("set", box, "--idle", "1m")
    host.pass_time_until_state(box, "asleep")
    with Terminal([BOX, "attach", box, started], host.env) as terminal:
        terminal.expect("said 42")
        host.pass_time_until_state(box, "asleep")
        terminal.type("exit $kept\n")
        assert terminal.process.wait(60) == 42
    host.api.stop(box)
    assert host.api.sessions(box) == []
    assert host.state(box) == "stopped"


def test_output_is_read_without_a_websocket(host, shared):
    box = host.api.box(shared)
    script = "echo out; sleep 0.1; echo err >&2; until rm /tmp/go 2>&-; do sleep 0.1; done"
    session = box.run(["sh", "-c", f"{script}; seq 99999; exit 3"], detach=True).session
    so_far = until(lambda: "err" in (found := box.read_session(session)).output and found, "it has printed")
    assert (so_far.output, so_far.session.exit_code) == ("out\nerr\n", None)
    box.write("/tmp/go", "")
    for wait in (60, 0):  # Reading takes nothing away.
        ended = box.read_session(session, wait)
        assert ended.session.exit_code == 3
        assert ended.output.endswith("\n99999\n") and 100_000 < len(ended.output) <= 256 << 10
    endless = box.run(["yes"], detach=True).session
    assert box.read_session(endless).output.count("y") > 1000
    box.kill_session(endless)
    with pytest.raises(errors.NotFound, match="no session"):
        box.read_session("absent")
    with pytest.raises(errors.Invalid, match="wait"):
        box.read_session(session, 3600)
