"""The entry point: the list of commands, and how failures end."""

import os
import signal
import sys

import click

from box_cli import (
    access,
    boxes,
    bucket,
    completion,
    console,
    copy,
    events,
    exec,
    history,
    host,
    images,
    mcp,
    network,
    ports,
    secrets,
    services,
    ssh,
    wakes,
)
from box_cli.output import complain
from box_client.errors import BOX_FAILED, BoxError, Invalid

# These exit with the remote command's status.
PASS_THROUGH = ("exec", "attach", "ssh")

SECTIONS: dict[str, list[click.Command]] = {
    "Boxes": [*boxes.COMMANDS, images.image],
    "Working in a box": [*ssh.COMMANDS, *exec.COMMANDS, copy.cp, events.events, mcp.mcp],
    "Living in a box": [services.service, *ports.COMMANDS, wakes.wake_at],
    "Containing a box": [network.network, secrets.secret],
    "Checkpoints": history.COMMANDS,
    "The bucket": bucket.COMMANDS,
    "The service": [*host.COMMANDS, console.console, *access.COMMANDS, completion.completion],
}


class _Box(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{each.name:10}", each.get_short_help_str(70)) for each in commands])

    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
            sys.stdout.flush()
        except BoxError as error:
            complain(str(error))
            sys.exit(
                BOX_FAILED
                if ctx.invoked_subcommand in PASS_THROUGH
                else 2
                if isinstance(error, Invalid)
                else 1
            )
        except KeyboardInterrupt:
            sys.exit(128 + signal.SIGINT)
        except BrokenPipeError:
            os._exit(128 + signal.SIGPIPE)  # An ordinary exit would try to flush again.
        except OSError as error:
            complain(f"{error.filename}: {error.strerror}." if error.filename else str(error))
            sys.exit(BOX_FAILED if ctx.invoked_subcommand in PASS_THROUGH else 1)


@click.group(
    cls=_Box,
    commands=[command for commands in SECTIONS.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="box")
def box() -> None:
    """Durable, named Linux computers for AI agents. Start with `box serve`, then `box create NAME`."""


def main() -> None:
    # httpx would otherwise load a command line of its own, which takes longer than all of this one.
    sys.modules["httpx._main"] = None  # type: ignore[assignment]
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    box()
