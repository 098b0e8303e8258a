"""`box secret`: credentials that a box can use and cannot read."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

import click
from msgspec import UNSET

from box_cli.access import boxes_option
from box_cli.completion import box_names, name_argument
from box_cli.listing import labels_option
from box_cli.output import complain, json_option, local_time, report, table
from box_client.client import Client
from box_client.errors import BoxError, Invalid
from box_client.text import MAX_FILE_SIZE, decode_exactly
from box_client.types import SecretInfo, SetSecret, SharedSecretInfo, ShareSecret

variable_argument = click.argument("variable")


@click.group()
def secret() -> None:
    """Give a box credentials that it can use and cannot read."""


def value_options(command: Callable[..., None]) -> Callable[..., None]:
    options = (
        click.option("--host", "hosts", multiple=True, metavar="NAME[:PORT]", help="May be repeated."),
        click.option(
            "--header", metavar="NAME", help="The one header that it goes in. The default is Authorization."
        ),
        click.option("--in-url", is_flag=True, help="It goes in the path or the query instead."),
        click.option(
            "--from-file", type=click.Path(path_type=Path), metavar="FILE", help="Read the value from here."
        ),
        click.option(
            "--from-env", metavar="VARIABLE", help="Read the value from this variable of your shell."
        ),
    )
    for option in reversed(options):
        command = option(command)
    return command


@secret.command("set", context_settings={"allow_extra_args": True})
@name_argument
@variable_argument
@value_options
@json_option
def set_secret(
    name: str,
    variable: str,
    hosts: tuple[str, ...],
    header: str | None,
    in_url: bool,
    from_file: Path | None,
    from_env: str | None,
    as_json: bool,
) -> None:
    """Give a box a secret for some hosts. The box finds a placeholder in VARIABLE.

    The value is asked for, or read from standard input. The service puts it in the placeholder's place in
    HTTPS requests to those hosts.
    """
    _refuse_a_value_in_arguments(variable)
    if not hosts:
        raise click.UsageError("Say where it may be sent, with --host.")
    client = Client()
    is_new = all(each.name != variable for each in client.secrets(name))
    value = _read_value(variable, from_file, from_env)
    done = client.set_secret(
        name, variable, SetSecret(value=value, hosts=list(hosts), header=header, in_url=in_url)
    )
    report(as_json, done, f"Set {done.name}. It is sent to {', '.join(done.hosts)}, in {_place(done)}.")
    if is_new:
        complain(f"programs already running in {name} do not have ${done.name}. Start them again.")


@secret.command(context_settings={"allow_extra_args": True})
@click.argument("name", metavar="SECRET")
@value_options
@boxes_option("Only these may have it, and their admins may give it to them.")
@click.option("--keep-value", is_flag=True, help="Change only its --boxes, or take hosts away.")
@json_option
def share(
    name: str,
    hosts: tuple[str, ...],
    header: str | None,
    in_url: bool,
    from_file: Path | None,
    from_env: str | None,
    boxes: list[str] | None,
    keep_value: bool,
    as_json: bool,
) -> None:
    """Make a secret that many boxes can have, or give it a new value for all of them.

    The value is asked for, or read from standard input. What you leave out stays as it is.
    """
    _refuse_a_value_in_arguments(name)
    if keep_value and (from_file or from_env):
        raise click.UsageError("Give either --keep-value or a new value.")
    request = ShareSecret(
        value=None if keep_value else _read_value(name, from_file, from_env),
        hosts=list(hosts) or None,
        header=header,
        in_url=in_url or None,
        boxes=boxes or UNSET,
    )
    done = Client().share_secret(name, request)
    report(as_json, done, f"Set {done.name}. It is sent to {', '.join(done.hosts)}, in {_place(done)}.")


@secret.command()
@click.argument("shared", metavar="SECRET")
@click.argument("names", nargs=-1, metavar="NAME...", shell_complete=box_names)
@labels_option
@click.option("--as", "variable", metavar="VARIABLE", help="The default is the secret's own name.")
@json_option
def give(
    shared: str, names: tuple[str, ...], labels: tuple[str, ...], variable: str | None, as_json: bool
) -> None:
    """Give boxes a shared secret, by name or by label. Programs that start from then on have it."""
    if bool(names) == bool(labels):
        raise click.UsageError("Give either the names of the boxes, or --label.")
    client, given = Client(), {}
    chosen = list(dict.fromkeys(names)) or [box.name for box in client.boxes(labels=labels)]
    for name in chosen:
        try:
            given[name] = client.set_secret(name, variable or shared, SetSecret(shared=shared))
        except BoxError as error:
            complain(f"{name}: {error}")
    report(as_json, given, f"Gave {shared} to {', '.join(given) or 'no box'}.")
    if len(given) < len(chosen):
        sys.exit(1)


@secret.command()
@click.argument("name", metavar="SECRET")
@json_option
def unshare(name: str, as_json: bool) -> None:
    """Remove a shared secret. No box can use it from then on."""
    Client().remove_shared_secret(name)
    report(as_json, {"name": name, "removed": True}, f"Removed {name}.")


@secret.command("list")
@click.argument("name", required=False, shell_complete=box_names)
@json_option
def list_secrets(name: str | None, as_json: bool) -> None:
    """List a box's secrets or, with no name, the shared ones. No value is shown."""
    if name is None:
        return _list_shared(as_json)
    found = Client().secrets(name)
    rows = [
        (
            each.name,
            ", ".join(each.hosts),
            _place(each),
            "missing: set it again" if each.missing else local_time(each.set_at),
            f"shared: {each.shared}" if each.shared else "",
        )
        for each in found
    ]
    empty = f"{name} has no secrets. Set one: box secret set {name} VARIABLE --host HOST"
    report(as_json, found, table([("NAME", "HOSTS", "IN", "SET", ""), *rows]) if rows else empty)


@secret.command()
@name_argument
@variable_argument
@json_option
def remove(name: str, variable: str, as_json: bool) -> None:
    """Remove a secret, at once. Forks keep theirs."""
    Client().remove_secret(name, variable)
    report(as_json, {"name": variable, "removed": True}, f"Removed {variable} from {name}.")


def _list_shared(as_json: bool) -> None:
    found = Client().shared_secrets()
    rows = [
        (
            each.name,
            ", ".join(each.hosts),
            _place(each),
            ",".join(each.boxes or ["any"]),
            local_time(each.set_at),
        )
        for each in found
    ]
    empty = "There are no shared secrets. An operator makes one: box secret share SECRET --host HOST"
    report(as_json, found, table([("NAME", "HOSTS", "IN", "BOXES", "SET"), *rows]) if rows else empty)


def _refuse_a_value_in_arguments(name: str) -> None:
    if "=" in name or click.get_current_context().args:
        raise Invalid("Others can see a command's arguments. Pipe the value in, or leave it out to be asked.")


def _place(secret: SecretInfo | SharedSecretInfo) -> str:
    return f"the {secret.header} header" if secret.header else "the URL"


def _read_value(variable: str, file: Path | None, from_env: str | None) -> str:
    if file and from_env:
        raise click.UsageError("Give only one of --from-file and --from-env.")
    if from_env:
        if from_env not in os.environ:  # Not quoted: it may be the value, by a slip.
            raise Invalid("The variable of --from-env is not set. Give its name without $, and export it.")
        return decode_exactly(os.fsencode(os.environ[from_env]), "The value").strip()
    if file is None and sys.stdin.isatty():
        return str(click.prompt(f"Value of {variable}", hide_input=True, err=True)).strip()
    with file.open("rb") if file else sys.stdin.buffer as source:
        return decode_exactly(source.read(MAX_FILE_SIZE), "The value").strip()


COMMANDS = [secret]
