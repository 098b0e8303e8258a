"""The entry point. It readies the interpreter before it loads anything."""

import atexit
import gc
import sys

from box_cli import LONG_RUNNING


def main(platform: object = None) -> None:
    """`platform` is for `box serve`, in place of this machine's clock and VMs."""
    if set(sys.argv[1:2]).isdisjoint(LONG_RUNNING):
        gc.set_threshold(100_000)  # A command mostly loads modules, which never become garbage.
    atexit.register(gc.freeze)  # Collecting garbage on the way out would be a fifth of a short command.
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")

    from box_cli.commands import box

    box(obj=platform)
