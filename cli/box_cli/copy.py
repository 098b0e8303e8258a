"""`box cp`: files and folders, to, from and between boxes."""

import re
import sys

import click

from box_cli.output import complain, progress
from box_client import copying, tars
from box_client.client import Client
from box_client.copying import Here, InBox
from box_client.errors import Invalid

IN_BOX = re.compile(r"([A-Za-z0-9][A-Za-z0-9-]*)(?:@([A-Za-z0-9][A-Za-z0-9._-]*))?:(.*)", re.DOTALL)
STREAM = "-"


@click.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.argument("destination", metavar="DEST")
@click.option(
    "--exclude",
    multiple=True,
    metavar="PATTERN",
    help="Leave out what matches, such as node_modules or '*.log'. May be repeated.",
)
@click.option("--user", "-u", help="Whose permissions to use in the box. The default is agent.")
@click.option("--recursive", "-r", is_flag=True, hidden=True, expose_value=False)
def cp(sources: tuple[str, ...], destination: str, exclude: tuple[str, ...], user: str | None) -> None:
    """Copy files and folders. Either side may be NAME:PATH.

    A SOURCE may be NAME@ID:PATH, to get something back from a checkpoint.

    As with `cp -r`, a copy to a folder that exists goes inside it, and SOURCE/. copies what a folder holds.
    Write a local path that has a colon as ./PATH.

    A DEST of - writes a tar archive to standard output. A SOURCE of - unpacks one into the folder DEST.
    """
    client = Client()
    *origins, target = (
        InBox(client, match[1], match[3] or ".", user, match[2])
        if (match := IN_BOX.fullmatch(text))
        else Here(text, warn)
        for text in (*sources, destination)
    )
    if isinstance(target, Here) and (local := [each.path for each in origins if isinstance(each, Here)]):
        raise Invalid(f"Neither {local[0]} nor {target.path} is in a box. Write one as NAME:PATH.")
    if isinstance(target, InBox) and target.checkpoint:
        raise Invalid("A checkpoint cannot be changed. Leave @ID out of the destination.")
    if STREAM in sources and (len(sources) > 1 or exclude):
        raise Invalid("An archive from standard input is unpacked whole, with no other source or --exclude.")
    if (STREAM in sources and sys.stdin.isatty()) or (destination == STREAM and sys.stdout.isatty()):
        raise Invalid("- stands for a tar archive, and not a terminal. Use a pipe, or ./- for that name.")
    with progress(client, "Copying"):
        if STREAM in sources:
            target.write_folder(tars.blocks(sys.stdin.buffer), None)
        elif destination == STREAM:
            sys.stdout.buffer.writelines(copying.as_archive(origins, exclude))
        else:
            copying.copy_as_cp(origins, target, exclude)


def warn(text: str) -> None:
    complain(f"warning: {text}")


COMMANDS = [cp]
