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
from tests.support.host import BOX, Host
from tests.support.waiting import until

RECIPE = Path(__file__).parents[2] / "deploy/openclaw/home"
HOME, FOLDER = "claw", "/home/agent/.local/share/openclaw"
# Under emulation.
START_SECONDS, JOB_DELAY = 3000, 300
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

pytestmark = pytest.mark.timeout(3 * START_SECONDS)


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


@pytest.fixture(scope="module")
def host(tmp_path_factory, common_bucket):
    """The usual one would cut the hooks short."""
    host = Host(tmp_path_factory.mktemp("openclaw"), BOX_BUCKET=common_bucket).start()
    yield host
    host.close()


@pytest.fixture(scope="module")
def home(host):
    # No setting stops the gateway from fetching a list of plugins, so the policy does.
    host.create(HOME, memory="2G", disk="10G", network=NetworkPolicy(mode="list", allow=["mirrors"]))
    copy_in_the_packages(host, HOME)
    if host.api.status().accelerator == "tcg":
        host.sh(HOME, LENGTHEN_DEADLINES, cwd=FOLDER)
    env = {**host.env, "PATH": f"{Path(BOX).parent}:{os.defpath}"}
    subprocess.run([RECIPE, HOME], env=env, stdin=subprocess.DEVNULL, check=True)
    wait_until_ready(host)
    yield HOME
    print(host.sh(HOME, "box service logs openclaw"))
    host.api.delete(HOME, purge=True)


def wait_until_ready(host):
    probe = "until curl -fs -m 60 127.0.0.1:18789/readyz; do sleep 5; done"
    assert not host.run(HOME, probe, timeout=START_SECONDS).timed_out, host.sh(
        HOME, "box service logs openclaw"
    )


def health(host):
    return host.http.get("/healthz", headers={"Host": urlsplit(host.api.info(HOME).url).netloc}).status_code


def try_to_sleep(host):
    return host.http.post(f"/v1/boxes/{HOME}/sleep", json={})


def sleep_once_idle(host):
    until(lambda: try_to_sleep(host).is_success, "the gateway is idle", START_SECONDS)
    assert host.state(HOME) == "asleep"


@pytest.mark.heavy(seconds=1700, alone=True)
def test_the_gateway_answers_after_a_sleep_and_after_a_restart(host, home):
    gateway = host.sh(home, "pgrep -of openclaw-gatewa[y]")
    sleep_once_idle(host)
    assert health(host) == 200
    wait_until_ready(host)  # A suspended gateway is healthy, and is ready only once it has been resumed.
    assert host.sh(home, "pgrep -of openclaw-gatewa[y]") == gateway

    host.cli("restart", home)
    wait_until_ready(host)
    assert health(host) == 200


@pytest.mark.heavy(seconds=1500, alone=True)
def test_one_of_its_own_jobs_wakes_the_box_and_puts_off_sleep_while_it_runs(host, home):
    def call(method, **params):
        request = json.dumps({"method": method, "params": params})
        return json.loads(host.sh(home, CALL, env={"REQUEST": request}))["payload"]

    due = datetime.now(UTC) + timedelta(seconds=JOB_DELAY)
    host.sh(home, "mkfifo /tmp/go-on")
    call(
        "cron.add",
        name="test",
        schedule={"kind": "at", "at": due.isoformat()},
        sessionTarget="isolated",
        payload={"kind": "command", "argv": ["sh", "-c", "touch /tmp/began; read _ < /tmp/go-on"]},
        delivery={"mode": "none"},
    )
    until(lambda: call("cron.status").get("nextWakeAtMs"), "the job is scheduled")
    sleep_once_idle(host)
    until(lambda: host.state(home) == "running", "the job's wake comes", 2 * JOB_DELAY)
    host.sh(home, "until [ -e /tmp/began ]; do sleep 1; done", timeout=600)
    assert "put the sleep off: OpenClaw" in try_to_sleep(host).text
    host.sh(home, "echo > /tmp/go-on")
