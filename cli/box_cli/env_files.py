"""Reads variables from `.env` files. Nothing in one is expanded or run, and no message quotes a value."""

import codecs
import io
import re
from collections.abc import Iterable
from pathlib import Path

from dotenv.parser import parse_stream

from box_client.errors import Invalid

MAX_FILE = 1 << 20


def read(paths: Iterable[Path]) -> dict[str, str]:
    """The last of a name wins."""
    variables = {}
    for path in paths:
        with path.open("rb") as file:
            if len(data := file.read(MAX_FILE + 1)) > MAX_FILE:
                raise Invalid(f"{path} is larger than 1 MiB, so it is not a file of variables.")
        for entry in parse_stream(io.StringIO(decode(data, str(path)), newline=None)):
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


def decode(data: bytes, what: str) -> str:
    """Windows tools write a byte order mark, and some write UTF-16."""
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError:
        raise Invalid(f"{what} is not UTF-8 text. Save it as UTF-8.") from None
