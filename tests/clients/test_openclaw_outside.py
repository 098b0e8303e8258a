"""OpenClaw on the host, with boxes as its tools."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support import node
from tests.support.host import BOX

pytestmark = pytest.mark.heavy(seconds=240)

RECIPES = Path(__file__).parents[2] / "deploy/openclaw"
BOX_VARIABLES = ("BOX_HOME", "PYTHONPATH")
DIALS_NOTHING = {
    "update": {"checkOnStart": False},
    "telemetry": {"enabled": False},
    "discovery": {"mdns": {"mode": "off"}},
    "models": {"catalogRefresh": {"enabled": False}},
}


@pytest.fixture
def run(host, tmp_path):
    """Runs a command as someone who has `openclaw` and `box`, and a new home folder."""
    folder = node.install("openclaw@2026.9.6")
    (tmp_path / ".openclaw").mkdir()
    (tmp_path / ".openclaw/openclaw.json").write_text(json.dumps(DIALS_NOTHING))
    programs = [(folder / node.NODE).parent, folder / "node_modules/.bin", Path(BOX).parent, os.defpath]
    env = {
        **{name: host.env[name] for name in BOX_VARIABLES if name in host.env},
        "HOME": str(tmp_path),
        "TMPDIR": str(tmp_path),
        "PATH": ":".join(map(str, programs)),
    }

    def run(*argv, status=0, input=b""):
        done = subprocess.run(argv, env=env, cwd=folder, input=input, capture_output=True)
        assert done.returncode == status, done.stderr.decode()
        return done.stdout

    return run


def test_the_skill_loads(run):
    run("openclaw", "skills", "install", RECIPES / "skills/box", "--global")
    skill = json.loads(run("openclaw", "skills", "info", "box", "--json"))
    assert skill["eligible"] and skill["modelVisible"], skill
    assert skill["requirements"]["bins"] == ["box"]


def test_a_sleeping_box_is_its_sandbox(host, box, run):
    def in_sandbox(*arguments, **options):
        host.cli("sleep", box)
        assert host.state(box) == "asleep"
        return run("node", Path(__file__).with_name("openclaw_sandbox.mjs"), *arguments, **options)

    run(RECIPES / "sandbox", box)
    keys = host.api.keys()
    assert [(key.role, key.boxes) for key in keys if "openclaw" in key.comment] == [("use", [box])]
    said = in_sandbox("exec", "hostname; pwd; echo by a command > made; exit 3", status=3)
    name, workspace = said.decode().split()
    assert name == box
    assert workspace.startswith("/workspace/openclaw/")
    assert in_sandbox("read", "made") == b"by a command\n"

    content = os.urandom(300_000)
    in_sandbox("write", "new folder/bytes", input=content)
    assert host.cli("exec", box, "--", "cat", f"{workspace}/new folder/bytes", text=False).stdout == content


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_its_mcp_client_finds_the_tools(host, run, transport):
    if transport == "http":
        where = ["--transport", "streamable-http", "--url", f"{host.url}/mcp"]
        where += ["--header", f"Authorization=Bearer {host.token}"]
    else:  # It passes on few variables of its own.
        variables = [f"--env={name}={host.env[name]}" for name in BOX_VARIABLES if name in host.env]
        where = ["--command", "box", "--arg", "mcp", *variables]
    run("openclaw", "mcp", "add", "box", *where, "--no-probe", "--connect-timeout=300", "--timeout=300")
    found = json.loads(run("openclaw", "mcp", "probe", "box", "--json"))
    assert {"box__run", "box__checkpoint"} <= set(found["tools"]), found
