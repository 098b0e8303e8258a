"""Lists boxes."""

import sys
from collections.abc import Callable
from datetime import datetime
from typing import Any, get_args

import click

from box_cli.output import json_option, local_time, print_json, say, table
from box_client.client import Client
from box_client.types import BoxInfo, State, StoredBox
from box_client.units import format_duration, format_size

Columns = dict[str, Callable[[BoxInfo], str | None]]

labels_option = click.option(
    "--label", "labels", multiple=True, metavar="K[=V]", help="Only those with this label. May be repeated."
)


def idle_time(box: BoxInfo) -> str:
    return "never" if box.idle_seconds is None else format_duration(box.idle_seconds)


USUAL: Columns = {
    "NAME": lambda box: box.name,
    "STATE": lambda box: box.state,
    "MEMORY": lambda box: format_size(box.memory),
    "CPUS": lambda box: str(box.cpus),
    "DISK": lambda box: format_size(box.disk),
    "IDLE": idle_time,
}
WIDE: Columns = {
    "CREATOR": lambda box: box.created_by,
    "PARENT": lambda box: box.parent,
    "LAST USED": lambda box: local_time(box.last_used_at) if box.last_used_at else None,
    "BUCKET": lambda box: f"{format_duration(box.behind_seconds)} behind" if box.behind_seconds else None,
}
# Each is shown only if some box has one.
OCCASIONAL: Columns = {
    "EXPIRES": lambda box: local_time(box.expires_at) if box.expires_at else None,
    "LABELS": lambda box: ",".join(box.labels),
    "": lambda box: box.notice,
}


@click.command("list")
@click.option("--prefix", metavar="TEXT", help="Only those whose names start with this.")
@labels_option
@click.option("--state", type=click.Choice(get_args(State)), help="Only those in this state.")
@click.option("--deleted", is_flag=True, help="The deleted boxes that can still be recovered.")
@click.option("--after", metavar="NAME", help="Only those whose names come after this.")
@click.option("--limit", type=click.IntRange(min=1), metavar="N", help="At most this many.")
@click.option("--wide", "-l", is_flag=True, help="Add each box's creator, parent, last use and backup.")
@click.option("--quiet", "-q", is_flag=True, help="Print only the names.")
@click.option("--all", "-a", is_flag=True, hidden=True, expose_value=False)  # A habit from Docker.
@json_option
def list_boxes(
    limit: int | None, wide: bool, quiet: bool, deleted: bool, as_json: bool, **wanted: Any
) -> None:
    """List the boxes, in order of name."""
    if deleted:
        return _list_deleted(limit, quiet, as_json, **wanted)
    found = Client().boxes(limit=limit and limit + 1, **wanted)
    boxes = found[:limit]
    if as_json:
        return print_json(boxes)
    if quiet:
        for box in boxes:
            say(box.name)
    elif boxes:
        say(_table(boxes, wide))
    else:
        say(
            "There are no such boxes."
            if any(wanted.values())
            else "There are no boxes. Make one: box create NAME"
        )
    if len(found) > len(boxes):
        print(f"There are more. For them, add --after {boxes[-1].name}", file=sys.stderr)


def _list_deleted(
    limit: int | None,
    quiet: bool,
    as_json: bool,
    prefix: str | None,
    labels: tuple[str, ...],
    **others: str | None,
) -> None:
    def is_wanted(box: StoredBox) -> bool:
        known = {*box.labels, *(label.partition("=")[0] for label in box.labels)}
        return box.name.startswith((prefix or "").lower()) and known >= set(labels)

    if any(others.values()):
        raise click.UsageError("Deleted boxes have no state, and are not in order of name.")
    boxes = list(filter(is_wanted, Client().deleted_boxes()))[:limit]
    if as_json:
        print_json(boxes)
    elif quiet:
        for box in boxes:
            say(box.name)
    else:
        rows = [(box.name, box.id, *map(_when, (box.deleted_at, box.kept_until))) for box in boxes]
        found = table([("NAME", "ID", "DELETED", "KEPT UNTIL"), *rows])
        say(f"{found}\nTo bring one back: box recover NAME" if rows else "There are no such deleted boxes.")


def _when(moment: datetime | None) -> str:
    return local_time(moment) if moment else "still uploading"


def _table(boxes: list[BoxInfo], wide: bool) -> str:
    hosts: Columns = {"HOST": lambda box: box.host} if len({box.host for box in boxes}) > 1 else {}
    occasional = {title: cell for title, cell in OCCASIONAL.items() if any(map(cell, boxes))}
    columns = USUAL | hosts | (WIDE if wide else {}) | occasional
    return table([list(columns), *([cell(box) or "" for cell in columns.values()] for box in boxes)])


COMMANDS = [list_boxes]
