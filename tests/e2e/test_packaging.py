"""Box as pip installs it, away from the checkout."""

from importlib.metadata import version
from pathlib import Path

import pytest

from tests.lab.image import REPOSITORY
from tests.support import installing
from tests.support.host import COUNTER, NEXT_COUNT
from tests.support.marks import heavy


@pytest.mark.parametrize("source", heavy("wheel", "git", seconds=150))
def test_an_installed_box_does_the_main_job(source, new_host, tmp_path, monkeypatch):
    environment = installing.Environment(tmp_path / "environment")
    clone = installing.clone(tmp_path / "clone")
    wanted = f"git+{clone.as_uri()}"
    if source == "wheel":
        environment.pip("wheel", "--no-deps", "--wheel-dir", tmp_path, clone)
        (wanted,) = tmp_path.glob("box-*.whl")
    environment.install(clone / "cli")  # The service must replace a client that was there first.
    environment.install(wanted)
    assert environment.packages()["box"] == version("box")

    monkeypatch.chdir(tmp_path)
    host = new_host(PYTHONPATH="")
    host.command = host.client = [environment.box]
    host.start()
    assert str(REPOSITORY) not in Path(f"/proc/{host.process.pid}/maps").read_text()
    assert version("box") in host.cli("--version").stdout
    assert "as Terminal" in host.http.get("/console/xterm.js").raise_for_status().text
    host.cli("create", "packed", "--memory=512M", "--cpus=1", "--disk=2G")
    host.cli("ssh", "packed", f"echo kept > file; {COUNTER}")
    host.cli("sleep", "packed")
    assert host.cli("ssh", "packed", NEXT_COUNT).stdout == "1\n"
    assert host.json("checkpoint", "packed", "--wait")["durable"]
    host.cli("exec", "packed", "--", "rm", "file")
    host.cli("restore", "packed@v1")
    assert host.cli("exec", "packed", "--", "cat", "file").stdout == "kept\n"
