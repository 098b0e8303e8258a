"""Commands about a fleet's hosts."""

import sys

import click

from box_cli.completion import name_argument
from box_cli.output import complain, json_option, progress, report, table
from box_client.client import Client
from box_client.types import HostInfo
from box_client.units import format_duration, format_size

# Seconds of silence that are worth a word.
LATE = 10
force_option = click.option(
    "--force", is_flag=True, help="Skip hooks, and end attached commands and connections."
)


@click.command()
@name_argument
@click.option("--to", metavar="HOST", help="The default is wherever there is room.")
@force_option
@json_option
def move(name: str, to: str | None, force: bool, as_json: bool) -> None:
    """Move a box to another host of the fleet, with its processes."""
    client = Client()
    with progress(client, "Moving"):
        box = client.move(name, to, force=force)
    report(as_json, box, f"{box.name} is on {box.host}.")


@click.group()
def host() -> None:
    """List, drain and remove the hosts of a fleet."""


@host.command("list")
@json_option
def list_hosts(as_json: bool) -> None:
    """List the hosts, with their boxes and their room."""
    hosts = Client().hosts()
    rows = [
        (
            *(each.name, each.state, str(each.boxes), str(each.running)),
            *(format_size(each.free_memory), format_size(each.free_disk), each.version, _silence(each)),
        )
        for each in hosts
    ]
    heading = ("NAME", "STATE", "BOXES", "RUNNING", "FREE MEMORY", "FREE DISK", "VERSION", "")
    report(as_json, hosts, table([heading, *rows]))


@host.command()
@click.argument("name", metavar="HOST")
@force_option
@json_option
def drain(name: str, force: bool, as_json: bool) -> None:
    """Move all of a host's boxes away, and give it no new ones."""
    client = Client()
    with progress(client, "Draining"):
        drained = client.drain_host(name, force=force)
    lines = [f"{box} is on {to}." for box, to in sorted(drained.moved.items())]
    outcome = "keeps trying to move the rest." if drained.problems else "has no boxes, and can be stopped."
    report(as_json, drained, "\n".join([*lines, f"{name} {outcome}"]))
    for problem in () if as_json else drained.problems:
        complain(f"{problem.name}: {problem.message}")
    if drained.problems:
        sys.exit(1)


@host.command()
@click.argument("name", metavar="HOST")
@json_option
def resume(name: str, as_json: bool) -> None:
    """Have a drained host take boxes again."""
    resumed = Client().resume_host(name)
    report(
        as_json,
        resumed,
        f"{resumed.name} takes boxes again{', once it is back' * (resumed.state == 'down')}.",
    )


@host.command()
@click.argument("name", metavar="HOST")
@json_option
def remove(name: str, as_json: bool) -> None:
    """Take a host that is drained or down out of the fleet."""
    client = Client()
    with progress(client, "Removing"):
        client.remove_host(name)
    report(as_json, {"name": name.lower(), "removed": True}, f"Removed {name.lower()}. Stop its service.")


@host.command()
@json_option
def rebuild(as_json: bool) -> None:
    """Fill an empty database from the hosts and the bucket."""
    client = Client()
    with progress(client, "Rebuilding"):
        rebuilt = client.rebuild_fleet()
    boxes = f"{rebuilt.boxes:,} {'box' if rebuilt.boxes == 1 else 'boxes'}"
    report(as_json, rebuilt, f"The database lists {boxes} again. The other hosts rejoin by themselves.")
    for problem in () if as_json else rebuilt.problems:
        complain(f"{problem.name}: {problem.message}")
    if rebuilt.problems:
        sys.exit(1)


def _silence(found: HostInfo) -> str:
    is_silent = found.state == "down" or found.silent_seconds >= LATE
    return f"last heard {format_duration(round(found.silent_seconds))} ago" if is_silent else ""


COMMANDS = [host, move]
