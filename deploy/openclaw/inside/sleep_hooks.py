"""Runs in the box. Lets it sleep only while OpenClaw's gateway is idle, and wakes it for the next job.

These are the calls behind `openclaw gateway suspend` and `resume`, which take many seconds to load.
"""

import json
import math
import subprocess
import sys
import time
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

PORT = 18789
TOKEN_PREFIX = "OPENCLAW_GATEWAY_TOKEN="
SUSPENSION = Path("/dev/shm/openclaw-suspension")
# Does nothing. It tells this script's wake from the user's own.
WAKE_COMMAND = ["true", "an OpenClaw job is due"]
# Seconds. A wake that came due while the box was still falling asleep would be spent on nothing.
SHORTEST_SLEEP = 30


def before_sleep() -> None:
    next_job_ms = call("cron.status").get("nextWakeAtMs")  # A suspended gateway would not say.
    delay = next_job_ms / 1000 - time.time() if next_job_ms else math.inf
    set_wake(max(delay, SHORTEST_SLEEP))
    if delay < SHORTEST_SLEEP:
        sys.exit("OpenClaw has a job due")
    answer = call("gateway.suspend.prepare", requestId="box")
    if answer["status"] != "ready":
        sys.exit(f"OpenClaw is busy: {', '.join(blocker['message'] for blocker in answer['blockers'])}")
    SUSPENSION.write_text(answer["suspensionId"])


def after_wake() -> None:
    if SUSPENSION.exists():
        call("gateway.suspend.resume", suspensionId=SUSPENSION.read_text())
        SUSPENSION.unlink()


def set_wake(delay: float) -> None:
    for wake in box_wake_at():
        if wake["command"] == WAKE_COMMAND:
            box_wake_at("--cancel", wake["id"])
    if delay < math.inf:
        box_wake_at(f"{math.ceil(delay)}s", "--", *WAKE_COMMAND)


def box_wake_at(*arguments: str) -> Any:
    return json.loads(subprocess.check_output(["box", "wake-at", "--json", *arguments]))


def call(method: str, **params: object) -> Any:
    lines = (Path.home() / ".openclaw/.env").read_text().splitlines()
    token = next(line for line in lines if line.startswith(TOKEN_PREFIX)).removeprefix(TOKEN_PREFIX)
    gateway = HTTPConnection("127.0.0.1", PORT)
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    gateway.request("POST", "/api/v1/admin/rpc", json.dumps({"method": method, "params": params}), headers)
    response = gateway.getresponse()
    if response.status != 200:
        sys.exit(f"OpenClaw answered {method} with {response.status}: {response.read(120).decode()}")
    return json.load(response)["payload"]


if __name__ == "__main__":
    try:
        {"before-sleep": before_sleep, "after-wake": after_wake}[sys.argv[1]]()
    except ConnectionRefusedError:
        print("The gateway is not running.")
