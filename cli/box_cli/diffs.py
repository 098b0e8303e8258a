"""The command that compares checkpoints and boxes."""

import re
import sys
from typing import NamedTuple

import click

from box_cli.completion import name_argument
from box_cli.output import complain, json_option, print_json, progress, say
from box_client.client import Client
from box_client.errors import Forbidden, Invalid, NotFound
from box_client.text import printable
from box_client.types import Diff

# No checkpoint can be given such a name, and a box that has one is written with an @.
CHECKPOINT_ID = re.compile(r"(?i)(v|auto-)[0-9]+|latest")
REASONS = {
    "binary": "is not UTF-8 text",
    "large": "is over 4 MiB",
    "special": "is a device, a pipe or a socket",
    "repository": "is Git's own",
}
MOST_NAMED = 20


class Sides(NamedTuple):
    """A checkpoint that is None stands for the present."""

    name: str
    earlier: str | None
    other: str | None
    later: str | None


@click.command()
@name_argument
@click.argument("second", metavar="[FROM|OTHER]", required=False)
@click.argument("third", metavar="[TO]", required=False)
@click.option("--path", metavar="FOLDER", help="Look only under this path, from / or ~.")
@click.option(
    "--patch", is_flag=True, help="Print what changed in them, with paths that start in that folder."
)
@json_option
def diff(
    name: str, second: str | None, third: str | None, path: str | None, patch: bool, as_json: bool
) -> None:
    """List the files that differ between checkpoints or boxes.

    \b
    box diff dev v1 v2             two checkpoints of a box
    box diff dev v1                a checkpoint and the present
    box diff dev try-1             two boxes, as they are now
    box diff dev@v1 try-1@latest   checkpoints of two boxes
    """
    client = Client()
    name, earlier, other, later = _sides(client, name, second, third)
    with progress(client, "Comparing"):
        found = client.diff(name, earlier, later, path, other=other, patch=patch)
    if as_json:
        print_json(found)
    elif found.patch is not None:
        _print_patch(found, found.patch)
    else:
        lines = [f"{each.change:8} {printable(each.path)}{'/' * each.is_folder}" for each in found.changes]
        say("\n".join(lines) or "No files differ.")
    if found.truncated:
        complain(f"warning: these are only the first {len(found.changes):,}. Narrow it down with --path.")


def _sides(client: Client, first: str, second: str | None, third: str | None) -> Sides:
    name, _, checkpoint = first.partition("@")
    if second is None:
        if not checkpoint:
            raise click.UsageError(f"Give a checkpoint or another box to compare {name} with.")
        return Sides(name, checkpoint, None, None)
    if third is not None:
        if "@" in first + second + third:
            raise click.UsageError("Give NAME FROM TO for one box, or NAME@ID OTHER@ID for two.")
        return Sides(name, second, None, third)
    if "@" in second or not _is_checkpoint(client, name, second):
        other, _, later = second.partition("@")
        return Sides(name, checkpoint or None, other or None, later or None)
    return Sides(name, checkpoint, None, second) if checkpoint else Sides(name, second, None, None)


def _is_checkpoint(client: Client, name: str, word: str) -> bool:
    """A word that could be either a checkpoint or a box is refused, never guessed at."""
    if CHECKPOINT_ID.fullmatch(word):
        return True
    is_checkpoint = any(each.name == word.lower() for each in client.history(name))
    try:
        client.info(word)
    except (NotFound, Forbidden):
        if is_checkpoint:
            return True
        raise NotFound(
            f"{word[:80]!r} is neither a checkpoint of {name} nor a box that you can see."
        ) from None
    if is_checkpoint:
        raise Invalid(
            f"{word} is both a checkpoint of {name} and a box. Write {name}@{word} for the checkpoint, as in "
            f"`box diff {name}@{word}`, or {word}@ for the box."
        )
    return False


def _print_patch(found: Diff, patch: str) -> None:
    if sys.stdout.isatty():
        sys.stdout.write(printable(patch, keep="\n\t"))
    else:  # To the byte, or it would not apply.
        sys.stdout.buffer.write(patch.encode())
    sys.stdout.flush()
    for each in found.left_out[:MOST_NAMED]:
        complain(f"warning: the patch leaves out {printable(each.path)}, which {REASONS[each.reason]}.")
    if (more := len(found.left_out) - MOST_NAMED) > 0:
        complain(f"warning: it leaves out {more:,} more. With --json, `left_out` has them all.")


COMMANDS = [diff]
