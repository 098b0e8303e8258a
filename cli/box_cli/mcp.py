"""`box mcp`: the MCP tools on standard input and output."""

import functools
import importlib.util
import signal

import click

from box_client import local
from box_client.client import AsyncClient
from box_client.errors import BoxError


@click.command()
def mcp() -> None:
    """Serve MCP tools to an assistant, on standard input and output."""
    if importlib.util.find_spec("mcp") is None:
        raise BoxError(
            f"`box mcp` needs the MCP library. Install it beside Box: pip install '{_requirement()}'"
        )
    from box_client.mcp import tools  # Slow to load.

    # An ordinary exit would wait for the thread that reads the input.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # The service is looked for at each call, since an assistant may start before it or outlive it.
    client_for = functools.cache(AsyncClient)
    tools.caller.set(lambda: client_for(local.find_service()))
    tools.create_server().run()


def _requirement() -> str:
    from importlib.metadata import requires

    return next(line.partition(";")[0] for line in requires("box") or () if line.startswith("mcp"))


COMMANDS = [mcp]
