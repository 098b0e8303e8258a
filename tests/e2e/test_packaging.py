"""Box as pip installs it, away from the checkout."""

import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.lab.image import REPOSITORY, sources
from tests.support.host import BOX, COUNTER, NEXT_COUNT
from tests.support.marks import heavy

# As on a Mac: no QEMU, and none of what only Linux or the service has.
WITHOUT_LINUX = """
import os, select, socket, sys
for name in "box_app box_guest box_hypervisor box_images box_storage pyroute2 uvloop psutil".split():
    sys.modules[name] = None
del select.epoll, socket.TCP_KEEPIDLE, socket.AF_NETLINK
del os.O_PATH, os.pidfd_open, os.splice, os.posix_fallocate
sys.modules.pop("selectors", None)
from box_cli.main import main
sys.platform = "darwin" if sys.argv[1] == "serve" else sys.platform
main()
"""


def pip(environment, *arguments):
    subprocess.run([environment / "bin/pip", "--quiet", *arguments], check=True, cwd=environment)


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A repository of the files as they are, committed or not."""
    clone = tmp_path_factory.mktemp("clone")
    subprocess.run(["cp", "--parents", ".gitignore", *sources(), clone], cwd=REPOSITORY, check=True)
    git = ["git", "-C", clone, "-c", "user.name=Box", "-c", "user.email=box@localhost"]
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "All"]):
        subprocess.run([*git, *step], check=True)
    return clone


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    subprocess.run(
        [sys.executable, "-m", "venv", folder := tmp_path_factory.mktemp("environment")], check=True
    )
    yield folder
    shutil.rmtree(folder)


@pytest.mark.parametrize("source", ["wheel", *heavy("git", seconds=90)])
def test_an_installed_box_does_the_main_job(
    source, environment, clone, new_host, tmp_path, monkeypatch, shared
):
    wanted = f"git+{clone.as_uri()}"
    if source == "wheel":
        pip(environment, "wheel", "--no-deps", "--wheel-dir", tmp_path, clone)
        (wanted,) = tmp_path.glob("box-*.whl")
    pip(environment, "uninstall", "--yes", "box")
    pip(environment, "install", "--constraint", clone / "constraints.txt", wanted)

    monkeypatch.chdir(tmp_path)
    host = new_host(PYTHONPATH="")
    host.command = host.client = [environment / "bin/box"]
    host.start()
    assert str(REPOSITORY) not in Path(f"/proc/{host.process.pid}/maps").read_text()
    assert version("box") in host.cli("--version").stdout
    host.cli("create", "packed", "--memory=512M", "--cpus=1", "--disk=2G")
    host.cli("ssh", "packed", f"echo kept > file; {COUNTER}")
    host.cli("sleep", "packed")
    assert host.cli("ssh", "packed", NEXT_COUNT).stdout == "1\n"
    assert host.json("checkpoint", "packed", "--wait")["durable"]
    host.cli("exec", "packed", "--", "rm", "file")
    host.cli("restore", "packed@v1")
    assert host.cli("exec", "packed", "--", "cat", "file").stdout == "kept\n"


def test_the_command_drives_a_remote_service_from_a_machine_that_could_not_run_one(
    host, shared, new_host, tmp_path
):
    (tmp_path / "bin").mkdir()
    for program in ("ssh", "ssh-keygen"):
        (tmp_path / "bin" / program).symlink_to(shutil.which(program))
    laptop = new_host(PATH=tmp_path / "bin")
    laptop.client = [sys.executable, "-c", WITHOUT_LINUX]
    laptop.cli("login", host.url, input=host.api.create_token("mac").token)
    (tmp_path / "notes").write_text("from afar")
    laptop.cli("cp", tmp_path / "notes", f"{shared}:/dev/shm/notes")
    assert laptop.cli("exec", shared, "--", "cat", "/dev/shm/notes").stdout == "from afar"
    assert laptop.cli("ssh", shared, "rm -v /dev/shm/notes").stdout.startswith("removed")
    assert "needs Linux" in laptop.cli("serve", status=1).stderr
    laptop.cli("token", "revoke", "mac")


def test_bash_completes_commands_and_boxes(host, shared):
    def completed(*words):
        script = (
            'eval "$(box completion bash)"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _box_completion box'
        )
        env = host.env | {"PATH": f"{Path(BOX).parent}:{host.env['PATH']}"}
        argv = ["bash", "-c", f'{script}; echo "${{COMPREPLY[*]}}"', "-", "box", *words]
        return subprocess.check_output(argv, env=env, text=True).split()

    assert completed("rest") == ["restart", "restore"]
    assert completed("ssh", shared[:-1]) == [shared]
