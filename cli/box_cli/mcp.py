"""`box mcp`: the MCP tools on standard input and output."""

import functools
import signal

import click

from box_client import local
from box_client.client import AsyncClient


@click.command()
def mcp() -> None:
    """Serve MCP tools to an assistant, on standard input and output."""
    from box_client.mcp import tools  # Slow to load.

    # An ordinary exit would wait for the thread that reads the input.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # The service is looked for at each call, since an assistant may start before it or outlive it.
    client_for = functools.cache(AsyncClient)
    tools.caller.set(lambda: client_for(local.find_service()))
    tools.create_server().run()


COMMANDS = [mcp]
