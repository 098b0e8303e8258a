"""Commands that lead to a box's ports."""

import contextlib
import re
import socket
import struct
import sys
import threading
from typing import TYPE_CHECKING

import click

from box_cli.completion import name_argument
from box_cli.output import complain, json_option, report, say
from box_client.client import Client
from box_client.errors import BoxError, Invalid
from box_client.types import BoxSettings, PortUrl

if TYPE_CHECKING:
    from box_client.tunnel import Tunnel

BUFFER_SIZE = 64 * 1024
PORT = click.IntRange(1, 65535)


@click.command()
@name_argument
@click.option("--of", type=PORT, metavar="PORT", help="That port's own URL.")
@click.option("--public/--private", default=None, help="Whether anyone may use it, and so wake the box.")
@click.option(
    "--port", type=int, help="Lead the main URL here. With 0: to the service that has a port, or else 8080."
)
@click.option("--login", is_flag=True, help="Print a link that lets one browser in. It works once.")
@click.option(
    "--also", type=PORT, multiple=True, metavar="PORT", help="With --login: a port that its pages call."
)
@json_option
def url(
    name: str,
    of: int | None,
    public: bool | None,
    port: int | None,
    login: bool,
    also: tuple[int, ...],
    as_json: bool,
) -> None:
    """Print a box's URL, or change it. A request to it wakes the box.

    Besides its main URL, a box has one for each port. Each is private until you make that one public.
    """
    if of is not None and port is not None:
        raise click.UsageError("--port moves the main URL, and --of picks a port's own. Give only one.")
    if also and not login:
        raise click.UsageError("--also goes with --login.")
    client = Client()
    is_change = public is not None or port is not None
    if of is not None:
        found = client.port_url(name, of, public=public)
    else:
        settings = BoxSettings(public=public, http_port=port)
        box = client.change(name, settings) if is_change else client.info(name)
        found = PortUrl(box.url, box.public, box.http_port)
    address = client.login_link(name, of, also=also).url if login else found.url
    report(as_json, PortUrl(address, found.public, found.port), address)
    if not (as_json or login) and (is_change or sys.stderr.isatty()):
        logging_in = f"box url {name.lower()}{f' --of {of}' if of else ''} --login"
        who = "anyone may use it" if found.public else f"it is private: for a browser, {logging_in}"
        complain(f"this leads to port {found.port}, and {who}")


@click.command()
@name_argument
@click.argument("ports", metavar="[LOCAL:]PORT")
def forward(name: str, ports: str) -> None:
    """Forward a local port to one in a box, until Ctrl-C.

    It listens on loopback. A connection wakes the box, and keeps it awake.
    A LOCAL of 0 picks a free port.
    """
    match = re.fullmatch(r"(?:([0-9]{1,5}):)?([0-9]{1,5})", ports)
    if match is None or not (0 < (port := int(match[2])) < 65536 > (local := int(match[1] or port))):
        raise Invalid(f"{ports!r} is not a port. Give one such as 5432, or 15432:5432.")
    client = Client()
    name = client.info(name).name
    try:
        listener = socket.create_server(("127.0.0.1", local))
    except OSError as error:
        raise BoxError(
            f"Port {local} cannot be used here: {error.strerror}. Give another, as LOCAL:{port}."
        ) from None
    say(f"Forwarding 127.0.0.1:{listener.getsockname()[1]} to port {port} of {name}.")
    sys.stdout.flush()
    while True:
        threading.Thread(target=_carry, args=(listener.accept()[0], client, name, port), daemon=True).start()


def _carry(connection: socket.socket, client: Client, name: str, port: int) -> None:
    with connection, contextlib.suppress(OSError):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            with client.connect(name, port) as tunnel:
                sending = threading.Thread(target=_send, args=(connection, tunnel), daemon=True)
                sending.start()
                while data := tunnel.read():
                    connection.sendall(data)
                connection.shutdown(socket.SHUT_WR)
                sending.join()
        except BoxError as error:
            complain(str(error))
            # A reset, so that part of an answer does not pass for all of it.
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            connection.shutdown(socket.SHUT_RD)


def _send(connection: socket.socket, tunnel: "Tunnel") -> None:
    try:
        while (data := connection.recv(BUFFER_SIZE)) and tunnel.write(data):
            pass
        tunnel.write_eof()
    except OSError:
        tunnel.close()


COMMANDS = [url, forward]
