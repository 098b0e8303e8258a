"""`box exec`: a command in a box, joined to this process's input, output and signals."""

import contextlib
import os
import queue
import select
import signal
import sys
import termios
import threading
import tty
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from box_cli.output import say
from box_client.client import Client
from box_client.types import ExecRequest, ExecStart

if TYPE_CHECKING:
    from box_client.process import Process

STDIN, STDOUT, STDERR = 0, 1, 2
PASSED_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)


@click.command("exec")
@click.argument("name")
@click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="-- COMMAND...")
@click.option("--user", "-u", help="The default is agent.")
@click.option("--cwd", help="The default is the user's home folder.")
@click.option("--env", "-e", "variables", multiple=True, metavar="K=V", help="May be repeated.")
@click.option("--timeout", metavar="TIME", help="Kill it after this long, and exit 124.")
@click.option(
    "--tty", "-t", "wants_terminal", is_flag=True, help="Give it a terminal. With no command, log in."
)
@click.option(
    "--detach", "-d", is_flag=True, help="Print its process id and return. Its output is discarded."
)
def exec_command(
    name: str,
    command: tuple[str, ...],
    user: str | None,
    cwd: str | None,
    variables: tuple[str, ...],
    timeout: str | None,
    wants_terminal: bool,
    detach: bool,
) -> None:
    """Run a program in a box, and exit with its status.

    The arguments go to it unchanged. For shell syntax, use: sh -c '...'
    """
    if not command and not wants_terminal:
        raise click.UsageError("Give a command: box exec NAME -- COMMAND...")
    if detach and wants_terminal:
        raise click.UsageError("A detached command cannot have a terminal. Run it in tmux instead.")
    if malformed := [variable for variable in variables if "=" not in variable]:
        raise click.UsageError(f"--env takes K=V, not {malformed[0]!r}.")
    env = dict(variable.partition("=")[::2] for variable in variables)
    client = Client()
    if detach:
        request = ExecRequest(
            command=list(command), user=user, cwd=cwd, env=env, timeout=timeout, detach=True
        )
        return say(str(client.run(name, request).session))
    start = ExecStart(command=list(command) or None, user=user, cwd=cwd, env=env, timeout=timeout)
    if wants_terminal:
        start.tty, (start.rows, start.cols) = True, _terminal_size()
        start.env = {"TERM": os.environ.get("TERM") or "xterm-256color", **env}
    process = client.start(name, start)
    with contextlib.closing(process), _raw_terminal(wants_terminal):
        threading.Thread(target=_feed, args=[process], daemon=True).start()
        _pass_signals(process, wants_terminal)
        for data, is_stderr in process.output():
            _write(STDERR if is_stderr else STDOUT, data)
    sys.exit(process.exit_code)


def _feed(process: "Process") -> None:
    while True:
        try:
            data = os.read(STDIN, 64 * 1024)
        except BlockingIOError:
            select.select([STDIN], [], [])
            continue
        except OSError:
            data = b""
        if not data:
            process.close_stdin()
        if not (data and process.write(data)):
            return


def _write(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(fd, rest) :]
        except BlockingIOError:
            select.select([], [fd], [])


def _pass_signals(process: "Process", has_terminal: bool) -> None:
    """A second interrupt or termination hangs up, for a command that ignores the first."""
    pending: queue.SimpleQueue[signal.Signals] = queue.SimpleQueue()
    seen: set[int] = set()

    def on_signal(number: int, _: object) -> None:
        if number in seen and number in (signal.SIGINT, signal.SIGTERM):
            sys.exit(128 + number)
        seen.add(number)
        pending.put(signal.Signals(number))

    def send() -> None:  # Not in the handler, which may have interrupted the socket's own code.
        while received := pending.get():
            if received == signal.SIGWINCH:
                process.resize(*_terminal_size())
            else:
                process.signal(received.name)

    threading.Thread(target=send, daemon=True).start()
    for number in (*PASSED_SIGNALS, *([signal.SIGWINCH] if has_terminal else [])):
        signal.signal(number, on_signal)
    # Run in the background, a read of the terminal then fails instead of stopping this process.
    signal.signal(signal.SIGTTIN, signal.SIG_IGN)


def _terminal_size() -> tuple[int, int]:
    for fd in (STDIN, STDOUT, STDERR):
        with contextlib.suppress(OSError):
            size = os.get_terminal_size(fd)
            return size.lines or 24, size.columns or 80
    return 24, 80


@contextlib.contextmanager
def _raw_terminal(wanted: bool) -> Iterator[None]:
    if not (wanted and os.isatty(STDIN)):
        yield
        return
    before = termios.tcgetattr(STDIN)
    tty.setraw(STDIN, termios.TCSANOW)
    try:
        yield
    finally:
        termios.tcsetattr(STDIN, termios.TCSADRAIN, before)
