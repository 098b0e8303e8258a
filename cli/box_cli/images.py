"""`box image`: what boxes start from."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import click

from box_cli.copy import warn
from box_cli.exec import env_option
from box_cli.output import json_option, local_time, progress, report, table
from box_client import folders, tars
from box_client.client import Client
from box_client.errors import Invalid
from box_client.text import MAX_FILE_SIZE, decode_exactly
from box_client.types import BuildImage, ImageInfo
from box_client.units import format_size

REGISTRY = "docker://"

name_argument = click.argument("name")
replace_option = click.option("--replace", is_flag=True, help="Take the place of an image of that name.")


@click.group()
def image() -> None:
    """Import and build the images that boxes start from."""


@image.command("import")
@name_argument
@click.argument("source")
@replace_option
@click.option("--insecure", is_flag=True, help="Accept plain HTTP, or any certificate, from the registry.")
@json_option
def import_image(name: str, source: str, replace: bool, insecure: bool, as_json: bool) -> None:
    """Make an image of a container image or a root tarball.

    SOURCE is an OCI layout (a folder or a tar archive), a `docker save` archive, a root tarball, - for
    standard input, or docker://REFERENCE for the service to fetch.
    """
    if insecure and not source.startswith(REGISTRY):
        raise click.UsageError(f"--insecure goes with {REGISTRY}REFERENCE.")
    client = Client()
    with progress(client, "Sending the archive"):
        if source.startswith(REGISTRY):
            made = client.pull_image(name, source, insecure=insecure, replace=replace)
        else:
            made = client.import_image(name, _archive(source), replace=replace)
    _report_made(as_json, made)


@image.command()
@name_argument
@click.option("--image", help="The image to start from. The default is debian.")
@click.option("--from", "source", metavar="BOX[@CHECKPOINT]", help="Start from a box's disk instead.")
@click.option("--package", "-p", "packages", multiple=True, help="For apt to install. May be repeated.")
@click.option("--script", type=click.File("rb"), metavar="FILE", help="Run as root, after the packages.")
@env_option("Set during the build, and in the image's boxes. May be repeated.")
@click.option("--memory", metavar="SIZE", help="For the VM that builds it.")
@click.option("--cpus", type=int, metavar="N", help="For the VM that builds it.")
@click.option(
    "--disk", metavar="SIZE", help="Also the least for its boxes. The default is 10G, or the box's."
)
@replace_option
@json_option
def build(
    name: str, packages: tuple[str, ...], script: IO[bytes] | None, as_json: bool, **fields: Any
) -> None:
    """Make an image from another, or from a checkpoint. The work is done in a VM."""
    text = decode_exactly(script.read(MAX_FILE_SIZE + 1), "The script") if script else ""
    request = BuildImage(packages=list(packages), script=text, **fields)
    client = Client()
    with progress(client, "Building"):
        made = client.build_image(name, request)
    _report_made(as_json, made)


@image.command("list")
@json_option
def list_images(as_json: bool) -> None:
    """List the images."""
    images = Client().images()
    rows = [
        (
            each.name,
            each.source,
            "" if each.size is None else format_size(each.size),
            format_size(each.min_disk),
            local_time(each.created_at) if each.created_at else "",
        )
        for each in images
    ]
    report(as_json, images, table([("NAME", "FROM", "SIZE", "LEAST DISK", "MADE"), *rows]))


@image.command()
@name_argument
@json_option
def remove(name: str, as_json: bool) -> None:
    """Remove an image. The boxes that were made from it carry on."""
    Client().remove_image(name)
    report(as_json, {"name": name, "removed": True}, f"Removed the image {name}.")


def _archive(source: str) -> Iterator[bytes]:
    if source == "-":
        return tars.blocks(sys.stdin.buffer)
    if not (path := Path(source)).exists():
        raise Invalid(f"There is no file {source}. For an image in a registry, give {REGISTRY}REFERENCE.")
    if not path.is_dir():
        return tars.blocks(path.open("rb"))
    if not (path / "oci-layout").exists():
        raise Invalid(f"The folder {source} is not an OCI layout. For a root file system, give a tarball.")
    return folders.pack(path, warn)


def _report_made(as_json: bool, made: ImageInfo) -> None:
    report(as_json, made, f"Made the image {made.name}. Use it with: box create NAME --image {made.name}")


COMMANDS = [image]
