"""Commands about who may use the service."""

import os
import sys
from pathlib import Path

import click
import msgspec

from box_cli.output import complain, json_option, local_time, report, say, table
from box_client import local, text
from box_client.client import Client


@click.command()
@click.argument("url")
def login(url: str) -> None:
    """Use the service at URL from now on.

    The token comes from BOX_TOKEN, a prompt or standard input.
    """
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


@click.group()
def key() -> None:
    """Manage the SSH keys that may log in to boxes."""


@key.command("add")
@click.argument("file")
@json_option
def add_key(file: str, as_json: bool) -> None:
    """Add the public keys in FILE, or in standard input for -."""
    if file == "-":
        content = text.decode(sys.stdin.buffer.read(text.MAX_FILE_SIZE + 1), "Standard input")
    else:
        content = text.read_text_file(Path(file))
    added = Client().add_keys(content)
    report(as_json, added, table([("Added", each.fingerprint, each.comment) for each in added]))


@key.command("list")
@json_option
def list_keys(as_json: bool) -> None:
    """List the keys."""
    keys = Client().keys()
    rows = [(each.fingerprint, each.algorithm, local_time(each.added_at), each.comment) for each in keys]
    heading = ("FINGERPRINT", "TYPE", "ADDED", "COMMENT")
    report(as_json, keys, table([heading, *rows]) if rows else "There are no keys. Add one: box key add FILE")


@key.command("remove")
@click.argument("which", metavar="FINGERPRINT|COMMENT")
def remove_key(which: str) -> None:
    """Remove a key. Sessions that it has open carry on."""
    Client().remove_key(which)
    say(f"Removed {which}.")


@click.group()
def token() -> None:
    """Manage the tokens for the API. Each gives full access."""


@token.command("create")
@click.argument("name")
@json_option
def create_token(name: str, as_json: bool) -> None:
    """Make a token, and print it."""
    made = Client().create_token(name)
    report(as_json, made, made.token)
    if not as_json:
        complain("keep this token now: it cannot be shown again.")


@token.command("list")
@json_option
def list_tokens(as_json: bool) -> None:
    """List the tokens' names."""
    tokens = Client().tokens()
    report(
        as_json,
        tokens,
        table([("NAME", "CREATED"), *((each.name, local_time(each.created_at)) for each in tokens)]),
    )


@token.command("revoke")
@click.argument("name")
def revoke_token(name: str) -> None:
    """Make a token useless."""
    Client().revoke_token(name)
    say(f"Revoked {name}.")


COMMANDS = [login, logout, key, token]
