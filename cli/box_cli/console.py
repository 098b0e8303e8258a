"""`box console`: opens the web console, logged in."""

import os
import sys
import webbrowser

import click

from box_cli.output import complain, json_option, report, say
from box_client.client import Client


@click.command()
@click.option("--print", "only_print", is_flag=True, help="Print the link instead of opening it.")
@json_option
def console(only_print: bool, as_json: bool) -> None:
    """Open the web console, logged in with your token's scope.

    The link works once, within 2 minutes.
    """
    client = Client()
    made = client.console_code()
    # In the fragment, which a browser sends to no server and so to no log.
    link = f"{client.endpoint.url}/#code={made.code}"
    if not (only_print or as_json):
        if _has_a_browser() and webbrowser.open(link):
            return say(f"Opened {client.endpoint.url} in your browser.")
        complain("no browser could be opened here. This link works once, within 2 minutes:")
    report(as_json, {"url": link, "expires_at": made.expires_at}, link)


def _has_a_browser() -> bool:
    """With no display, Python would start a text browser, which cannot run the console."""
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))


COMMANDS = [console]
