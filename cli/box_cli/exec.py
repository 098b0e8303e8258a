"""Commands that run programs in a box, attached or as sessions."""

import os
import sys
from collections.abc import Callable
from typing import Any

import click

from box_cli.completion import name_argument
from box_cli.output import complain, json_option, local_time, report, say, table
from box_client.client import Client
from box_client.types import ExecStart, KillSession, SessionInfo, StartSession

command_argument = click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="-- COMMAND...")


def env_option(about: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    def to_mapping(_: click.Context, __: click.Parameter, variables: tuple[str, ...]) -> dict[str, str]:
        if malformed := [variable for variable in variables if "=" not in variable]:
            raise click.UsageError(f"--env takes K=V, not {malformed[0]!r}.")
        return dict(variable.partition("=")[::2] for variable in variables)

    return click.option("--env", "-e", multiple=True, metavar="K=V", callback=to_mapping, help=about)


def process_options(command: Callable[..., None]) -> Callable[..., None]:
    command = env_option("May be repeated.")(command)
    command = click.option("--cwd", help="The default is the user's home folder.")(command)
    return click.option("--user", "-u", help="The default is agent.")(command)


@click.command("exec")
@name_argument
@command_argument
@process_options
@click.option("--timeout", metavar="TIME", help="Kill it after this long, and exit 124.")
@click.option("--tty", "-t", is_flag=True, help="Give it a terminal. With no command, log in.")
@click.option("--detach", "-d", is_flag=True, help="Leave it running, and print its id for `box attach`.")
def exec_command(name: str, command: tuple[str, ...], tty: bool, detach: bool, **fields: Any) -> None:
    """Run a program in a box, and exit with its status.

    The arguments go to it unchanged. For shell syntax, use: sh -c '...'
    """
    from box_cli import attachment  # It cannot be loaded on Windows.

    if not command and not tty:
        raise click.UsageError("Give a command: box exec NAME -- COMMAND...")
    fields["command"] = list(command) or None
    if tty:
        fields["tty"], (fields["rows"], fields["cols"]) = True, attachment.terminal_size()
        fields["env"] = {"TERM": os.environ.get("TERM") or "xterm-256color", **fields["env"]}
    if detach:
        return say(Client().start_session(name, StartSession(**fields)).id)
    sys.exit(attachment.join(Client().start(name, ExecStart(**fields))))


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
    from box_cli import attachment

    status = attachment.visit(Client().attach(name, session))
    if status is None:
        complain(f"detached. To go back: box attach {name} {session}")
    sys.exit(status)


@click.command()
@name_argument
@click.argument("session", metavar="ID")
@click.option("--signal", "-s", help="Send only this, such as INT. Otherwise KILL follows TERM after 10s.")
@json_option
def kill(name: str, session: str, signal: str | None, as_json: bool) -> None:
    """End a session."""
    request = KillSession(signal=signal, grace=0) if signal else KillSession()
    found = Client().kill_session(name, session, request)
    report(as_json, found, f"Sent {signal}." if signal else f"{found.id}: {_state(found)}.")


def _state(session: SessionInfo) -> str:
    if session.exit_code is not None:
        return f"exited {session.exit_code}"
    return "attached" if session.clients else "running"


COMMANDS = [exec_command, sessions, attach, kill]
