"""Completion in shells, of commands, options and boxes' names.

Every command that names a box loads this module, so it imports the rest only when it completes.
"""

import contextlib
import os

import click

from box_client.errors import BoxError

SHELLS = ("bash", "zsh", "fish")


@click.command()
@click.argument("shell", type=click.Choice(SHELLS), required=False)
@click.pass_context
def completion(context: click.Context, shell: str | None) -> None:
    """Print the script that makes Tab work.

    In the start-up file of bash or zsh: eval "$(box completion)". Of fish: box completion | source
    """
    from click.shell_completion import get_completion_class

    kind = get_completion_class(shell or os.path.basename(os.environ.get("SHELL", "")))
    if kind is None:
        raise click.UsageError(f"Say which shell: {', '.join(SHELLS)}.")
    print(kind(context.find_root().command, {}, "box", "_BOX_COMPLETE").source())


def box_names(_: click.Context, __: click.Parameter, start: str) -> list[str]:
    from box_client.client import Client

    with contextlib.suppress(BoxError):
        return [box.name for box in Client().boxes(prefix=start) if box.name.startswith(start)]
    return []


name_argument = click.argument("name", shell_complete=box_names)


COMMANDS = [completion]
