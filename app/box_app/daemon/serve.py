"""`box serve`: the service, behind its HTTP and SSH ports."""

import asyncio
import contextlib
import dataclasses
import errno
import gc
import os
import resource
import signal
import socket
import ssl
import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn

import msgspec
import structlog
import uvicorn
import uvloop
from litestar.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from box_app import MAX_REQUEST_HEAD
from box_app.base import logs
from box_app.base.error_mapping import explain
from box_app.base.tasks import Tasks
from box_app.config import settings
from box_app.config.home import Home
from box_app.config.settings import Address, Settings
from box_app.config.tls import context_for
from box_app.daemon import service
from box_app.daemon.platform import Platform
from box_app.facade import Facade
from box_app.facade.statuses import Endpoints
from box_app.frontends import guest_api
from box_app.frontends.app import MAX_BODY, create_app
from box_app.frontends.http.timeouts import HEAD_DEADLINE, impatient_protocol
from box_app.frontends.peers import Peers
from box_app.frontends.ssh import gateway
from box_app.identity.callers import SYSTEM
from box_client.errors import Invalid
from box_client.local import Endpoint
from box_storage import durable

# It stops the service as the others do, but puts the boxes to sleep first.
HOST_GOING_DOWN = signal.SIGUSR1
FLEET_LISTEN = Address("0.0.0.0", 7071)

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
        _listen(chosen.fleet_listen or FLEET_LISTEN, "BOX_FLEET_LISTEN")
        if chosen.fleet
        else contextlib.nullcontext() as peers,
    ):
        try:
            uvloop.new_event_loop().run_until_complete(_serve(chosen, home, platform, http, ssh, peers, tls))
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
    peers: socket.socket | None,
    tls: ssl.SSLContext | None,
) -> None:
    # The usual handful would let merges and builds hold up a checkpoint that has frozen its guest.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(64))
    scheme = "https" if tls else "http"
    chosen = dataclasses.replace(chosen, domain=chosen.domain.served_on(http.getsockname()[1], scheme))
    is_in_the_clear = chosen.listen.is_exposed and not tls and chosen.domain.scheme == "http"
    endpoints = Endpoints(
        _url(http, scheme),
        ssh.getsockname()[1],
        is_in_the_clear,
        Address(*peers.getsockname()[:2]) if peers else None,
    )
    gc.disable()  # What start-up makes is there to stay, so the collector need never walk it.
    async with service.running(chosen, home, platform, endpoints) as running:
        gc.freeze()
        gc.enable()
        facade = running.facade
        app = create_app(facade, chosen, running.spools)
        async with (
            gateway.listening(facade, ssh),
            facade.routing.listening(peers, Peers(facade, app).answer) if peers else contextlib.nullcontext(),
        ):
            is_host_going_down = await _serve_http(facade, app, chosen, home, http, tls)
        if is_host_going_down:
            await running.sleep_all()


async def _serve_http(
    facade: Facade,
    app: ASGIApp,
    chosen: Settings,
    home: Home,
    http: socket.socket,
    tls: ssl.SSLContext | None,
) -> bool:
    """Until a signal comes. Returns whether that said that the host is going down."""

    def stop(number: signal.Signals) -> None:
        received.add(number)
        for server in servers.values():
            server.should_exit = True

    def guest_protocol(state: dict[str, Any]) -> H11Protocol:
        return protocol(plain.config, plain.server_state, app_state=state)

    received: set[signal.Signals] = set()
    tasks, protocol = Tasks(), impatient_protocol(chosen.stall_limit)
    # A certificate is for the name that others use, so the command on this host has a port of its own.
    local = _listen(Address("127.0.0.1", 0), "BOX_LISTEN") if tls else http
    servers = {local: (plain := _http_server(app, None, protocol))}
    if tls:
        servers[http] = _http_server(app, tls, protocol)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, HOST_GOING_DOWN):
        is_ignored = signal.getsignal(number) == signal.SIG_IGN  # nohup means it.
        if not is_ignored or number in (signal.SIGINT, HOST_GOING_DOWN):
            asyncio.get_running_loop().add_signal_handler(number, stop, number)
    durable.write(home.service_file, msgspec.json.encode(Endpoint(_url(local, "http"))))
    tasks.spawn(guest_api.accept_connections(facade, guest_protocol), "serving boxes' own calls")
    try:
        status = await facade.host.status(SYSTEM)
        for warning in status.warnings:
            log.warning(warning)
        log.info("listening", url=status.url, ssh_port=status.ssh_port, home=str(home.path))
        await asyncio.gather(*(server.serve([listener]) for listener, server in servers.items()))
    finally:
        await tasks.close()
        home.service_file.unlink(missing_ok=True)
        log.info("stopping", boxes="sleep" if HOST_GOING_DOWN in received else "keep running")
    return HOST_GOING_DOWN in received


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
