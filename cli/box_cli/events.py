"""`box events`."""

import contextlib
import json
import sys
from datetime import datetime
from functools import partial

import click
import msgspec

from box_cli.completion import box_names
from box_cli.output import local_time, print_json, say
from box_client.client import Client
from box_client.types import MAX_EVENTS, Event


@click.command()
@click.argument("name", required=False, shell_complete=box_names)
@click.option("--follow", "-f", is_flag=True, help="Go on printing them as they happen.")
@click.option("--since", metavar="WHEN", help="A time, such as 2030-01-31T09:00, or how long ago: 10m.")
@click.option("--kind", "kinds", metavar="KIND", multiple=True, help="Such as command,process. Repeatable.")
@click.option("--by", metavar="WHO", help="Only what this token, key's comment or address caused.")
@click.option("--limit", "-n", type=click.IntRange(0, MAX_EVENTS), metavar="N", help="Only the last N.")
@click.option("--deleted", is_flag=True, help="Of the box of that name that has been deleted.")
@click.option("--json", "as_json", is_flag=True, help="Print an array; with --follow, an object a line.")
def events(
    name: str | None,
    follow: bool,
    since: str | None,
    kinds: tuple[str, ...],
    by: str | None,
    limit: int | None,
    deleted: bool,
    as_json: bool,
) -> None:
    """Show who did what in a box or, with no name, in the service. Wakes nothing."""
    if deleted and name is None:
        raise click.UsageError("Give the deleted box's name. For all deletions: box events --kind deleted")
    if follow and deleted:
        raise click.UsageError("Nothing more happens to a deleted box. Leave out --follow.")
    client = Client()
    read = client.service_events if name is None else partial(client.events, name, deleted=deleted)
    found = read(since=since and _with_zone(since), kinds=kinds, by=by, last=limit, follow=follow)
    if as_json and not follow:
        return print_json(list(found))
    for event in found:
        say(json.dumps(msgspec.to_builtins(event)) if as_json else _line(event))
        if follow:
            sys.stdout.flush()


def _with_zone(since: str) -> str:
    """A time is this machine's, as those that are printed are."""
    with contextlib.suppress(ValueError, OverflowError):
        return datetime.fromisoformat(since).astimezone().isoformat()
    return since


def _line(event: Event) -> str:
    """The box chooses many of the details, so they are quoted, and come after all that it cannot choose."""
    who = "the guest's own word" if event.source == "guest" else event.by
    details = (f"{name}={_quoted(value)}" for name, value in event.details.items())
    return " ".join(
        [local_time(event.at), f"{event.kind:11}", *([f"[{who}]"] if who else []), *details]
    ).rstrip()


def _quoted(value: object) -> str:
    if not isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    is_plain = value and value.isprintable() and not set(value) & set(' "=')
    return value if is_plain else json.dumps(value, ensure_ascii=False)


COMMANDS = [events]
