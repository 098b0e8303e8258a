"""`box service`: the processes that a box keeps running."""

import sys
from typing import Any

import click

from box_cli.completion import name_argument
from box_cli.exec import RunsACommand, command_argument, process_options
from box_cli.output import command_line, complain, json_option, report, table
from box_client.client import Client
from box_client.types import DefineService, ServiceInfo

service_argument = click.argument("which", metavar="SERVICE")


@click.group()
def service() -> None:
    """Manage the processes that a box keeps running."""


@service.command(cls=RunsACommand)
@name_argument
@service_argument
@command_argument
@click.option("--port", "http_port", type=int, help="It listens here, and the box's URL leads to it.")
@click.option("--needs", multiple=True, metavar="SERVICE", help="Start once that one runs. May be repeated.")
@process_options
@json_option
def add(name: str, which: str, command: tuple[str, ...], as_json: bool, **fields: Any) -> None:
    """Add or replace a service, and start it.

    It is started again if it ends, and after a restart, a restore or a recovery.
    """
    if not command:
        raise click.UsageError("Give a command: box service add NAME SERVICE -- COMMAND...")
    client = Client()
    added = client.define_service(name, which, DefineService(command=list(command), **fields))
    box = client.info(name)
    at_url = f" at {box.url}" if added.http_port == box.http_port else ""
    report(
        as_json,
        added,
        f"Added {added.name}{at_url}. For its output: box service logs {box.name} {added.name}",
    )
    if box.idle_seconds is not None:
        complain(
            f"a service does not keep {box.name} awake: it sleeps too, until the URL or any use wakes it. "
            f"To run it all the time: box set {box.name} --idle never"
        )


@service.command("list")
@name_argument
@json_option
def list_services(name: str, as_json: bool) -> None:
    """List a box's services. Never wakes it."""
    found = Client().services(name)
    rows = [
        (each.name, _status(each), str(each.restarts), str(each.http_port or ""), command_line(each.command))
        for each in found
    ]
    heading = ("NAME", "STATUS", "RESTARTS", "PORT", "COMMAND")
    empty = f"{name} has no services. Add one: box service add {name} SERVICE -- COMMAND..."
    report(as_json, found, table([heading, *rows]) if rows else empty)


@service.command()
@name_argument
@service_argument
@click.option("--lines", "-n", default=100, help="The default is 100.")
@click.option("--follow", "-f", is_flag=True, help="Go on printing. This does not keep the box awake.")
def logs(name: str, which: str, lines: int, follow: bool) -> None:
    """Print the last of a service's output."""
    for data in Client().service_logs(name, which, lines, follow):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


@service.command()
@name_argument
@service_argument
@json_option
def start(name: str, which: str, as_json: bool) -> None:
    """Start a stopped service, and those that it needs."""
    _report(as_json, Client().start_service(name, which))


@service.command()
@name_argument
@service_argument
@json_option
def stop(name: str, which: str, as_json: bool) -> None:
    """Stop a service, until it is started."""
    _report(as_json, Client().stop_service(name, which))


@service.command()
@name_argument
@service_argument
@json_option
def restart(name: str, which: str, as_json: bool) -> None:
    """Stop a service and start it again."""
    _report(as_json, Client().restart_service(name, which))


@service.command()
@name_argument
@service_argument
@json_option
def remove(name: str, which: str, as_json: bool) -> None:
    """Stop a service, and forget it."""
    Client().remove_service(name, which)
    report(as_json, {"name": which.lower(), "removed": True}, f"Removed {which}.")


def _report(as_json: bool, found: ServiceInfo) -> None:
    report(as_json, found, f"{found.name} is {_status(found)}.")


def _status(found: ServiceInfo) -> str:
    if found.status == "waiting" and found.needs:
        return f"waiting for {', '.join(found.needs)}"
    return f"failed: it {found.error}" if found.status == "failed" else found.status


COMMANDS = [service]
