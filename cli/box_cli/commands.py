"""The list of commands, and how failures end."""

import importlib
import os
import signal
import sys

import click

from box_cli import LONG_RUNNING, habits
from box_cli.output import complain
from box_client.errors import BOX_FAILED, BoxError, Invalid

# These exit with the remote command's status.
PASS_THROUGH = ("exec", "attach", "ssh")
# These rely on the terminals, signals and files of Unix.
NOT_ON_WINDOWS = ("attach", "cp", "exec", "ssh", "ssh-config")

# The modules that hold the commands.
SECTIONS = {
    "Boxes": ("boxes", "listing", "deletion", "images"),
    "Working in a box": ("ssh", "exec", "sessions", "copy", "events", "mcp"),
    "Living in a box": ("services", "ports", "wakes"),
    "Containing a box": ("network", "secrets"),
    "Checkpoints": ("history", "diffs", "exports"),
    "The bucket": ("bucket",),
    "A fleet": ("fleet",),
    "The service": ("host", "console", "access", "tokens", "completion"),
}
MODULES = [module for modules in SECTIONS.values() for module in modules]


class _Box(click.Group):
    """Loads no more of its commands than it must, since agents run it for every step."""

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        cmd_name = habits.ALIASES.get(cmd_name, cmd_name)
        for module in sorted(MODULES, key=lambda module: module != cmd_name):
            if cmd_name not in self.commands:
                self._load(module)
        return self.commands.get(cmd_name)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] in habits.ADVICE and not ctx.resilient_parsing:
            ctx.fail(f"There is no `box {args[0]}`. {habits.ADVICE[args[0]]}")
        return super().resolve_command(ctx, args)

    def list_commands(self, ctx: click.Context) -> list[str]:
        self._load(*MODULES)
        return super().list_commands(ctx)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, modules in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(f"{each.name:10}", each.get_short_help_str(70)) for each in self._load(*modules)]
                )

    def _load(self, *modules: str) -> list[click.Command]:
        commands = [
            each for module in modules for each in importlib.import_module(f"box_cli.{module}").COMMANDS
        ]
        for command in commands:
            self.add_command(command)
        return commands

    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
            sys.stdout.flush()
        except BoxError as error:
            complain(str(error))
            sys.exit(_status(ctx, 2 if isinstance(error, Invalid) else 1))
        except KeyboardInterrupt:
            sys.exit(128 + signal.SIGINT)
        except BrokenPipeError:
            os._exit(128 + signal.SIGPIPE)  # An ordinary exit would try to flush again.
        except OSError as error:
            complain(f"{error.filename}: {error.strerror}." if error.filename else str(error))
            sys.exit(_status(ctx, 1))


def _status(ctx: click.Context, usual: int) -> int:
    return BOX_FAILED if ctx.invoked_subcommand in PASS_THROUGH else usual


@click.group(
    cls=_Box,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="box")
@click.pass_context
def box(ctx: click.Context) -> None:
    """Durable, named Linux computers for AI agents. Start with `box serve`, then `box create NAME`."""
    if sys.platform == "win32" and ctx.invoked_subcommand in NOT_ON_WINDOWS:
        raise BoxError(f"`box {ctx.invoked_subcommand}` does not run on Windows. Use WSL, or the Python SDK.")
    if ctx.invoked_subcommand not in LONG_RUNNING:
        # httpx loads its optional command line, which is slow, whenever it can import this.
        sys.modules.setdefault("pygments", None)  # type: ignore[arg-type]
