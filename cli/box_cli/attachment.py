"""Joins a command in a box to this process's input, output and signals."""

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

from box_client.errors import Unreachable

if TYPE_CHECKING:
    from box_client.process import Process

STDIN, STDOUT, STDERR = 0, 1, 2
ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT)
# Seconds that a command has to end by itself after one of those.
GRACE = 10
PASSED_SIGNALS = (*ENDING_SIGNALS, signal.SIGUSR1, signal.SIGUSR2)
# Ctrl-\, as in dtach.
DETACH_KEY = b"\x1c"


def join(process: "Process") -> int | None:
    """Returns its exit status."""
    with contextlib.closing(process), _raw_terminal(process.is_terminal):
        threading.Thread(target=_feed, args=[process], daemon=True).start()
        _pass_signals(process, PASSED_SIGNALS)
        _show_output(process)
    return process.exit_code


def visit(process: "Process") -> int | None:
    """For a session, which this process's end leaves running. Returns None once the user has detached."""
    has_detached = threading.Event()

    def feed() -> None:
        while data := _read():
            keys, detach, _ = data.partition(DETACH_KEY) if os.isatty(STDIN) else (data, b"", b"")
            process.write(keys)
            if detach:
                has_detached.set()
                return process.close()

    with contextlib.closing(process), _raw_terminal(process.is_terminal):
        if process.is_terminal:
            process.resize(*terminal_size())
            threading.Thread(target=feed, daemon=True).start()
            _pass_signals(process, ())
            # Dying of it would leave the terminal raw.
            signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        try:
            _show_output(process)
        except Unreachable:
            if not has_detached.is_set():
                raise
    return process.exit_code


def _show_output(process: "Process") -> None:
    for data, is_stderr in process.output():
        _write(STDERR if is_stderr else STDOUT, data)


def _feed(process: "Process") -> None:
    while data := _read():
        if not process.write(data):
            return
    process.close_stdin()


def _read() -> bytes:
    while True:
        try:
            return os.read(STDIN, 64 * 1024)
        except BlockingIOError:
            select.select([STDIN], [], [])
        except OSError:
            return b""


def _write(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(fd, rest) :]
        except BlockingIOError:
            select.select([], [fd], [])


def _pass_signals(process: "Process", numbers: tuple[int, ...]) -> None:
    """The command may ignore one that should end it, or its box may be stuck.

    So that one hangs up after a grace, or at once if it comes again.
    """
    pending: queue.SimpleQueue[signal.Signals] = queue.SimpleQueue()
    seen: set[int] = set()

    def on_signal(number: int, _: object) -> None:
        if number in seen:
            sys.exit(128 + number)
        if number in ENDING_SIGNALS:
            if not seen:
                signal.signal(signal.SIGALRM, lambda *_: sys.exit(128 + number))
                signal.alarm(GRACE)
            seen.add(number)
        pending.put(signal.Signals(number))

    def send() -> None:  # Not in the handler, which may have interrupted the socket's own code.
        while received := pending.get():
            if received == signal.SIGWINCH:
                process.resize(*terminal_size())
            else:
                process.signal(received.name)

    threading.Thread(target=send, daemon=True).start()
    for number in (*numbers, *([signal.SIGWINCH] if process.is_terminal else [])):
        signal.signal(number, on_signal)
    # Run in the background, a read of the terminal then fails instead of stopping this process.
    signal.signal(signal.SIGTTIN, signal.SIG_IGN)


def terminal_size() -> tuple[int, int]:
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
