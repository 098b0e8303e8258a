"""`box token` and `box defaults`."""

from collections.abc import Callable
from typing import Any

import click
import msgspec
from msgspec.structs import asdict, replace

from box_cli import network
from box_cli.access import SCOPE_HEADING, scope_cells, scope_options
from box_cli.output import complain, json_option, report, say, table
from box_client import local
from box_client.client import Client
from box_client.errors import Unauthorized
from box_client.types import EditToken, NetworkPolicy, NewToken, QuotaUse, SetDefaults, TokenInfo
from box_client.units import format_duration, format_size

DEFAULTS = SetDefaults.__struct_fields__
REMOVABLE = [
    *(f"max-{each}" for each in QuotaUse.__struct_fields__),
    *("boxes", "expires", "network"),
    *(f"default-{each}" for each in DEFAULTS),
]


def token_options(command: Callable[..., None]) -> Callable[..., None]:
    options = (
        scope_options,
        click.option("--max-boxes", type=int, metavar="N", help="The most boxes that its scope may hold."),
        click.option("--max-memory", metavar="SIZE", help="For those boxes together."),
        click.option("--max-disk", metavar="SIZE", help="For those boxes together."),
        click.option("--max-running", type=int, metavar="N", help="The most of them that may run at once."),
        click.option("--max-cpus", type=int, metavar="N", help="For the running ones together."),
        click.option("--network", "mode", type=network.MODES, help="The loosest policy that they may have."),
        click.option(
            "--allow", multiple=True, metavar="RULE", help="A rule of that policy. May be repeated."
        ),
        click.option("--default-image", metavar="IMAGE", help="For its new boxes, as are the next six."),
        click.option("--default-memory", metavar="SIZE"),
        click.option("--default-cpus", type=int, metavar="N"),
        click.option("--default-disk", metavar="SIZE"),
        click.option("--default-idle", metavar="TIME|never"),
        click.option("--default-expires", metavar="TIME|never"),
        click.option("--default-network", type=NetworkPolicy.parse, metavar="open|off|RULE,..."),
    )
    for option in reversed(options):
        command = option(command)
    return command


@click.group()
def token() -> None:
    """Manage the tokens for the API."""


@token.command()
@click.argument("name")
@token_options
@click.option("--grant", metavar="BOX", help="Give it to that box's own `box` command, and print none.")
@json_option
def create(name: str, as_json: bool, **options: Any) -> None:
    """Make a token, no wider than your own, and print it.

    \b
    read    look at boxes, their history, events and files
    use     also run commands, write files, checkpoint, and manage services
    manage  also create, change, fork, restore and delete boxes
    admin   also purge history, loosen policy, bind secrets and make URLs public
    """
    _print_new(Client().create_token(name, **_nested(_given(options))), as_json)


@token.command()
@click.argument("name")
@token_options
@click.option(
    "--unset",
    multiple=True,
    type=click.Choice(REMOVABLE),
    metavar="OPTION",
    help="Remove a limit or a default, such as max-boxes. May be repeated.",
)
@json_option
def edit(name: str, unset: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Change a token. What you leave out stays, and its keys and children follow."""
    given, removed = _given(options), dict.fromkeys(each.replace("-", "_") for each in unset)
    if not (given or removed):
        raise click.UsageError("Give at least one option to change.")
    if both := sorted(given.keys() & removed.keys()):
        raise click.UsageError(f"{both[0].replace('_', '-')} is both set and unset.")
    edited = Client().edit_token(name, EditToken(**_nested(given | removed)))
    report(as_json, edited, _table([edited]))
    if edited.notice:
        complain(edited.notice)


@token.command()
@click.argument("name")
@json_option
def rotate(name: str, as_json: bool) -> None:
    """Print a new text for a token. The old one ends at once, and its keys and children stay."""
    client = Client(endpoint := local.find_service())
    _print_new(rotated := client.rotate_token(name), as_json)
    stored = local.home() / local.LOGIN_FILE
    if rotated.token and stored.exists() and stored.read_bytes() == msgspec.json.encode(endpoint):
        try:
            client.status()
        except Unauthorized:  # It was the token that `box login` stored.
            local.write_private(local.LOGIN_FILE, msgspec.json.encode(replace(endpoint, token=rotated.token)))
            complain("you are now logged in with the new text.")


@token.command("list")
@json_option
def list_tokens(as_json: bool) -> None:
    """List the tokens, with their scopes and how much of each quota is used."""
    tokens = Client().tokens()
    report(as_json, tokens, _table(tokens))


@token.command()
@click.argument("name")
def revoke(name: str) -> None:
    """End a token, the tokens and keys that it made, and their connections."""
    Client().revoke_token(name)
    say(f"Revoked {name}.")


@click.command()
@json_option
def defaults(as_json: bool) -> None:
    """Show what your new boxes get, unless you choose otherwise."""
    found = Client().defaults()
    rows = [
        ("Image", found.image),
        *(
            (title, _shown(title.lower(), getattr(found, title.lower())))
            for title in ("Memory", "CPUs", "Disk")
        ),
        ("Sleeps after", _shown("idle", found.idle_seconds or "never")),
        ("Expires after", _shown("expires", found.expires_seconds or "never")),
        ("Network", network.summary(found.network)),
    ]
    report(as_json, found, table(rows))


def _given(options: dict[str, Any]) -> dict[str, Any]:
    policy = network.policy_of(options.pop("mode"), options.pop("allow"))
    return {name: value for name, value in (options | {"network": policy}).items() if value is not None}


def _nested(fields: dict[str, Any]) -> dict[str, Any]:
    chosen = {each: fields.pop(f"default_{each}") for each in DEFAULTS if f"default_{each}" in fields}
    return fields | ({"defaults": SetDefaults(**chosen)} if chosen else {})


def _print_new(made: NewToken, as_json: bool) -> None:
    report(as_json, made, made.token or f"Granted {made.name} to {made.granted_to}.")
    if made.token and not as_json:
        complain("keep this token now: it cannot be shown again.")
    if made.notice:
        complain(made.notice)


def _table(tokens: list[TokenInfo]) -> str:
    occasional: dict[str, Callable[[TokenInfo], str]] = {
        "QUOTA": _quota,
        "GRANTED TO": lambda each: each.granted_to or "",
        "NETWORK": lambda each: network.summary(each.network) if each.network else "",
        "DEFAULTS": _defaults,
    }
    columns = {title: cell for title, cell in occasional.items() if any(map(cell, tokens))}
    rows = [(each.name, *scope_cells(each), *(cell(each) for cell in columns.values())) for each in tokens]
    return table([("NAME", *SCOPE_HEADING, *columns), *rows])


def _quota(found: TokenInfo) -> str:
    def described(what: str, limit: int) -> str:
        used = f"{_shown(what, getattr(found.used, what))} of " if found.used else ""
        return f"{used}{_shown(what, limit)} {what}"

    limits = {what: getattr(found, f"max_{what}") for what in QuotaUse.__struct_fields__}
    return ", ".join(described(what, limit) for what, limit in limits.items() if limit is not None)


def _defaults(found: TokenInfo) -> str:
    chosen = asdict(found.defaults)
    return ", ".join(f"{what} {_shown(what, value)}" for what, value in chosen.items() if value is not None)


def _shown(what: str, value: Any) -> str:
    if isinstance(value, NetworkPolicy):
        return network.summary(value)
    if what in ("memory", "disk"):
        return format_size(value)
    return format_duration(value) if what in ("idle", "expires") and value != "never" else str(value)


COMMANDS = [token, defaults]
