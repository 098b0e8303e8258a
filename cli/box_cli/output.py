"""How commands report. Everything printed here is made safe for a terminal."""

import contextlib
import json
import shlex
import shutil
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING

import click
import msgspec

from box_client.errors import BoxError
from box_client.text import printable

if TYPE_CHECKING:
    from box_client.client import Client

PROGRESS_INTERVAL = 1

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")


def say(text: str) -> None:
    print(printable(text, keep="\n"))


def complain(text: str) -> None:
    print(f"box: {printable(text, keep=chr(10))}", file=sys.stderr)


def print_json(document: object) -> None:
    print(json.dumps(msgspec.to_builtins(document), indent=2))


def report(as_json: bool, document: object, text: str) -> None:
    if as_json:
        print_json(document)
    else:
        say(text)


def table(rows: Sequence[Sequence[str]]) -> str:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def command_line(command: str | list[str]) -> str:
    return command if isinstance(command, str) else shlex.join(command)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def local_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"


@contextlib.contextmanager
def progress(client: "Client", doing: str) -> Iterator[None]:
    """On a terminal, shows what the service is busy with until the block ends."""
    if not sys.stderr.isatty():
        yield
        return
    done, began = threading.Event(), time.monotonic()

    def show() -> None:
        with contextlib.suppress(BoxError):
            while not done.wait(PROGRESS_INTERVAL):
                line = f"{time.monotonic() - began:3.0f} s  {'; '.join(client.progress()) or doing}"
                sys.stderr.write(f"\r\x1b[K{printable(line)[: shutil.get_terminal_size().columns - 1]}")
                sys.stderr.flush()

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join(PROGRESS_INTERVAL)
        sys.stderr.write("\r\x1b[K")
        sys.stderr.flush()
