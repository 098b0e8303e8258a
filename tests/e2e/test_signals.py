"""A client command ends on a signal, whatever its box does."""

import contextlib
import signal
import subprocess

import pytest

from tests.support.host import BOX
from tests.support.waiting import until

pytestmark = pytest.mark.heavy(seconds=10)

# Nothing ends a process that waits to write to a frozen disk. Its output keeps clear of that disk.
STUCK = "echo ready; read -r _; echo > /workspace/stuck"
PING = b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n'


def test_clients_end_on_one_signal_while_the_disk_is_frozen(host, box):
    def start(*arguments):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        # A test run in the background ignores SIGINT, and its children would too.
        argv = ["env", "--default-signal=INT", BOX, *arguments]
        client = clients.enter_context(subprocess.Popen(argv, env=host.env, **pipes))
        clients.callback(client.kill)
        return client

    session = host.run(box, ["sh", "-c", "echo ready; sleep 600"], detach=True).session
    with contextlib.ExitStack() as clients:
        stuck = {
            start("exec", box, "--", "sh", "-c", STUCK): signal.SIGTERM,
            start("exec", box, "--", "sh", "-c", STUCK): signal.SIGINT,
            start("exec", box, "--tty", "--", "sh", "-c", STUCK): signal.SIGQUIT,
            start("ssh", box, STUCK): signal.SIGTERM,
            start("attach", box, session): signal.SIGINT,
        }
        (mcp := start("mcp")).stdin.write(PING)
        assert mcp.stdout.readline()
        for client in stuck:
            assert client.stdout.readline().strip() == b"ready"
        host.sh(box, "fsfreeze --freeze /", user="root")
        for client in stuck:
            client.stdin.write(b"\n")
        stuck[start("cp", __file__, f"{box}:/workspace/copy")] = signal.SIGINT
        until(lambda: "a file is being copied" in host.api.info(box).awake_because, "the copy has begun")
        until(lambda: host.sh(box, "pgrep -cr D -f '^(ba)?sh .*[s]tuck'; true") == "4", "all are stuck")

        for client, number in {**stuck, mcp: signal.SIGINT}.items():
            client.send_signal(number)
        statuses = [client.wait(60) for client in (*stuck, mcp)]
    # `box ssh` has the status of ssh, and `box mcp` is ended by the signal itself.
    assert statuses == [143, 130, 131, 255, 130, 130, -signal.SIGINT]
    host.sh(box, "fsfreeze --unfreeze /", user="root")
