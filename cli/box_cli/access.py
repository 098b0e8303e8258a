"""Commands for logging in, and for SSH keys."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

import click
import msgspec

from box_cli.output import json_option, local_time, report, say, table
from box_client import local, text
from box_client.client import Client
from box_client.types import KeyInfo, Role, TokenInfo

SCOPE_HEADING = ("ROLE", "BOXES", "EXPIRES", "MADE BY", "LAST USED")


@click.command()
@click.argument("url")
def login(url: str) -> None:
    """Use the service at URL from now on.

    The token comes from BOX_TOKEN, a prompt or standard input.
    """
    local.require_encryption(url)
    token = os.environ.get("BOX_TOKEN") or (
        click.prompt("Token", hide_input=True, err=True)
        if sys.stdin.isatty()
        else text.decode(sys.stdin.buffer.readline(4096), "The token")
    )
    endpoint = local.Endpoint(url.rstrip("/"), token.strip())
    Client(endpoint).status()
    local.write_private(local.LOGIN_FILE, msgspec.json.encode(endpoint))
    say(f"Logged in to {endpoint.url}. `box logout` goes back to the local service.")


@click.command()
def logout() -> None:
    """Forget the service and token that `box login` stored."""
    (local.home() / local.LOGIN_FILE).unlink(missing_ok=True)
    say("Logged out.")


def to_list(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> list[str] | None:
    return [each.strip() for option in given for each in option.split(",")] or None


def boxes_option(text: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        "--boxes", multiple=True, callback=to_list, metavar="NAME|PREFIX*", help=f"{text} May be repeated."
    )


def scope_options(command: Callable[..., None]) -> Callable[..., None]:
    options = (
        boxes_option("Only these."),
        click.option(
            "--role",
            type=click.Choice(get_args(Role)),
            help="A new one has your own; with --boxes, at most manage.",
        ),
        click.option("--expires", metavar="TIME|never", help="This long from now, such as 12h."),
    )
    for option in reversed(options):
        command = option(command)
    return command


@click.group()
def key() -> None:
    """Manage the SSH keys that may log in to boxes."""


@key.command("add")
@click.argument("file")
@scope_options
@click.option("--token", metavar="NAME", help="The token that it belongs to and ends with, if not yours.")
@json_option
def add_key(file: str, as_json: bool, **limits: Any) -> None:
    """Add the public keys in FILE, or in standard input for -.

    With the role read, a key gets only SFTP, and cannot write.
    """
    if file == "-":
        content = text.decode(sys.stdin.buffer.read(text.MAX_FILE_SIZE + 1), "Standard input")
    else:
        content = text.read_text_file(Path(file))
    added = Client().add_keys(content, **limits)
    report(as_json, added, table([("Added", each.fingerprint, each.comment) for each in added]))


@key.command("list")
@json_option
def list_keys(as_json: bool) -> None:
    """List the keys."""
    keys = Client().keys()
    rows = [(each.fingerprint, each.algorithm, *scope_cells(each), each.comment) for each in keys]
    heading = ("FINGERPRINT", "TYPE", *SCOPE_HEADING, "COMMENT")
    report(as_json, keys, table([heading, *rows]) if rows else "There are no keys. Add one: box key add FILE")


@key.command("remove")
@click.argument("which", metavar="FINGERPRINT|COMMENT")
def remove_key(which: str) -> None:
    """Remove a key, and end its connections."""
    Client().remove_key(which)
    say(f"Removed {which}.")


def scope_cells(credential: KeyInfo | TokenInfo) -> tuple[str, ...]:
    expiry, used = (
        local_time(at) if at else "never" for at in (credential.expires_at, credential.last_used_at)
    )
    boxes = "all" if credential.boxes is None else ",".join(credential.boxes) or "none"
    return credential.role, boxes, expiry, credential.made_by or "", used


COMMANDS = [login, logout, key]
