"""Runs the manual's own examples."""

import re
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


def blocks_under(page, heading, language="sh"):
    section = re.search(rf"(?s)(?:^|\n)#+ {heading}\n(.*?)(?=\n#+ |\Z)", (ROOT / "docs" / page).read_text())[
        1
    ]
    return re.findall(rf"(?s)```{language}\n(.*?)```", section)


def run_as_reader(host, *argv):
    """In the host's folder, with its `box` command. Returns what was printed."""
    env = host.env | {"PATH": f"{Path(BOX).parent}:{host.env['PATH']}"}
    done = subprocess.run(
        argv, env=env, cwd=host.folder, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.returncode == 0, f"{argv[-1]}\n{done.stdout}{done.stderr}"
    return done.stdout


def follow(host, page, heading, which=0):
    return run_as_reader(host, "bash", "-ec", SMALLER + blocks_under(page, heading)[which])
