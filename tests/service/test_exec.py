import contextlib
import json
import signal
import subprocess
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from box_client import errors
from box_client.types import ExecStart
from tests.support.host import BOX
from tests.support.waiting import until

AWKWARD = ["a b", "$(touch pwned)", "'\"\\", "", "é😀", "--flag", "line\nbreak"]


def is_running(host, box, pattern):
    return host.run(box, ["pgrep", "-fx", pattern]).exit_code == 0


def test_arguments_reach_the_program_unchanged(host, shared):
    done = host.cli("exec", shared, "--", "printf", "%s\\0", *AWKWARD)
    assert done.stdout.split("\0")[:-1] == AWKWARD


def test_user_folder_and_environment(host, shared):
    options = ("--user", "root", "--cwd", "/workspace", "--env", "A=b=c d")
    done = host.cli("exec", shared, *options, "--", "sh", "-c", 'id -un; pwd; echo "$A"')
    assert done.stdout == "root\n/workspace\nb=c d\n"
    assert "nobody-here" in host.cli("exec", shared, "--user", "nobody-here", "--", "true", status=255).stderr
    assert "/nowhere" in host.cli("exec", shared, "--cwd", "/nowhere", "--", "true", status=255).stderr


@pytest.mark.parametrize(
    ("command", "status"),
    [(["false"], 1), (["sh", "-c", "kill -9 $$"], 137), (["no-such-program"], 127), (["/etc/passwd"], 126)],
)
def test_exit_statuses_are_a_shells(host, shared, command, status):
    host.cli("exec", shared, "--", *command, status=status)


def test_a_timeout_kills_the_command_and_keeps_its_output(host, shared):
    done = host.cli("exec", shared, "--timeout", "2s", "--", "sh", "-c", "echo begun; sleep 601", status=124)
    assert done.stdout == "begun\n"
    until(lambda: not is_running(host, shared, "sleep 601"), "its child has gone")
    assert host.run(shared, "sleep 600", timeout=0.2).timed_out


def test_buffered_output_stops_at_its_limit_and_the_command_still_finishes(host, shared):
    result = host.run(shared, "head -c 6M /dev/zero; printf 'done \\xff' >&2; exit 5")
    assert (len(result.stdout), result.truncated, result.stderr, result.exit_code) == (
        4 << 20,
        True,
        "done \ufffd",
        5,
    )


def test_a_background_child_neither_holds_up_the_command_nor_dies(host, shared):
    assert host.sh(shared, "sleep 602 & echo hi") == "hi"
    assert is_running(host, shared, "sleep 602")


def test_a_disconnect_hangs_up_attached_commands_and_spares_detached_ones(host, shared):
    pid = str(host.run(shared, ["sleep", "603"], detach=True).pid)
    process = host.api.start(shared, ExecStart(command=["sleep", "604"]))
    until(lambda: is_running(host, shared, "sleep 604"), "it runs")
    process.close()
    with contextlib.closing(HTTPConnection(urlsplit(host.url).netloc)) as plain:
        request = json.dumps({"command": ["sleep", "605"]})
        plain.request("POST", f"/v1/boxes/{shared}/exec", request, {"Authorization": f"Bearer {host.token}"})
        until(lambda: is_running(host, shared, "sleep 605"), "it runs")
    until(lambda: not is_running(host, shared, "sleep 60[45]"), "both are hung up")
    assert host.sh(shared, "pgrep -fx 'sleep 603'") == pid
    host.sh(shared, f"kill {pid}")


def test_signals_to_the_cli_reach_the_command(host, shared):
    argv = [BOX, "exec", shared, "--", "sh", "-c", "trap 'exit 9' TERM; echo ready; sleep 600 & wait"]
    with subprocess.Popen(argv, env=host.env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as cli:
        assert cli.stdout.readline() == b"ready\n"
        cli.send_signal(signal.SIGTERM)
        assert cli.wait(60) == 9


def test_the_websocket_speaks_the_documented_framing(host, shared):
    query = "cmd=sh&cmd=-c&cmd=cat;echo+$A+>%262;exit+4&env=A=b&stdin=true"
    url = f"ws{host.url[4:]}/v1/boxes/{shared}/exec?{query}"
    with pytest.raises(InvalidStatus, match="401"):
        connect(url, proxy=None)
    with connect(url, proxy=None, additional_headers={"Authorization": f"Bearer {host.token}"}) as socket:
        socket.send("not JSON")
        socket.send(b"\0input")
        socket.send(b"\4")
        first, *binary, last = socket
    assert (json.loads(first)["type"], type(json.loads(first)["session_id"])) == ("session_info", str)
    assert (sorted(binary[:2]), binary[2:]) == ([b"\1input", b"\2b\n"], [b"\3\4"])
    assert (json.loads(last), socket.close_code) == ({"type": "exit", "exit_code": 4}, 1000)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"command": ""}, "is empty"),
        ({"command": []}, "is empty"),
        ({"command": "a\0"}, "NUL"),
        ({"env": {"A=B": ""}}, "cannot name an environment variable"),
        ({"timeout": "5"}, "not a duration"),
        ({"timeout": -1}, "timeout"),
    ],
)
def test_a_command_that_makes_no_sense_is_refused(host, shared, fields, cause):
    with pytest.raises(errors.Invalid, match=cause):
        host.run(shared, **{"command": "true", **fields})


def test_a_long_command_may_travel_in_a_websockets_url(host, shared):
    word = "x" * 100_000
    url = f"ws{host.url.removeprefix('http')}/v1/boxes/{shared}/exec?cmd=echo&cmd={word}&stdin=false"
    with connect(url, additional_headers={"Authorization": f"Bearer {host.token}"}, proxy=None) as socket:
        output = b"".join(each[1:] for each in socket if isinstance(each, bytes) and each[:1] == b"\1")
    assert output == f"{word}\n".encode()
