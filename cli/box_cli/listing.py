"""Lists boxes."""

import sys
from collections.abc import Callable
from typing import Any, get_args

import click

from box_cli.output import json_option, local_time, print_json, say, table
from box_client.client import Client
from box_client.types import BoxInfo, State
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
@click.option("--after", metavar="NAME", help="Only those whose names come after this.")
@click.option("--limit", type=click.IntRange(min=1), metavar="N", help="At most this many.")
@click.option("--wide", "-l", is_flag=True, help="Add each box's creator, parent and last use.")
@click.option("--quiet", "-q", is_flag=True, help="Print only the names.")
@click.option("--all", "-a", is_flag=True, hidden=True, expose_value=False)  # A habit from Docker.
@json_option
def list_boxes(limit: int | None, wide: bool, quiet: bool, as_json: bool, **wanted: Any) -> None:
    """List the boxes, in order of name."""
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


def _table(boxes: list[BoxInfo], wide: bool) -> str:
    hosts: Columns = {"HOST": lambda box: box.host} if len({box.host for box in boxes}) > 1 else {}
    occasional = {title: cell for title, cell in OCCASIONAL.items() if any(map(cell, boxes))}
    columns = USUAL | hosts | (WIDE if wide else {}) | occasional
    return table([list(columns), *([cell(box) or "" for cell in columns.values()] for box in boxes)])


COMMANDS = [list_boxes]
