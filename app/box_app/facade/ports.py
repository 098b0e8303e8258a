"""Connections to a box's ports, and from them. An open connection keeps the box awake."""

from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

from box_app.auth.url_logins import UrlLogins
from box_app.boxes.box import Box
from box_app.facade.guard import Calls, on_box
from box_app.facade.types import Caller, Listener, Port
from box_app.runtime import listeners, ports
from box_app.runtime.guests import Guests
from box_client.types import LoginLink


@dataclass(frozen=True)
class PortCalls(Calls):
    _guests: Guests
    _url_logins: UrlLogins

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
    def visit(self, caller: Caller, box: Box) -> AbstractAsyncContextManager[Port]:
        """Connects to the port that the box's URL leads to."""
        return ports.connected(self._guests, box, box.http_port, "its URL is in use")

    @on_box("use")
    async def login_link(self, caller: Caller, box: Box) -> LoginLink:
        """Lets one browser in to the box's URL, for as long as the caller's token lasts."""
        return self._url_logins.link(box, caller)
