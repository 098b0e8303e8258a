"""What the command reads, and what it prints."""

import argparse
import shlex
from typing import Any

from box_guest.command.service import Failure

Arguments = argparse.Namespace
Report = tuple[Any, str]  # For --json, and for people.


def variables(given: list[str]) -> dict[str, str]:
    if malformed := [variable for variable in given if "=" not in variable]:
        raise Failure(f"--env takes K=V, not {malformed[0]!r}.", 2)
    return dict(variable.partition("=")[::2] for variable in given)


def moment(text: str) -> str:
    return f"{text[:10]} {text[11:19]} UTC"


def words(command: str | list[str] | None) -> str:
    return shlex.join(command) if isinstance(command, list) else command or ""


def table(rows: list[Any], if_empty: str) -> str:
    cells = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells) or if_empty
