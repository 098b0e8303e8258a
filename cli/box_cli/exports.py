"""Commands that turn a box into one file, and back."""

import signal
import sys

import click

from box_cli.output import complain, json_option, progress, report
from box_client.client import Client
from box_client.units import format_size


@click.command()
@click.argument("source", metavar="NAME[@ID]")
@click.argument("file")
@json_option
def export(source: str, file: str, as_json: bool) -> None:
    """Save a box or a checkpoint as one file. Does not wake it.

    The file holds the disk and the settings, but no secrets, processes or history. Give - as FILE to write
    to a pipe.
    """
    name, _, checkpoint = source.partition("@")
    if file == "-" and (as_json or sys.stdout.isatty()):
        raise click.UsageError("With -, standard output takes the export. Pipe it, and leave out --json.")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # So that it clears up.
    client = Client()
    with progress(client, "Exporting"):
        saved = client.export(name, sys.stdout.buffer if file == "-" else file, checkpoint or None)
    if saved.file or as_json:  # Any other file may be standard output by another name.
        report(as_json, saved, f"Exported {source} to {file} ({format_size(saved.size)}).")


@click.command("import")
@click.argument("file")
@click.argument("name", required=False)
@click.option("--memory", metavar="SIZE", help="In place of the exported box's.")
@click.option("--cpus", type=int, metavar="N", help="In place of the exported box's.")
@click.option("--host", help="In a fleet. The default is wherever there is room.")
@json_option
def import_box(
    file: str, name: str | None, memory: str | None, cpus: int | None, host: str | None, as_json: bool
) -> None:
    """Create a box from an export, and start it.

    Without NAME, it has the name of the box that was exported. Give - as FILE to read from a pipe. For a
    container image, use `box image import`.
    """
    if file == "-" and sys.stdin.isatty():
        raise click.UsageError("With -, the export comes on standard input. Pipe it in, or give its file.")
    client = Client()
    with progress(client, "Importing"):
        box = client.import_box(
            sys.stdin.buffer if file == "-" else file, name, memory=memory, cpus=cpus, host=host
        )
    report(as_json, box, f"Created {box.name}. Log in with: box ssh {box.name}")
    if box.notice:
        complain(box.notice)


COMMANDS = [export, import_box]
