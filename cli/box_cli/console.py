"""`box console`: opens the web console, logged in."""

import html
import os
import sys
import webbrowser

import click

from box_cli.output import complain, json_option, report, say
from box_client import local
from box_client.client import Client

LAUNCH_PAGE = "client/console.html"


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
        if _has_a_browser() and webbrowser.open(_page_leading_to(link)):
            # A browser in a sandbox, as Ubuntu's are, may not read that page.
            return say(f"Opened the console in your browser. If it does not show, use this link:\n{link}")
        complain("no browser could be opened here. This link works once, within 2 minutes:")
    report(as_json, {"url": link, "expires_at": made.expires_at}, link)


def _page_leading_to(link: str) -> str:
    """The browser is given a private file, since every user of the machine can read its command line."""
    page = f'<!doctype html><meta http-equiv="refresh" content="0; url={html.escape(link)}">'
    return local.write_private(LAUNCH_PAGE, page.encode()).as_uri()


def _has_a_browser() -> bool:
    """With no display, Python would start a text browser, which cannot run the console."""
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))


COMMANDS = [console]
