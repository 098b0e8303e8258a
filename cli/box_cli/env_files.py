"""Reads variables from `.env` files. Nothing in one is expanded or run, and no message quotes a value."""

import io
import re
from collections.abc import Iterable
from pathlib import Path

from dotenv.parser import parse_stream

from box_client.errors import Invalid
from box_client.text import read_text_file


def read(paths: Iterable[Path]) -> dict[str, str]:
    """The last of a name wins."""
    variables = {}
    for path in paths:
        for entry in parse_stream(io.StringIO(read_text_file(path))):
            if entry.key is None and not entry.error:
                continue
            if entry.value is None or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_.-]*", entry.key or ""):
                text = entry.original.string
                line = entry.original.line + text[: len(text) - len(text.lstrip())].count("\n")
                raise Invalid(
                    f"{path}, line {line}: expected NAME=VALUE, with any quotes closed, or a # comment."
                )
            variables[str(entry.key)] = entry.value
    return variables
