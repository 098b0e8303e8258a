"""Runs a program in a box. Agents do so for every step, so this loads only that call of the SDK."""

import os
from collections.abc import Callable
from typing import Any

import click

from box_cli.completion import name_argument
from box_cli.output import say
from box_client import local, opening
from box_client.base_types import ExecStart
from box_client.process import Process
from box_client.transport import BlockingTransport

command_argument = click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="-- COMMAND...")


def env_option(about: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    def to_mapping(_: click.Context, __: click.Parameter, variables: tuple[str, ...]) -> dict[str, str]:
        if malformed := [variable for variable in variables if "=" not in variable]:
            raise click.UsageError(f"--env takes K=V, not {malformed[0]!r}.")
        return dict(variable.partition("=")[::2] for variable in variables)

    return click.option("--env", "-e", multiple=True, metavar="K=V", callback=to_mapping, help=about)


def process_options(command: Callable[..., None]) -> Callable[..., None]:
    command = env_option("May be repeated.")(command)
    command = click.option("--cwd", "--workdir", "-w", help="The default is the user's home folder.")(command)
    return click.option("--user", "-u", help="The default is agent.")(command)


class RunsACommand(click.Command):
    """Its own options end where the command begins, with or without `--`. So `ls -t` keeps its `-t`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        valued = {
            spelling
            for each in self.params
            if isinstance(each, click.Option) and not each.is_flag
            for spelling in each.opts
        }
        names = sum(isinstance(each, click.Argument) for each in self.params) - 1
        words = iter(enumerate(args))
        for place, word in words:
            if word == "--":
                break
            if word.startswith("-"):
                if _lacks_its_value(word, valued):
                    next(words, None)
            elif (names := names - 1) < 0:
                return super().parse_args(ctx, [*args[:place], "--", *args[place:]])
        return super().parse_args(ctx, args)


def _lacks_its_value(word: str, valued: set[str]) -> bool:
    """Such as `--user` or `-itu`, but not `--user=root` or `-uroot`."""
    if word.startswith("--"):
        return word in valued
    return next((at for at, letter in enumerate(word) if f"-{letter}" in valued), None) == len(word) - 1


@click.command("exec", cls=RunsACommand)
@name_argument
@command_argument
@process_options
@click.option("--timeout", metavar="TIME", help="Kill it after this long, and exit 124.")
@click.option("--tty", "-t", is_flag=True, help="Give it a terminal. With no command, log in.")
@click.option("--interactive", "-i", is_flag=True, expose_value=False, help="Input is always passed on.")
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
        return _start_session(name, fields)
    transport = BlockingTransport(local.find_service())
    status = attachment.join(opening.start(name, ExecStart(**fields), Process).run(transport))
    os._exit(status or 0)  # No output is buffered, and taking the interpreter apart would add a twentieth.


def _start_session(name: str, fields: dict[str, Any]) -> None:
    from box_client.client import Client
    from box_client.types import StartSession

    say(Client().start_session(name, StartSession(**fields)).id)


COMMANDS = [exec_command]
