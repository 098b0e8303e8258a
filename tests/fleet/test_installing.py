"""`deploy/install --server --fleet`, with all that would change this machine replaced."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import pytest

import box_app
from tests.support.host import BOX

DEPLOY = Path(box_app.__file__).parents[2] / "deploy"
# Every kind of character that a shell or systemd gives a meaning, and some that a URL does.
AS_TYPED = "secret$HOME`id`\"'\\;&=*!{}"
PASSWORD = f"{AS_TYPED} @/#%"
# Stands for .venv/bin/python, and runs deploy/server.py with all that it writes under this folder.
PYTHON = """
import pathlib, sys
if sys.argv[1] == "deploy/server.py":
    sys.path.insert(0, "deploy")
    import server
    for name in ("SETTINGS", "UNIT", "VMS_UNIT", "COMMAND", "UDEV_RULES"):
        setattr(server, name, pathlib.Path("etc", getattr(server, name).name).absolute())
    server.BOX = pathlib.Path("bin/box").absolute()
    server.main(*sys.argv[2:])
"""
# Each notes its own arguments, and those of the process that ran it.
NOTING = 'echo "${0##*/} $* < $(tr "\\0" " " < /proc/$PPID/cmdline)" >> calls'
PROGRAMS = {
    "bin/dpkg-query": "printf installed",
    "bin/apt-get": "exit 1",
    "bin/box": f'PYTHONPATH={shlex.quote(os.environ.get("PYTHONPATH", ""))} exec {BOX} "$@"',
    "bin/npm": "exit 1",
    "bin/systemctl": '[ "$1" != restart ] || sh restart; [ "$1" != is-active ]',
    "bin/journalctl": '[ "$1" = --sync ] || cat journal',
    ".venv/bin/python": f'[ "$1" = deploy/server.py ] || env >> calls; exec {sys.executable} -B -c '
    f'{shlex.quote(PYTHON)} "$@"',
}


class Machine:
    def __init__(self, host):
        self.folder, self.url = host.folder, host.fleet.url
        self.bucket, self.settings = host.env["BOX_BUCKET"], host.folder / "etc/environment"
        shutil.copytree(DEPLOY, self.folder / "deploy")
        for name in ("pyproject.toml", "constraints.txt"):
            shutil.copy(DEPLOY.parent / name, self.folder)
        self.settings.parent.mkdir()
        for name, script in PROGRAMS.items():
            (program := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            program.write_text(f"#!/bin/sh\n{NOTING}\n{script}\n")
            program.chmod(0o755)
        home = shlex.quote(str(host.home))
        (self.folder / "restart").write_text(f"mkdir -p {home}; touch {home}/service.json")
        given = ("BOX_FLEET", "BOX_BUCKET", "BOX_HOST_NAME")
        self._env = {name: value for name, value in host.env.items() if not name.startswith(given)}
        self._env |= {"BOX_ACCELERATOR": "tcg", "BOX_CGROUP": ""}
        self._env["PATH"] = f"{self.folder}/bin:{os.environ['PATH']}"

    def install(self, *arguments, status=0, **variables):
        script = 'mount -t tmpfs none /run && mkdir -p /run/systemd/system && exec deploy/install "$@"'
        as_root = ["--map-root-user"] if os.geteuid() else []
        done = subprocess.run(
            ["unshare", *as_root, "--mount", "sh", "-c", script, "sh", *arguments],
            cwd=self.folder,
            env=self._env | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == status and "secret" not in done.stdout, done.stdout
        return done.stdout

    def setting(self, name):
        return subprocess.check_output(["sh", "-c", f'. {self.settings}; printf %s "${name}"'], text=True)


@pytest.fixture
def machine(fleet):
    return Machine(fleet.new_host("new"))


def test_the_url_reaches_only_a_file_of_roots_and_stays_there(fleet, machine):
    fleet.sql(f"ALTER USER {fleet.url.rpartition('/')[2]} PASSWORD $pw${PASSWORD}$pw$")
    url = fleet.url.replace("hush%2Fhush", AS_TYPED + quote(" @/#%", safe=""))
    machine.settings.touch()
    machine.settings.chmod(0o644)
    others = {"BOX_HOST_NAME": "first", "BOX_FLEET_LISTEN": "127.0.0.1:7171", "BOX_FLEET_LEASE": "45s"}
    said = machine.install("--server", f"--fleet={url}", "--bucket", machine.bucket, **others)
    assert "the service will start a fleet" in said
    assert machine.settings.stat().st_mode & 0o777 == 0o600
    assert "the service will start a fleet" in machine.install("--server")
    assert {name: machine.setting(name) for name in (*others, "BOX_FLEET")} == others | {"BOX_FLEET": url}
    files = [path for path in machine.folder.rglob("*") if path.is_file()]
    assert [path for path in files if b"secret$" in path.read_bytes().replace(b"\\", b"")] == [
        machine.settings
    ]
    machine.install("--server", BOX_FLEET="")
    assert machine.setting("BOX_FLEET") == ""


@pytest.mark.parametrize(
    ("arguments", "saying"),
    [
        (["--fleet", "postgresql://box:secret@127.0.0.1/box"], "go with --server"),
        (["--server", "--fleet"], "--fleet needs a database's URL"),
        (["--server", "--fleet", "mysql://box:secret@127.0.0.1/box"], "such as postgresql://"),
        (["--server", "--fleet", "postgresql://box:a secret@127.0.0.1/box"], "%20"),
        (["--server", "--flet=postgresql://box:secret@127.0.0.1/box"], "--flet is not an option"),
        (["--server", "--bucket", "--fleet=postgresql://box:secret@127.0.0.1/box"], "--bucket needs"),
    ],
)
def test_bad_arguments_are_refused_before_anything_runs(machine, arguments, saying):
    assert saying in machine.install(*arguments, status=2)
    assert not (machine.folder / "calls").exists()


def test_a_bucket_that_only_this_host_reaches_is_refused(machine):
    home = machine.folder / "home"
    # Only on a machine that has never had a server can it tell without root.
    status = 1 if Path("/etc/box").exists() else 2
    said = machine.install("--server", "--fleet", machine.url, status=status, BOX_HOME=str(home))
    assert "needs a bucket that all its hosts reach" in said
    home.mkdir()
    for more in ([], ["--bucket", "home/mine"]):
        said = machine.install("--server", "--fleet", machine.url, *more, status=1, BOX_HOME=str(home))
        assert "needs a bucket that all its hosts reach" in said
    assert "systemctl" not in (machine.folder / "calls").read_text()
    assert list(machine.settings.parent.iterdir()) == []


def test_a_host_that_may_not_join_shows_why_and_how_to_go_back(fleet):
    (a,), b = fleet.start("a"), fleet.new_host("b", BOX_FLEET="").start()
    for host in (a, b):
        host.api.create_token("ci")
    b.stop()
    machine = Machine(b)
    (b.folder / "restart").write_text("set -a; . etc/environment; box serve 2> journal")
    arguments = "--server", "--fleet", fleet.url, "--bucket", machine.bucket
    said = machine.install(*arguments, status=1, BOX_HOST_NAME="b", BOX_FLEET_LISTEN="127.0.0.1:0")
    assert "the fleet also has the tokens ci" in said and "BOX_FLEET= deploy/install --server" in said
