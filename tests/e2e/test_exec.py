import contextlib
import hashlib
import json
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from urllib.parse import urlsplit

import psutil
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from box_client import errors
from box_client.types import ExecStart
from tests.support.host import BOX
from tests.support.terminal import Terminal
from tests.support.waiting import until

AWKWARD = ["a b", "$(touch pwned)", "'\"\\", "", "é😀", "--flag", "line\nbreak"]


def is_running(host, box, pattern):
    return host.run(box, ["pgrep", "-fx", pattern]).exit_code == 0


def test_one_plain_call_gives_both_outputs_and_the_status(host, shared):
    answer = host.http.post(f"/v1/boxes/{shared}/exec", json={"command": "echo out; echo err >&2; exit 3"})
    expected = {"exit_code": 3, "stdout": "out\n", "stderr": "err\n", "truncated": False, "timed_out": False}
    assert answer.status_code == 200
    assert expected.items() <= answer.json().items()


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


def test_binary_input_comes_back_unchanged(host, shared):
    data = os.urandom(3 << 20)
    assert host.cli("exec", shared, "--", "cat", input=data, text=False).stdout == data


@pytest.mark.heavy(seconds=40)
def test_hundreds_of_short_commands_lose_no_output(host, shared):
    def run(number):
        result = host.run(
            shared, ["/bin/sh", "-c", f"echo {number}; echo -{number} >&2; exit {number % 200}"]
        )
        return result.stdout, result.stderr, result.exit_code

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(run, range(300))) == [(f"{n}\n", f"-{n}\n", n % 200) for n in range(300)]


@pytest.mark.parametrize("client", ["exec", "ssh"])
def test_a_slow_reader_gets_every_byte_and_holds_up_nobody(host, shared, client):
    host.sh(shared, "test -e big || head -c 64M /dev/urandom > big")
    host.api.sleep(shared)  # So that no upload of that counts towards the service's memory below.
    host.wait_for_uploads()
    host.api.wake(shared)
    service = psutil.Process(host.process.pid)
    argv = [BOX, "exec", shared, "--", "cat", "big"] if client == "exec" else host.ssh_argv(shared, "cat big")
    before = service.memory_info().rss
    with subprocess.Popen(argv, env=host.env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as reader:
        first = reader.stdout.read(1)
        positions = []

        def has_stalled():
            positions.append(host.sh(shared, "sleep 0.3; grep pos /proc/$(pgrep -fx 'cat big')/fdinfo/3"))
            return len(positions) > 1 and positions[-1] == positions[-2]

        until(has_stalled, "back-pressure has reached the command")
        assert int(positions[-1].split()[1]) < 32 << 20
        assert service.memory_info().rss - before < 32 << 20
        digest = hashlib.sha256(first + reader.stdout.read()).hexdigest()
    assert (reader.returncode, digest) == (0, host.sh(shared, "sha256sum < big").split()[0])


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


def test_a_terminal_has_a_size_job_control_and_an_exit_status(host, shared):
    with Terminal([BOX, "exec", "--tty", shared], host.env) as terminal:
        terminal.expect(rf"agent@{shared}:~\$")
        terminal.resize(31, 101)
        # The job itself says when it is ready: bash mishandles a Ctrl-C that comes while it forks one.
        terminal.type("until stty size | grep 101; do :; done; perl -le '$|=1; print q(wait), 0; sleep'\n")
        terminal.expect(r"31 101\s+wait0")
        terminal.type("\x03")
        terminal.expect(r"\$ ")
        terminal.type("exit 7\n")
        assert terminal.process.wait(60) == 7


def test_running_out_of_memory_is_explained_and_the_box_still_answers(host, box):
    result = host.run(box, ["python", "-c", "kept = [b'x' * 2**24 for _ in range(64)]"])
    assert result.exit_code == 137
    assert "out of memory (512M)" in result.stderr
    assert f"box set {box} --memory 1G" in result.stderr
    assert host.sh(box, "echo alive") == "alive"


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
