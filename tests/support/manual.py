"""Runs the manual's own examples."""

import re
import shlex
import subprocess
from pathlib import Path

from tests.support.host import BOX

ROOT = Path(__file__).parents[2]
# As on the page, but of the size that the tests have a template for.
SMALLER = """
box() {
    if [ "$1" = create ]; then command box "$@" --memory 512M --cpus 1 --disk 2G
    else command box "$@"; fi
}
"""


def text_of(page):
    return (ROOT / f"docs/{page}.md").read_text()


def blocks_under(page, heading, language="sh"):
    section = re.search(rf"(?s)(?:^|\n)#+ {heading}\n(.*?)(?=\n##+ |\Z)", text_of(page))[1]
    return re.findall(rf"(?s)```{language}\n(.*?)```", section)


def command_in(page, start):
    """The arguments of the one `box` command that starts so."""
    (line,) = [line for line in text_of(page).splitlines() if line.startswith(start)]
    return shlex.split(line, comments=True)[1:]


def run_as_reader(host, *argv, **variables):
    """In the host's folder, with its `box` command. Returns what was printed."""
    env = host.env | {"PATH": f"{Path(BOX).parent}:{host.env['PATH']}", **variables}
    done = subprocess.run(
        argv, env=env, cwd=host.folder, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.returncode == 0, f"{argv[-1]}\n{done.stdout}{done.stderr}"
    return done.stdout


def follow(host, page, heading, which=0, **variables):
    return run_as_reader(host, "bash", "-ec", SMALLER + blocks_under(page, heading)[which], **variables)
