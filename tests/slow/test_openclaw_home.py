"""OpenClaw's gateway, living in a box."""

import json
import os
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from box_client.types import NetworkPolicy
from tests.support import node
from tests.support.host import BOX
from tests.support.waiting import until

RECIPE = Path(__file__).parents[2] / "deploy/openclaw/home"
FOLDER = "/home/agent/.local/share/openclaw"
# Under emulation.
START_SECONDS = 3000
# OpenClaw gives its worker threads 1 to 10 s, with no setting for it, and an emulated CPU needs longer.
LENGTHEN_DEADLINES = r"""
    cd node_modules/openclaw/dist
    sed -Ei 's/^(const (LEASE_HEARTBEAT_START|WORKER_RESPONSE|ADMISSION)_TIMEOUT_MS = ).*/\16e4;/' \
        openclaw-state-lease-heartbeat-*.mjs state/openclaw-state-lease-heartbeat.worker.js \
        sqlite-worker-store-*.mjs
"""
CALL = """
    . ~/.openclaw/.env
    curl -sS --fail-with-body -H "Authorization: Bearer $OPENCLAW_GATEWAY_TOKEN" --json "$REQUEST" \
        127.0.0.1:18789/api/v1/admin/rpc
"""


def copy_in_the_packages(host, box):
    """Under emulation npm takes half an hour to unpack them. The recipe's npm then finds them in place."""
    argv = [
        "tar",
        "-c",
        "--exclude=*.map",
        "--exclude=*.d.ts",
        "--exclude=*.d.?ts",
        "-C",
        node.install("openclaw@2026.9.6"),
        ".",
    ]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as tar:
        host.cli("exec", box, "--", "sh", "-c", 'mkdir -p "$0" && tar -xC "$0"', FOLDER, stdin=tar.stdout)


@pytest.mark.timeout(3 * START_SECONDS)
def test_the_gateway_lives_in_a_box(host, new_box):
    # No setting stops the gateway from fetching a list of plugins, so the policy does.
    box = new_box(memory="2G", disk="10G", network=NetworkPolicy(mode="list", allow=["mirrors"]))

    def status_of(path):
        return host.http.get(path, headers={"Host": urlsplit(host.api.info(box).url).netloc}).status_code

    def log():
        return host.sh(box, "box service logs openclaw")

    def wait_until_ready():
        probe = "until curl -fs -m 60 127.0.0.1:18789/readyz; do sleep 5; done"
        assert not host.run(box, probe, timeout=START_SECONDS).timed_out, log()

    def try_to_sleep():
        return host.http.post(f"/v1/boxes/{box}/sleep", json={})

    copy_in_the_packages(host, box)
    if host.api.status().accelerator == "tcg":
        host.sh(box, LENGTHEN_DEADLINES, cwd=FOLDER)
    env = {**host.env, "PATH": f"{Path(BOX).parent}:{os.defpath}"}
    subprocess.run([RECIPE, box], env=env, stdin=subprocess.DEVNULL, check=True)
    wait_until_ready()
    gateway = host.sh(box, "pgrep -of openclaw-gatewa[y]")

    # It is suspended for a sleep, with a wake set for its heartbeat. A request wakes it, and it is resumed.
    until(lambda: try_to_sleep().is_success, "the gateway is idle", START_SECONDS)
    (wake,) = host.http.get(f"/v1/boxes/{box}/wakes").json()
    assert datetime.fromisoformat(wake["next_at"]) < datetime.now(UTC) + timedelta(minutes=31)
    assert host.state(box) == "asleep"
    assert status_of("/healthz") == 200
    wait_until_ready()
    assert host.sh(box, "pgrep -of openclaw-gatewa[y]") == gateway
    assert "reopened: suspend" in log()

    print("it has answered after a sleep")

    host.cli("restart", box)
    wait_until_ready()
    assert status_of("/healthz") == 200
    print("it has answered after a restart")

    # One of its own jobs wakes the box, and puts off sleep while it runs.
    job = {
        "name": "test",
        "schedule": {"kind": "at", "at": (datetime.now(UTC) + timedelta(seconds=100)).isoformat()},
        "sessionTarget": "isolated",
        "payload": {"kind": "command", "argv": ["sh", "-c", "touch /tmp/began; read _ < /tmp/go-on"]},
        "delivery": {"mode": "none"},
    }
    host.sh(box, "mkfifo /tmp/go-on")
    host.sh(box, CALL, env={"REQUEST": json.dumps({"method": "cron.add", "params": job})})
    until(lambda: try_to_sleep().is_success, "the gateway is idle", START_SECONDS)
    assert host.state(box) == "asleep"
    until(lambda: host.state(box) == "running", "the job's wake comes", 200)
    host.sh(box, "until [ -e /tmp/began ]; do sleep 1; done", timeout=600)
    assert "put the sleep off: OpenClaw" in try_to_sleep().text
    host.sh(box, "echo > /tmp/go-on")
