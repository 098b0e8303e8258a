"""`box serve`: the service, behind its HTTP and SSH ports."""

import asyncio
import contextlib
import dataclasses
import errno
import os
import resource
import signal
import socket
import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NoReturn

import msgspec
import structlog
import uvicorn
import uvloop
import websockets.http11
from uvicorn.protocols.http.h11_impl import H11Protocol

from box_app import logs, service, settings
from box_app.api.app import MAX_BODY, create_app
from box_app.failures import explain
from box_app.home import Home
from box_app.settings import Address, Settings
from box_app.ssh import gateway
from box_client.errors import Invalid
from box_client.local import Endpoint
from box_storage import durable

# A command can travel in a URL.
MAX_REQUEST_HEAD = 128 * 1024

log = structlog.get_logger()


class _HttpServer(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The service has its own shutdown, of which this server's is one step.


def serve(flags: Mapping[str, str | None]) -> NoReturn:
    chosen = settings.load(flags)
    logs.configure()
    for warning in settings.unknown_variables():
        log.warning(warning)
    os.umask(0o077)
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    home = Home(chosen.home)
    with (
        home.locked(),
        _listen(chosen.listen, "BOX_LISTEN") as http,
        _listen(chosen.ssh_listen, "BOX_SSH_LISTEN") as ssh,
    ):
        try:
            uvloop.new_event_loop().run_until_complete(_serve(chosen, home, http, ssh))
        except Exception as error:
            raise explain(error) from None
    sys.stderr.flush()
    os._exit(0)  # An ordinary exit would wait for threads, such as that of an image build.


async def _serve(chosen: Settings, home: Home, http: socket.socket, ssh: socket.socket) -> None:
    # The usual handful would let merges and builds hold up a checkpoint that has frozen its guest.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(64))
    chosen = dataclasses.replace(chosen, domain=chosen.domain.served_on(http.getsockname()[1]))
    async with service.running(chosen, home) as running, gateway.listening(running, ssh):
        running.url = _url(http)
        running.ssh_port = ssh.getsockname()[1]
        config = uvicorn.Config(
            create_app(running),
            log_config=None,
            access_log=False,
            lifespan="off",
            server_header=False,
            http="h11",
            ws="websockets-sansio",
            ws_max_size=MAX_BODY,
            ws_per_message_deflate=False,
            ws_ping_interval=None,  # A slow reader answers no pings.
            h11_max_incomplete_event_size=MAX_REQUEST_HEAD,
            timeout_graceful_shutdown=2,
        )
        websockets.http11.MAX_LINE_LENGTH = MAX_REQUEST_HEAD  # It parses an upgrade anew, and allows 8 KiB.
        config.load()
        server = _HttpServer(config)
        running.inside.protocol_for.set_result(
            lambda box: H11Protocol(config, server.server_state, app_state={"inside": box})
        )
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN or number == signal.SIGINT:  # nohup means it.
                asyncio.get_running_loop().add_signal_handler(number, setattr, server, "should_exit", True)
        durable.write(home.service_file, msgspec.json.encode(Endpoint(running.url)))
        try:
            for warning in (await running.status()).warnings:
                log.warning(warning)
            log.info("listening", url=running.url, ssh_port=running.ssh_port, home=str(home.path))
            await server.serve([http])
        finally:
            home.service_file.unlink(missing_ok=True)
            log.info("stopping; boxes keep running")


def _listen(address: Address, setting: str) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        listener = socket.create_server(address, family=family, backlog=1024)
        # Connections inherit these: a client that has vanished must not keep a box awake for ever.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)
        return listener
    except (OSError, UnicodeError, TypeError) as error:
        number = getattr(error, "errno", None) or 0
        cause = (
            "the port is taken"
            if number == errno.EADDRINUSE
            else os.strerror(number)
            if number > 0
            else "no such host"
        )
        raise Invalid(
            f"The service cannot listen on {address.host}:{address.port}: {cause}. "
            f"Set {setting} to another address."
        ) from None


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
