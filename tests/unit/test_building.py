"""What Box's wheels and sdists hold, and where it comes from."""

import gzip
import json
import shutil
import tarfile
import threading
import tomllib
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.metadata import PathDistribution

import pytest
from packaging.requirements import Requirement

from tests.support import installing

XTERM = "box_app/frontends/console/xterm"


@pytest.fixture
def clone(tmp_path):
    return installing.clone(tmp_path / "clone")


def built(project, target, **variables):
    done = installing.build(project, target, **variables)
    assert done.returncode == 0, done.stderr
    (made,) = project.glob("dist/*.whl" if target == "wheel" else "dist/*.tar.gz")
    return made


def unpacked(sdist):
    with tarfile.open(sdist) as archive:
        archive.extractall(sdist.parent, filter="data")
    return sdist.with_name(sdist.name.removesuffix(".tar.gz"))


def assert_holds_xterm(wheel):
    files = zipfile.Path(wheel, f"{XTERM}/")
    assert "as Terminal" in (files / "xterm.js").read_text()
    assert "as FitAddon" in (files / "addon-fit.js").read_text()
    assert ".xterm-viewport" in (files / "xterm.css").read_text()
    for name in ("xterm.LICENSE", "addon-fit.LICENSE"):
        assert "The xterm.js authors" in (files / name).read_text()


@pytest.mark.skipif(not shutil.which("npm"), reason="It builds with the machine's own npm.")
def test_an_sdist_holds_xterm_and_so_gives_a_wheel_with_no_npm(clone):
    assert_holds_xterm(built(unpacked(built(clone, "sdist")), "wheel", PATH=""))


@pytest.mark.heavy(seconds=15)
def test_pip_builds_a_wheel_on_a_machine_that_has_no_node(clone, tmp_path):
    environment = installing.Environment(tmp_path / "environment")
    environment.pip("wheel", "--no-deps", clone, PATH=str(environment.python.parent))
    assert_holds_xterm(*environment.folder.glob("box-*.whl"))


@pytest.mark.skipif(not shutil.which("npm"), reason="It builds with the machine's own npm.")
def test_xterm_is_asked_of_the_users_mirror_and_refused_if_its_hash_differs(clone, tmp_path):
    asked = []

    class Mirror(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            name, version = (
                ("addon-fit", pins["@xterm/addon-fit"])
                if "fit" in self.path
                else ("xterm", pins["@xterm/xterm"])
            )
            release = {"name": f"@xterm/{name}", "version": version, "dist": {"tarball": f"{url}/{name}.tgz"}}
            listing = json.dumps({"name": release["name"], "versions": {version: release}}).encode()
            self.send_response(200)
            self.end_headers()
            self.wfile.write(gzip.compress(bytes(10240)) if self.path.endswith(".tgz") else listing)

    pins = json.loads((clone / "deploy/xterm/package.json").read_text())["dependencies"]
    with HTTPServer(("127.0.0.1", 0), Mirror) as mirror:
        threading.Thread(target=mirror.serve_forever, args=[0.01]).start()
        url = f"http://127.0.0.1:{mirror.server_port}"
        done = installing.build(
            clone, "wheel", npm_config_registry=url, npm_config_cache=str(tmp_path / "npm")
        )
        mirror.shutdown()
    assert any(path.endswith(".tgz") for path in asked)
    assert "EINTEGRITY" in done.stderr and "set npm_config_registry" in done.stderr
    assert done.returncode == 1
    assert not (clone / "app" / XTERM).exists() and not list(clone.glob("dist/*"))


def test_the_client_follows_the_versions_of_the_whole_even_through_an_sdist(clone):
    text = (clone / "pyproject.toml").read_text()
    text = text.replace(f'version = "{tomllib.loads(text)["project"]["version"]}"', 'version = "9.8.7"')
    (clone / "pyproject.toml").write_text(text.replace('"msgspec",', '"msgspec>=0.0.1",'))

    wheel = built(unpacked(built(clone / "cli", "sdist")), "wheel")

    folders = {each.name for each in zipfile.Path(wheel).iterdir()}
    assert folders == {"box_cli", "box_client", "box-9.8.7+client.dist-info"}
    client = PathDistribution(zipfile.Path(wheel, "box-9.8.7+client.dist-info/"))
    assert "msgspec>=0.0.1" in client.requires
    assert {Requirement(line).name for line in client.requires if "extra" in line} == {"deepagents", "mcp"}
    assert "Apache License" in client.read_text("licenses/LICENSE")
