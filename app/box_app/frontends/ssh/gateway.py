"""The SSH server. The user name picks the box, and nothing wakes it until a channel is opened."""

import contextlib
import socket
from collections.abc import AsyncIterator, Awaitable
from functools import partial
from typing import Any

import asyncssh

from box_app.base.tasks import Tasks
from box_app.facade import Facade
from box_app.facade.types import GUEST_FAILURES, Caller
from box_app.frontends.ssh import forwarding
from box_app.frontends.ssh.forwarding import Opener, SshListener
from box_app.frontends.ssh.pipe import Pipe
from box_app.frontends.ssh.relaying import Target
from box_app.frontends.ssh.session import Session
from box_client.errors import BoxError, Overloaded, Unauthorized

# Clients choose from what is offered, and in asyncssh these are much the fastest.
CIPHERS = ("aes128-gcm@openssh.com", "aes256-gcm@openssh.com", "aes128-ctr", "aes256-ctr")
MAX_KEYS_TRIED = 20


@contextlib.asynccontextmanager
async def listening(facade: Facade, listener: socket.socket) -> AsyncIterator[None]:
    async def follow_host_key() -> None:
        while True:
            server.update(server_host_keys=[await facade.access.next_ssh_host_key()])

    tasks = Tasks()
    server = await asyncssh.listen(
        sock=listener,
        server_factory=lambda: _Connection(facade, tasks),
        server_host_keys=[facade.access.ssh_host_key()],
        server_version="OpenSSH_compatible Box",  # Only such a server is told that output is unwanted.
        config=None,
        encoding=None,
        line_editor=False,
        gss_host=None,
        encryption_algs=CIPHERS,
        login_timeout=60,
        keepalive_interval=60,  # A client that has vanished must not keep its box awake for ever.
        keepalive_count_max=10,
    )
    tasks.spawn(follow_host_key(), "following the SSH host key")
    try:
        yield
    finally:
        server.close()
        await tasks.close()


class _Connection(asyncssh.SSHServer):
    def __init__(self, facade: Facade, tasks: Tasks) -> None:
        self._facade = facade
        self._tasks = tasks
        self._name = ""
        self._connection: Any = None
        self._address = ""
        self._caller = Caller("nobody")
        self._until_closed = contextlib.ExitStack()
        self._refused_keys = 0

    def connection_made(self, conn: asyncssh.SSHServerConnection) -> None:
        self._connection = conn
        self._address = str((conn.get_extra_info("peername") or ["nowhere"])[0])

    def connection_lost(self, exc: Exception | None) -> None:
        self._until_closed.close()
        if self._refused_keys and not self._name:  # A client tries each key that it has.
            self._facade.access.note_failed_login(self._address, "SSH")

    def public_key_auth_supported(self) -> bool:
        return True

    async def validate_public_key(self, username: str, key: asyncssh.SSHKey) -> bool:
        """A key for other boxes is refused here, so that the client goes on to its next."""
        with contextlib.suppress(BoxError):
            finding = partial(self._facade.access.by_key, key.get_fingerprint(), self._address, username)
            if caller := finding() or (finding() if await self._facade.access.catch_up() else None):
                self._name, self._caller = username, caller
                return True
        self._refused_keys += 1
        if self._refused_keys >= MAX_KEYS_TRIED:
            self._connection.disconnect(asyncssh.DISC_NO_MORE_AUTH_METHODS_AVAILABLE, "Too many keys tried")
        return False

    def auth_completed(self) -> None:
        if self._connection.get_extra_info("username") != self._name:
            self._connection.abort()
            return
        connection = self._facade.access.connection(self._caller, self._connection.abort, self._name)
        try:
            self._until_closed.enter_context(connection)
        except Overloaded as error:
            self._connection.disconnect(asyncssh.DISC_TOO_MANY_CONNECTIONS, str(error))
        except Unauthorized:
            self._connection.abort()

    def session_requested(self) -> Session:
        return Session(self._target(), self._tasks)

    def connection_requested(self, dest_host: str, dest_port: int, orig_host: str, orig_port: int) -> Any:
        return self._dial((dest_host, dest_port))

    def unix_connection_requested(self, dest_path: str) -> Any:
        return self._dial(dest_path)

    async def server_requested(self, listen_host: str, listen_port: int) -> SshListener | bool:
        async def open_to_client(pipe: Pipe) -> None:
            assert isinstance(listener, SshListener)
            await self._connection.create_connection(
                lambda: pipe, listen_host, listener.get_port(), "127.0.0.1", 1
            )

        listener = await self._listen(listen_port, open_to_client)
        return listener

    async def unix_server_requested(self, listen_path: str) -> SshListener | bool:
        return await self._listen(
            listen_path, lambda pipe: self._connection.create_unix_connection(lambda: pipe, listen_path)
        )

    def _target(self) -> Target:
        return Target(self._facade, self._caller, self._name, self._tasks)

    def _dial(self, address: tuple[str, int] | str) -> Awaitable[Pipe]:
        return forwarding.into_box(self._target().dialled(address), self._tasks)

    async def _listen(self, address: int | str, open_to_client: Opener) -> SshListener | bool:
        async def serve() -> None:
            async with cleanup:
                if await listener.serve(partial(forwarding.out_of_box, open_to_client)):
                    self._connection.close()  # As a reboot would: the client must ask for the port again.

        cleanup = contextlib.AsyncExitStack()
        try:
            listener = await cleanup.enter_async_context(self._target().listening(address))
        except (BoxError, *GUEST_FAILURES):
            return False
        if self._connection.is_closed():
            listener.close()
        self._tasks.spawn(serve(), "forwarding")
        return SshListener(listener)
