"""Commands for the programs that were left running in a box."""

import sys

import click

from box_cli.completion import name_argument
from box_cli.output import complain, json_option, local_time, report, table
from box_client.client import Client
from box_client.types import KillSession, SessionInfo


@click.command()
@name_argument
@json_option
def sessions(name: str, as_json: bool) -> None:
    """List a box's detached commands and terminals."""
    found = Client().sessions(name)
    rows = [
        (each.id, local_time(each.created_at), _state(each), "yes" * each.tty, each.command) for each in found
    ]
    heading = ("ID", "STARTED", "STATE", "TERMINAL", "COMMAND")
    empty = f"{name} has no sessions. Start one: box exec {name} --detach -- COMMAND..."
    report(as_json, found, table([heading, *rows]) if rows else empty)


@click.command()
@name_argument
@click.argument("session", metavar="ID")
def attach(name: str, session: str) -> None:
    """Join a session, from its recent output on.

    Exits with its status when it ends. To leave it running, press Ctrl-\\ in a terminal, or else Ctrl-C.
    """
    from box_cli import attachment  # It cannot be loaded on Windows.

    status = attachment.visit(Client().attach(name, session))
    if status is None:
        complain(f"detached. To go back: box attach {name} {session}")
    sys.exit(status)


@click.command()
@name_argument
@click.argument("session", metavar="ID", required=False)
@click.option("--signal", "-s", help="Send only this, such as INT. Otherwise KILL follows TERM after 10s.")
@json_option
def kill(name: str, session: str | None, signal: str | None, as_json: bool) -> None:
    """End a session."""
    if session is None:
        raise click.UsageError(f"Give a session's id. To end all of the box's processes: box stop {name}")
    request = KillSession(signal=signal, grace=0) if signal else KillSession()
    found = Client().kill_session(name, session, request)
    report(as_json, found, f"Sent {signal}." if signal else f"{found.id}: {_state(found)}.")


def _state(session: SessionInfo) -> str:
    if session.exit_code is not None:
        return f"exited {session.exit_code}"
    return "attached" if session.clients else "running"


COMMANDS = [sessions, attach, kill]
