"""Reads variables from `.env` files. Nothing in one is run, and no message quotes a value."""

import io
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from box_cli.output import complain
from box_client.errors import Invalid
from box_client.text import read_text_file

if TYPE_CHECKING:
    from dotenv.parser import Binding


def settings(paths: Iterable[Path], given: Mapping[str, str | None]) -> dict[str, Any]:
    """The fields of a request. The last of a name wins, and `given` wins over the files."""
    templates = [each for path in paths for each in _templates(path)]
    if any("$" in text.replace("$$", "") for _, text in templates):
        # The service expands them, since the variables that count are the box's.
        return {"env": dict(given), "env_templates": templates}
    return {"env": {name: text.replace("$$", "$") for name, text in templates} | dict(given)}


def _templates(path: Path) -> Iterator[tuple[str, str]]:
    """Names and values, in which `$$` stands for a `$` that is only text."""
    for entry in _parse(read_text_file(path)):
        if entry.key is None and not entry.error:
            continue
        text = entry.original.string
        line = entry.original.line + text[: len(text) - len(text.lstrip())].count("\n")
        if entry.value is None or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_.-]*", entry.key or ""):
            raise Invalid(
                f"{path}, line {line}: expected NAME=VALUE, with any quotes closed, or a # comment."
            )
        quote = text.partition("=")[2].lstrip()[:1]
        if quote == "'":
            yield str(entry.key), entry.value.replace("$", "$$")
            continue
        if "$$" in entry.value:
            complain(f"warning: {path}, line {line}: $$ stands for one $, unless it is in single quotes.")
        yield str(entry.key), str((_with_escaped_dollars(text) if quote == '"' else entry).value)


def _with_escaped_dollars(text: str) -> "Binding":
    r"""python-dotenv does not know Compose's `\$`, and its result cannot be told from that of `\\$`."""
    doubled = re.sub(r"\\.", lambda escape: "$$" if escape[0] == "\\$" else escape[0], text)
    return next(_parse(doubled))


def _parse(text: str) -> "Iterator[Binding]":
    from dotenv.parser import parse_stream  # Few commands are given a file, and this is slow to load.

    return parse_stream(io.StringIO(text))
