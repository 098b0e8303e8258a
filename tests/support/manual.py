"""Commands as the manual gives them."""

import re
import shlex
import subprocess
from pathlib import Path

from tests.support.host import BOX

DOCS = Path(__file__).parents[2] / "docs"
# Boxes get the size that the tests have a template for.
SMALLER = """
box() {
    if [ "$1" = create ]; then command box "$@" --memory 512M --cpus 1 --disk 2G
    else command box "$@"; fi
}
"""


def follow(host, page, heading, **variables):
    """Runs the first shell example under the heading, and returns what it printed."""
    script = re.search(rf"(?s)# {heading}\n.*?```sh\n(.*?)```", (DOCS / f"{page}.md").read_text())[1]
    env = host.env | {"PATH": f"{Path(BOX).parent}:{host.env['PATH']}", **variables}
    argv = ["bash", "-ec", SMALLER + script]
    done = subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
    return done.stdout


def command_in(page, start):
    """The arguments of the one `box` command that starts so."""
    (line,) = [line for line in (DOCS / f"{page}.md").read_text().splitlines() if line.startswith(start)]
    return shlex.split(line, comments=True)[1:]
