"""Runs the manual's examples as they are written, with stand-ins for the reader's own files and programs."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.host import BOX, Host
from tests.support.marks import heavy

ROOT = Path(__file__).parents[2]
PAGES = heavy("README", "events", "secrets", "access", "api", "console", seconds=20)
PAGES += heavy("boxes", "checkpoints", "living", "ports", "network", "images", seconds=60)
# Other tests do these with servers of their own, or take many minutes over them.
LEFT_OUT = re.compile(
    r"^deploy/|^tests/|^box serve|^box login|^curl .*github|^git clone|docker|--package|image (remove )?tools"
    r"|^box (create|exec|service logs) web "
)
# These go on until they are interrupted, and a person would copy the id from the screen.
AS_A_PERSON = """
box() {
    case "$*" in
        *--follow* | forward*) timeout 3 box "$@" || [ $? = 124 ] ;;
        *" ID") command box "${@:1:2}" "$(command box sessions "$2" | awk '/make world/ { print $1 }')" ;;
        "secret set"* | "secret share"*) echo typed | command box "$@" ;;
        *) command box "$@" ;;
    esac
}
"""
STAND_INS = """
cd /workspace; touch notes.md; echo 'import http.server as s; s.test(s.SimpleHTTPRequestHandler)' > app.py
printf '#!/bin/sh\\n' | tee ~/long-job ~/report.sh ~/drain.sh ~/reconnect.sh ~/check.sh
sudo cp /bin/true /usr/local/bin/make
printf '#!/bin/sh\\nexec sleep infinity\\n' | sudo tee /usr/local/bin/redis-server
chmod +x ~/*; sudo chmod +x /usr/local/bin/redis-server
"""


def blocks_of(page, language="(?:sh)?"):
    fenced = re.findall(r"(?s)```(\w*)\n(.*?)```", page.read_text())
    return [text for kind, text in fenced if re.fullmatch(language, kind)]


@pytest.fixture(scope="module")
def service(tmp_path_factory, common_bucket):
    host = Host(tmp_path_factory.mktemp("examples"), BOX_BUCKET=common_bucket).start()
    yield host
    host.close()


@pytest.fixture
def desk(service, tmp_path):
    """Runs a program where the reader would."""
    for name in ("project/report.pdf", ".env", "more.env", ".ssh/config"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    for name in (".ssh/id_ed25519", "colleague"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / name], check=True)
    own = {"HOME": str(tmp_path), "TOKEN": service.token, "ANTHROPIC_API_KEY": "key", "BROWSER": "true"}
    env = service.env | own | {"PATH": f"{Path(BOX).parent}:{service.env['PATH']}", "no_proxy": "*"}

    def run(*argv):
        done = subprocess.run(argv, env=env, cwd=tmp_path, input="exit\n", capture_output=True, text=True)
        assert done.returncode == 0, f"{argv[-1]}\n{done.stdout}{done.stderr}"
        return done.stdout

    yield run
    for box in service.api.boxes():
        service.api.delete(box.name, purge=True)


def provide_boxes(service, block):
    """Those that the example takes for granted."""
    if "dev --deleted" in block:
        service.api.delete(service.create("dev").name)
    present = {box.name for box in service.api.boxes()}
    for name in {"dev", "work", "lead"}.intersection(re.findall(r"\w+", block)):
        if re.search(rf'box create {name}\b|"name": "{name}"', block):
            if name in present:
                service.api.delete(name, purge=True)
        elif name not in present:
            service.sh(service.create(name).name, STAND_INS)
            for _ in range(3):
                service.api.checkpoint(name)


@pytest.mark.parametrize("page", PAGES)
def test_the_shells_examples_run(service, desk, page):
    ran = 0
    for block in blocks_of(ROOT / ("README.md" if page == "README" else f"docs/{page}.md")):
        if "| box exec dev -- crontab" in block:
            provide_boxes(service, block)
            assert "for a background job: sleep 600" in desk("bash", "-ec", block)
            continue
        if "-m http.server" in block and "box hold 30m" in block:
            service.sh("dev", f"set -e\n{block}")  # The command inside a box.
            continue
        lines = [
            line for line in block.splitlines() if re.match("box |curl ", line) and not LEFT_OUT.search(line)
        ]
        provide_boxes(service, "\n".join(lines))
        if page == "ports":
            service.cli(
                "service",
                "add",
                "dev",
                "web",
                "--port",
                "8000",
                "--cwd",
                "/workspace",
                "--",
                "python3",
                "app.py",
            )
        for line in lines:
            line = line.replace("localhost:7070", service.url).replace("curl ", "curl --fail ")
            desk("bash", "-ec", AS_A_PERSON + line)
            ran += 1
    assert ran


def without_figures(text):
    """Times, sizes, ids and ports differ from run to run, and with them the widths of columns."""
    return re.sub(r"\d[\d.]*[KMG]?", "N", text).split()


@pytest.mark.heavy(seconds=40)
def test_the_tutorial_prints_what_it_shows(desk):
    session = "".join(blocks_of(ROOT / "docs/tutorial.md", "console"))
    typed = re.findall(r"(?m)^\$ (.*)$", session)
    script = "".join(f"echo {shlex.quote(f'$ {line}')}\n{line}\n" for line in typed)
    printed = desk("bash", "-ec", f"exec 2>&1 </dev/null\n{script}")
    assert typed
    assert without_figures(printed) == without_figures(session), printed


@pytest.mark.heavy(seconds=15)
def test_the_sdks_examples_run(service, desk):
    service.create("dev")
    said = desk(sys.executable, "-c", "\n".join(blocks_of(ROOT / "docs/sdk.md", "python")))
    assert said.startswith("Linux dev")
    assert said.split()[-1] == "/workspace"
