"""Commands, where the guest's kernel or the link through QEMU matters."""

import hashlib
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support.host import BOX
from tests.support.terminal import Terminal
from tests.support.waiting import until


def test_one_plain_call_gives_both_outputs_and_the_status(host, shared):
    answer = host.http.post(f"/v1/boxes/{shared}/exec", json={"command": "echo out; echo err >&2; exit 3"})
    expected = {"exit_code": 3, "stdout": "out\n", "stderr": "err\n", "truncated": False, "timed_out": False}
    assert answer.status_code == 200
    assert expected.items() <= answer.json().items()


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


@pytest.mark.heavy(seconds=25)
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


@pytest.mark.heavy(seconds=10)
def test_running_out_of_memory_is_explained_and_the_box_still_answers(host, box):
    result = host.run(box, ["python", "-c", "kept = [b'x' * 2**24 for _ in range(64)]"])
    assert result.exit_code == 137
    assert "out of memory (512M)" in result.stderr
    assert f"box set {box} --memory 1G" in result.stderr
    assert host.sh(box, "echo alive") == "alive"
