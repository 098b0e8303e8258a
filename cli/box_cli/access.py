"""Commands about who may use the service."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

import click
import msgspec

from box_cli.output import complain, json_option, local_time, report, say, table
from box_client import local, text
from box_client.client import Client
from box_client.types import KeyInfo, Role, TokenInfo
from box_client.units import format_size

SCOPE_HEADING = ("ROLE", "BOXES", "EXPIRES", "MADE BY")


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


def scope_options(command: Callable[..., None]) -> Callable[..., None]:
    def to_list(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> list[str] | None:
        return [each.strip() for option in given for each in option.split(",")] or None

    options = (
        click.option(
            "--boxes",
            multiple=True,
            callback=to_list,
            metavar="NAME|PREFIX*",
            help="Only these. May be repeated.",
        ),
        click.option(
            "--role",
            type=click.Choice(get_args(Role)),
            help="The default is your own; with --boxes, at most manage.",
        ),
        click.option("--expires", metavar="TIME", help="After this long, such as 12h."),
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
    rows = [(each.fingerprint, each.algorithm, *_scope(each), each.comment) for each in keys]
    heading = ("FINGERPRINT", "TYPE", *SCOPE_HEADING, "COMMENT")
    report(as_json, keys, table([heading, *rows]) if rows else "There are no keys. Add one: box key add FILE")


@key.command("remove")
@click.argument("which", metavar="FINGERPRINT|COMMENT")
def remove_key(which: str) -> None:
    """Remove a key, and end its connections."""
    Client().remove_key(which)
    say(f"Removed {which}.")


@click.group()
def token() -> None:
    """Manage the tokens for the API."""


@token.command("create")
@click.argument("name")
@scope_options
@click.option("--max-boxes", type=int, metavar="N", help="The most boxes that its scope may hold.")
@click.option("--max-memory", metavar="SIZE", help="For those boxes together.")
@click.option("--max-disk", metavar="SIZE", help="For those boxes together.")
@click.option("--grant", metavar="BOX", help="Give it to that box's own `box` command, and print none.")
@json_option
def create_token(name: str, as_json: bool, **limits: Any) -> None:
    """Make a token, no wider than your own, and print it.

    \b
    read    look at boxes, their history, events and files
    use     also run commands, write files, checkpoint, and manage services
    manage  also create, change, fork, restore and delete boxes
    admin   also purge history, loosen policy, bind secrets and make URLs public
    """
    made = Client().create_token(name, **limits)
    report(as_json, made, made.token or f"Granted {made.name} to {made.granted_to}.")
    if made.token and not as_json:
        complain("keep this token now: it cannot be shown again.")


@token.command("list")
@json_option
def list_tokens(as_json: bool) -> None:
    """List the tokens and their scopes."""
    tokens = Client().tokens()
    rows = [(each.name, *_scope(each), _quota(each), each.granted_to or "") for each in tokens]
    report(as_json, tokens, table([("NAME", *SCOPE_HEADING, "QUOTA", "GRANTED TO"), *rows]))


@token.command("revoke")
@click.argument("name")
def revoke_token(name: str) -> None:
    """End a token, the tokens and keys that it made, and their connections."""
    Client().revoke_token(name)
    say(f"Revoked {name}.")


def _scope(credential: KeyInfo | TokenInfo) -> tuple[str, ...]:
    expiry = local_time(credential.expires_at) if credential.expires_at else "never"
    return credential.role, ",".join(credential.boxes or ["all"]), expiry, credential.made_by or ""


def _quota(found: TokenInfo) -> str:
    sizes = {"memory": found.max_memory, "disk": found.max_disk}
    limits = [f"{format_size(size)} of {what}" for what, size in sizes.items() if size is not None]
    return ", ".join([f"{found.max_boxes} boxes"] * (found.max_boxes is not None) + limits)


COMMANDS = [login, logout, key, token]
