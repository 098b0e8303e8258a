"""deploy/install, with the programs that would change this machine replaced by ones that take notes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import box_app
from tests.support.qemu_stand_in import QemuStandIn

DEPLOY = Path(box_app.__file__).parents[2] / "deploy"
# Runs deploy/server.py with all that it writes under the folder that it is given.
SERVER = """
import pathlib, sys
sys.path.insert(0, sys.argv[1])
import server
for name in ("SETTINGS", "UNIT", "VMS_UNIT", "COMMAND", "UDEV_RULES"):
    setattr(server, name, pathlib.Path(sys.argv[2], getattr(server, name).name))
server.comes_to_serve = lambda home: True
server.main("", "")
"""


def note_taker(folder, name, then=""):
    (folder / name).write_text(f'#!/bin/sh\necho {name} "$@" >> "{folder}/calls"\n{then}\n')
    (folder / name).chmod(0o755)


def calls(folder):
    (folder / "calls").touch()
    return (folder / "calls").read_text()


@pytest.mark.parametrize(
    ("system", "qemu", "said", "goes_on"),
    [
        ("ubuntu 22.04", "6.2.0", "the QEMU of ubuntu 22.04 is too old", False),
        ("debian 11", "5.2.0", "the QEMU of debian 11 is too old", False),
        ("ubuntu 22.04", "10.0.2", "not on ubuntu 22.04", True),
        ("ubuntu 24.04", "8.2.2", "not on ubuntu 24.04", True),
        ("debian 12", "7.2.22", "", True),
    ],
)
def test_a_release_that_is_too_old_or_untested_is_named_before_anything_is_installed(
    tmp_path, system, qemu, said, goes_on
):
    shutil.copytree(DEPLOY, tmp_path / "deploy")
    name, version = system.split()
    (tmp_path / "os-release").write_text(f'PRETTY_NAME="{system}"\nID={name}\nVERSION_ID="{version}"\n')
    note_taker(tmp_path, "qemu-system-x86_64", f"echo QEMU emulator version {qemu}")
    for program in ("dpkg-query", "apt-get"):
        note_taker(tmp_path, program, "exit 1")
    script = "mount --bind os-release /etc/os-release && deploy/install"
    done = subprocess.run(
        ["unshare", "--map-root-user", "--mount", "sh", "-c", script],
        cwd=tmp_path,
        env={"PATH": f"{tmp_path}:{os.environ['PATH']}"},
        capture_output=True,
        text=True,
    )
    assert said in done.stderr if said else done.stderr == ""
    assert (done.returncode, "apt-get" in calls(tmp_path)) == (1, goes_on)


def test_an_upgrade_that_is_refused_leaves_the_server_running_and_says_what_to_set(tmp_path):
    qemu = QemuStandIn(tmp_path / "qemu")
    qemu.install(kvm="broken")
    note_taker(tmp_path, "systemctl")
    (tmp_path / "box.service").touch()
    before = f'BOX_HOME="{tmp_path}/home"\nBOX_CACHE="{tmp_path}/cache"\nBOX_CGROUP=""\n'
    (tmp_path / "environment").write_text(before)

    def install(*variables):
        return subprocess.run(
            [sys.executable, "-B", "-c", SERVER, DEPLOY, tmp_path],
            input="\0".join(variables),
            env={"PATH": f"{tmp_path}:{qemu.path}"},
            capture_output=True,
            text=True,
        )

    for variables, setting in (
        ((), "BOX_ACCELERATOR=tcg"),
        (("BOX_ACCELERATOR=tcg", "BOX_LISTEN=0.0.0.0:0"), "BOX_PLAIN_HTTP=true"),
    ):
        refused = install(*variables)
        assert refused.returncode == 1
        assert any(line.startswith("failed") and setting in line for line in refused.stdout.splitlines())
        assert "left running" in refused.stderr
        assert "restart" not in calls(tmp_path) and (tmp_path / "environment").read_text() == before

    done = install("BOX_ACCELERATOR=tcg", "BOX_LISTEN=0.0.0.0:0", "BOX_PLAIN_HTTP=true")
    assert done.returncode == 0, done
    assert "systemctl restart box" in calls(tmp_path)
    assert 'BOX_ACCELERATOR="tcg"' in (tmp_path / "environment").read_text()
