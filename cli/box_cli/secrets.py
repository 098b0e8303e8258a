"""`box secret`: credentials that a box can use and cannot read."""

import os
import sys
from pathlib import Path

import click

from box_cli.completion import name_argument
from box_cli.output import complain, json_option, local_time, report, table
from box_client.client import Client
from box_client.errors import Invalid
from box_client.text import MAX_FILE_SIZE, decode_exactly
from box_client.types import SecretInfo, SetSecret

variable_argument = click.argument("variable")


@click.group()
def secret() -> None:
    """Give a box credentials that it can use and cannot read."""


@secret.command("set", context_settings={"allow_extra_args": True})
@name_argument
@variable_argument
@click.option("--host", "hosts", multiple=True, required=True, metavar="NAME[:PORT]", help="May be repeated.")
@click.option(
    "--header", metavar="NAME", help="The one header that it goes in. The default is Authorization."
)
@click.option("--in-url", is_flag=True, help="It goes in the path or the query instead.")
@click.option(
    "--from-file", type=click.Path(path_type=Path), metavar="FILE", help="Read the value from here."
)
@click.option("--from-env", metavar="VARIABLE", help="Read the value from this variable of your shell.")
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
    if "=" in variable or click.get_current_context().args:
        raise Invalid("Others can see a command's arguments. Pipe the value in, or leave it out to be asked.")
    client = Client()
    is_new = all(each.name != variable for each in client.secrets(name))
    value = _read_value(variable, from_file, from_env)
    done = client.set_secret(
        name, variable, SetSecret(value=value, hosts=list(hosts), header=header, in_url=in_url)
    )
    report(as_json, done, f"Set {done.name}. It is sent to {', '.join(done.hosts)}, in {_place(done)}.")
    if is_new:
        complain(f"programs already running in {name} do not have ${done.name}. Start them again.")


@secret.command("list")
@name_argument
@json_option
def list_secrets(name: str, as_json: bool) -> None:
    """List a box's secrets, without their values."""
    found = Client().secrets(name)
    rows = [
        (
            each.name,
            ", ".join(each.hosts),
            _place(each),
            "missing: set it again" if each.missing else local_time(each.set_at),
        )
        for each in found
    ]
    empty = f"{name} has no secrets. Set one: box secret set {name} VARIABLE --host HOST"
    report(as_json, found, table([("NAME", "HOSTS", "IN", "SET"), *rows]) if rows else empty)


@secret.command()
@name_argument
@variable_argument
@json_option
def remove(name: str, variable: str, as_json: bool) -> None:
    """Remove a secret, at once. Forks keep theirs."""
    Client().remove_secret(name, variable)
    report(as_json, {"name": variable, "removed": True}, f"Removed {variable} from {name}.")


def _place(secret: SecretInfo) -> str:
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
