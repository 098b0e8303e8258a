"""Connections to a box's ports, and from them. An open connection keeps the box awake."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

from msgspec.structs import replace

from box_app.auth.url_logins import UrlLogins
from box_app.boxes.box import Box
from box_app.boxes.sites import Sites
from box_app.facade.guard import Calls, on_box
from box_app.facade.types import Caller, Listener, Port
from box_app.operations.configuration import Configurator
from box_app.operations.pausing import Pauser
from box_app.runtime import listeners, ports
from box_app.runtime.guests import Guests
from box_client.errors import Invalid
from box_client.types import LoginLink, PortUrl
from box_storage.archive.documents import Config

MAX_PORTS = 32


@dataclass(frozen=True)
class PortCalls(Calls):
    _guests: Guests
    _url_logins: UrlLogins
    _sites: Sites
    _configurator: Configurator
    _pauser: Pauser

    @on_box("use", wakes=True)
    def connect(
        self, caller: Caller, box: Box, port: int, host: str = "localhost"
    ) -> AbstractAsyncContextManager[Port]:
        """As if from inside the box. Waits for a guest service that is still starting."""
        return ports.connected(self._guests, box, port, ports.FORWARDING, host)

    @on_box("use", wakes=True)
    def dial(
        self, caller: Caller, box: Box, address: tuple[str, int] | str
    ) -> AbstractAsyncContextManager[Port]:
        """Like `connect`, but tries only once, as sshd does. Text is the path of a Unix socket."""
        return ports.dialled(self._guests, box, address)

    @on_box("use", wakes=True)
    async def listen(self, caller: Caller, box: Box, address: int | str) -> Listener:
        """On a port of the box's loopback, or on a Unix socket. The front end must close it."""
        return await listeners.listen(self._guests, box, address)

    @on_box("use", public=True, wakes=True)
    @contextlib.asynccontextmanager
    async def visit(self, caller: Caller, box: Box, *, port: int | None = None) -> AsyncIterator[Port]:
        """By way of a port's own URL, or without one by way of the box's main URL."""
        await self._pauser.admit_traffic(box)
        async with ports.connected(self._guests, box, port or box.http_port, "its URL is in use") as opened:
            yield opened

    @on_box("use")
    async def login_link(
        self, caller: Caller, box: Box, port: int | None = None, also: Sequence[int] = ()
    ) -> LoginLink:
        """Lets one browser in to a URL, and its pages in to the ports `also`, while the token lasts."""
        if len(also) > MAX_PORTS:
            raise Invalid(f"A link opens at most {MAX_PORTS} other ports.")
        others = {each: await self._sites.url_of(box, each) for each in also if each != port}
        return self._url_logins.link(box, caller, port, await self._sites.url_of(box, port), others)

    @on_box("read")
    async def url(self, caller: Caller, box: Box, port: int) -> PortUrl:
        return PortUrl(await self._sites.url_of(box, port), box.record.config.is_public(port), port)

    @on_box("manage")
    async def set_public(self, caller: Caller, box: Box, port: int, public: bool) -> PortUrl:
        """If all of a sandbox's ports are public, making one private ends that for the others too."""

        def edit(config: Config) -> Config:
            if public and port not in config.public_ports:
                caller.require("admin", doing="Making a URL public")
            wanted = {*config.public_ports, port} if public else {*config.public_ports} - {port}
            if len(wanted) > MAX_PORTS:
                raise Invalid(f"A box has at most {MAX_PORTS} public ports.")
            return replace(
                config, public_ports=sorted(wanted), all_ports_public=config.all_ports_public and public
            )

        async def change() -> None:
            await self._configurator.change(box, edit)
            box.note("settings", port=port, public=public)

        url = await self._sites.url_of(box, port)
        await box.chore("publishing a port", change())
        return PortUrl(url, public, port)
