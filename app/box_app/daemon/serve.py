"""`box serve`: the service, behind its HTTP and SSH ports."""

import asyncio
import contextlib
import dataclasses
import errno
import os
import resource
import signal
import socket
import ssl
import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NoReturn

import msgspec
import structlog
import uvicorn
import uvloop
import websockets.http11
from litestar.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from box_app.base import logs
from box_app.base.error_mapping import explain
from box_app.base.spools import Spools
from box_app.config import settings
from box_app.config.home import Home
from box_app.config.settings import Address, Settings
from box_app.config.tls import context_for
from box_app.daemon import service
from box_app.daemon.platform import Platform
from box_app.frontends.app import MAX_BODY, create_app
from box_app.frontends.http.timeouts import HEAD_DEADLINE, impatient_protocol
from box_app.frontends.ssh import gateway
from box_app.identity.callers import SYSTEM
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


def serve(flags: Mapping[str, str | None], platform: Platform) -> NoReturn:
    chosen = settings.load(flags)
    tls = context_for(chosen)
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
            uvloop.new_event_loop().run_until_complete(_serve(chosen, home, platform, http, ssh, tls))
        except Exception as error:
            raise explain(error) from None
    sys.stderr.flush()
    os._exit(0)  # An ordinary exit would wait for threads, such as that of an image build.


async def _serve(
    chosen: Settings,
    home: Home,
    platform: Platform,
    http: socket.socket,
    ssh: socket.socket,
    tls: ssl.SSLContext | None,
) -> None:
    # The usual handful would let merges and builds hold up a checkpoint that has frozen its guest.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(64))
    scheme = "https" if tls else "http"
    chosen = dataclasses.replace(chosen, domain=chosen.domain.served_on(http.getsockname()[1], scheme))
    async with service.running(chosen, home, platform) as running, gateway.listening(running, ssh):
        running.url = _url(http, scheme)
        running.ssh_port = ssh.getsockname()[1]
        running.is_exposed_in_the_clear = (
            chosen.listen.is_exposed and not tls and chosen.domain.scheme == "http"
        )
        app, protocol = create_app(running, Spools(home.path)), impatient_protocol(chosen.stall_limit)
        # A certificate is for the name that others use, so the command on this host has a port of its own.
        local = _listen(Address("127.0.0.1", 0), "BOX_LISTEN") if tls else http
        servers = {local: (plain := _http_server(app, None, protocol))}
        if tls:
            servers[http] = _http_server(app, tls, protocol)

        async def serve_boxes() -> None:
            while True:
                box, connection = await running.guest_calls.accept()
                factory = partial(protocol, plain.config, plain.server_state, app_state={"inside": box})
                await asyncio.get_running_loop().connect_accepted_socket(factory, connection)

        running.tasks.spawn(serve_boxes(), "serving boxes")

        def stop() -> None:
            for server in servers.values():
                server.should_exit = True

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN or number == signal.SIGINT:  # nohup means it.
                asyncio.get_running_loop().add_signal_handler(number, stop)

        def sleep_boxes_and_stop() -> None:
            running.is_host_going_down = True
            stop()

        asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, sleep_boxes_and_stop)
        durable.write(home.service_file, msgspec.json.encode(Endpoint(_url(local, "http"))))
        try:
            for warning in (await running.status(SYSTEM)).warnings:
                log.warning(warning)
            log.info("listening", url=running.url, ssh_port=running.ssh_port, home=str(home.path))
            await asyncio.gather(*(server.serve([listener]) for listener, server in servers.items()))
        finally:
            home.service_file.unlink(missing_ok=True)
            log.info("stopping", boxes="sleep" if running.is_host_going_down else "keep running")


def _http_server(app: ASGIApp, tls: ssl.SSLContext | None, protocol: type[H11Protocol]) -> _HttpServer:
    config = uvicorn.Config(
        app,
        interface="asgi3",
        log_config=None,
        access_log=False,
        lifespan="off",
        server_header=False,
        proxy_headers=False,  # Any client on this host could claim any address.
        http=protocol,
        ws="websockets-sansio",
        ws_max_size=MAX_BODY,
        ws_per_message_deflate=False,
        ws_ping_interval=None,  # A slow reader answers no pings.
        h11_max_incomplete_event_size=MAX_REQUEST_HEAD,
        timeout_keep_alive=HEAD_DEADLINE,  # At its default of 5 s it would close just as httpx reuses.
        timeout_graceful_shutdown=2,
    )
    websockets.http11.MAX_LINE_LENGTH = MAX_REQUEST_HEAD  # It parses an upgrade anew, and allows 8 KiB.
    config.load()
    config.ssl = tls
    return _HttpServer(config)


def _listen(address: Address, setting: str) -> socket.socket:
    try:
        listener = socket.create_server(address, family=address.family, backlog=1024)
        # Connections inherit these: a client that has vanished must not keep a box awake for ever.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)
        return listener
    except (OSError, UnicodeError, TypeError) as error:
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number) if number > 0 else "no such host"
        if number == errno.EADDRINUSE:
            cause = "the port is taken"
        raise Invalid(
            f"The service cannot listen on {address.host}:{address.port}: {cause}. "
            f"Set {setting} to another address."
        ) from None


def _url(listener: socket.socket, scheme: str) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"
