"""Deletes boxes."""

import sys

import click

from box_cli.completion import box_names
from box_cli.listing import labels_option
from box_cli.output import complain, json_option, progress, report
from box_client.client import Client
from box_client.errors import Invalid
from box_client.text import printable
from box_client.types import MAX_DELETED

MOST_NAMED = 20
PURGED = "The next `box prune` frees {} room in the bucket."


@click.command()
@click.argument("names", nargs=-1, metavar="NAME...", shell_complete=box_names)
@labels_option
@click.option("--yes", "-y", "--force", "-f", is_flag=True, help="Do not ask.")
@click.option("--purge", is_flag=True, help="Make it unrecoverable. One name may be of a deleted box.")
@click.option("--deleted", is_flag=True, help="Purge only the deleted boxes of that name.")
@json_option
def delete(
    names: tuple[str, ...], labels: tuple[str, ...], yes: bool, purge: bool, deleted: bool, as_json: bool
) -> None:
    """Delete boxes, by name or by label. They can be recovered for 7 days."""
    if bool(names) == bool(labels):
        raise click.UsageError("Give either the names of the boxes, or --label.")
    if deleted and not (purge and len(names) == 1):
        raise click.UsageError("--deleted goes with --purge and one name.")
    if len(names) > MAX_DELETED:
        raise click.UsageError(f"Give at most {MAX_DELETED:,} names, or use --label.")
    client = Client()
    # Named from here on, so that only the boxes that were asked about go.
    chosen = (
        [box.name for box in client.boxes(labels=labels)]
        if labels
        else list(dict.fromkeys(map(str.lower, names)))
    )
    if chosen and not yes:
        for name in () if purge else names:
            client.info(name)  # There is no point in asking about a box that is not there.
        _confirm(chosen, purge)
    if len(names) == 1:
        _delete_one(client, chosen[0], purge, deleted, as_json)
    else:
        _delete_many(client, chosen, labels, purge, as_json)


def _confirm(names: list[str], purge: bool) -> None:
    if not sys.stdin.isatty():
        raise Invalid(f"There is no terminal to ask on. To delete {_named(names)}, add --yes.")
    held = "all that it holds" if len(names) == 1 else "all that they hold"
    click.confirm(
        f"Delete {printable(_named(names))} and {held}{', for good' * purge}?", abort=True, err=True
    )


def _delete_one(client: Client, name: str, purge: bool, deleted: bool, as_json: bool) -> None:
    client.delete(name, purge=purge, deleted=deleted)
    after = PURGED.format("its") if purge else f"For 7 days, `box recover {name}` brings it back."
    report(as_json, {"name": name, "deleted": True}, f"Deleted {name}. {after}")


def _delete_many(
    client: Client, names: list[str], labels: tuple[str, ...], purge: bool, as_json: bool
) -> None:
    with progress(client, "Deleting"):
        outcomes = [
            client.delete_many(names[at : at + MAX_DELETED], labels=labels, purge=purge)
            for at in range(0, len(names), MAX_DELETED)
        ]
    deleted = [name for each in outcomes for name in each.deleted]
    problems = [problem for each in outcomes for problem in each.problems]
    after = PURGED.format("their") if purge else "For 7 days, `box recover NAME` brings one back."
    document = [{"name": name, "deleted": name in deleted} for name in sorted(names)]
    report(as_json, document, f"Deleted {_named(deleted)}. {after}" if deleted else "No box was deleted.")
    for problem in problems:
        complain(f"{problem.name}: {problem.message}")
    if problems:
        sys.exit(1)


def _named(names: list[str]) -> str:
    more = len(names) - MOST_NAMED
    return ", ".join(names[:MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")


COMMANDS = [delete]
