"""Commands as the manual gives them."""

import re
import shlex
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def section_of(page, heading):
    """The shell examples under a heading, down to the next one."""
    text = (DOCS / f"{page}.md").read_text().partition(f"# {heading}\n")[2]
    blocks = re.findall(r"(?s)```sh\n(.*?)```", text.partition("\n##")[0])
    assert blocks, heading
    return blocks


def command_in(page, start):
    """The arguments of the one `box` command that starts so."""
    (line,) = [line for line in (DOCS / f"{page}.md").read_text().splitlines() if line.startswith(start)]
    return shlex.split(line, comments=True)[1:]
