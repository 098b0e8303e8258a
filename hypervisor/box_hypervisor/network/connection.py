"""One outbound connection of a guest: judged, dialled and carried."""

import asyncio
import contextlib
import os
import socket
import ssl
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from http import HTTPStatus
from ipaddress import IPv4Address

import h11

from box_hypervisor.network import address_book, neighbours, swapping
from box_hypervisor.network.address_book import AddressBook
from box_hypervisor.network.addresses import LOOPBACK, belongs_to_host, is_public
from box_hypervisor.network.exchanges import Exchanges, Headers, changed, error_page
from box_hypervisor.network.namespace import GATEWAY
from box_hypervisor.network.opening import HANDSHAKE, Malformed, Opening, host_of, recognise
from box_hypervisor.network.policy import Destination, Refused
from box_hypervisor.network.proxies import HTTP_PORT, STAND_INS, Proxy
from box_hypervisor.network.streams import GatedStream, SocketStream, Stream, TlsStream, pump, together
from box_hypervisor.network.terms import Note, Terms

DIAL_DEADLINE = 30
WEB_PORTS = (80, 443)
# How long to wait for the guest to speak first, when what it says would help. On the web it always does.
WEB_PATIENCE, OTHER_PATIENCE = 5, 0.25
# Closing while the guest still writes would reset the connection before it has read its refusal.
PARTING_DEADLINE = 2
TLS_ACCESS_DENIED = bytes([21, 3, 3, 0, 2, 2, 49])


class Connection:
    def __init__(
        self,
        address: IPv4Address,
        port: int,
        terms: Terms,
        book: AddressBook,
        note: Note,
    ) -> None:
        self._guest: SocketStream | None = None
        self.to = Destination(address, port)
        self.is_dialled = False
        self._terms = terms
        self._book = book
        self._note = note
        self._is_to_gateway = str(address) == GATEWAY
        self._is_admitted = False
        # Whether all that it asks for is held to the names in `to`.
        self._is_checked = False
        self._first_bytes = b""
        self._opening: Opening | None = None
        self._malformed: str | None = None
        self._decrypted: TlsStream | None = None
        self._http_proxy: Proxy | None = None
        self._used: dict[str, swapping.Binding] = {}

    @property
    def guest(self) -> SocketStream:
        assert self._guest
        return self._guest

    def has_moved_bytes_since(self, moment: float) -> bool:
        return self.is_dialled and self._guest is not None and self._guest.moved_bytes_at > moment

    async def carry(self, accept: Callable[[], Awaitable[SocketStream]]) -> None:
        """`accept` completes the guest's handshake: after the dial, unless the guest must speak first."""
        failure = None
        try:
            await self._admit(accept)
            await (self._visit(host, accept) if (host := self.to.neighbour) else self._go_out(accept))
            self.guest.reset_on_close(False)
        except Refused as refusal:
            self._note_refusal(refusal)
            await self._part(HTTPStatus.FORBIDDEN, f"Box refused this connection: {refusal}.")
        except ssl.SSLCertVerificationError as error:
            reason = f"the certificate of {self._name} cannot be trusted: {error.verify_message}"
            self._note_refusal(Refused(reason))
            await self._part(HTTPStatus.BAD_GATEWAY, f"Box refused this connection: {reason}.")
        except OSError as error:
            is_systems = error.errno and error.errno > 0 and not isinstance(error, ssl.SSLError)
            failure = os.strerror(error.errno or 0) if is_systems else str(error) or "it timed out"
        finally:
            if self.is_dialled or failure:
                guest = self._guest
                moved = {
                    "sent": guest.bytes_read if guest else 0,
                    "received": guest.bytes_written if guest else 0,
                }
                self._note(
                    "connection", **self._details(), **moved, **({"error": failure} if failure else {})
                )

    def survives(self, terms: Terms) -> bool:
        """Takes on new terms. If it could not have been made under them, the caller ends it."""
        self._terms = terms
        if not self._is_admitted:
            return True
        try:
            if terms.policy.permit(self.to) and not self._is_checked:
                raise Refused("it was opened before the names that it asks for were checked")
        except Refused as refusal:
            self._note_refusal(Refused(f"the policy changed: {refusal}"))
            return False
        return True

    @property
    def _name(self) -> str | None:
        return self.to.names[-1] if self.to.names else None

    async def _go_out(self, accept: Callable[[], Awaitable[SocketStream]]) -> None:
        with contextlib.closing(socket.socket()) as remote:
            dialled = await self._dial(remote)
            self._guest = self._guest or await accept()
            # If it is cut short, the kernel must not deliver the rest once the box runs elsewhere.
            dialled.reset_on_close((gate := self._terms.gate) is not None)
            await self._carry_to(dialled)
            dialled.reset_on_close(gate is not None and not gate())

    async def _visit(self, host: str, accept: Callable[[], Awaitable[SocketStream]]) -> None:
        async def use(port: neighbours.Port) -> None:
            self.is_dialled = True
            self._guest = self._guest or await accept()
            self._guest.unread(self._first_bytes)
            self._opening = None  # From here on, a refusal must not be written into the stream.
            await neighbours.carry(self._guest, port, may_send)

        may_send = self._terms.gate or (lambda: True)
        if not (self._terms.neighbours and may_send()):
            raise Refused("it can reach no other box for now")
        await self._terms.neighbours(host, self.to.port, use)

    async def _admit(self, accept: Callable[[], Awaitable[SocketStream]]) -> None:
        if not (is_allowed := self._is_allowed()):
            await self._book.refresh(self._terms.policy.mirror_names(self.to.port), self._terms.proxies)
            is_allowed = self._is_allowed()
        if self._terms.proxies.choose(self.to) if is_allowed else self._is_worth_hearing():
            self._guest = await accept()
            patience = WEB_PATIENCE if self.to.port in WEB_PORTS else OTHER_PATIENCE
            with contextlib.suppress(ConnectionError):
                await self._read_opening(time.monotonic() + patience)
            await self._recall(is_allowed)
            self._locate()
        names = self._terms.policy.permit(self.to)
        self._is_admitted, self._is_checked = True, bool(names)
        self.to = replace(self.to, names=names or self.to.names)
        if self._opening:
            self._check_opening(self._opening)

    def _is_worth_hearing(self) -> bool:
        """Whether what the guest says could yet allow it, or lets it be told why not."""
        return self.to.port in WEB_PORTS or self._terms.policy.mode == "list" or self.to.address in STAND_INS

    def _is_allowed(self) -> bool:
        self._locate()
        try:
            self._terms.policy.permit(self.to)
        except Refused:
            return False
        return True

    def _locate(self) -> None:
        address, port = self.to.address, self.to.port
        if self._is_to_gateway:
            address = self._book.loopback_of(self._terms.policy.mirror_names(port)) or LOOPBACK
        names = self._terms.policy.neighbours_at(address) or self._book.names(address)
        if is_public(address):
            self.to = Destination(address, port, names, is_the_host=belongs_to_host(address))
        else:
            stood_for = tuple(name for name in names if self._terms.proxies.stand_in(name) == address)
            self.to = Destination(address, port, stood_for or names, is_stand_in=bool(stood_for))

    async def _recall(self, is_allowed: bool) -> None:
        """Looks up the names from which the guest may have got the address, before the book's time."""
        policy, name = self._terms.policy, self._opening.name if self._opening else None
        if name and name not in self.to.names:
            with contextlib.suppress(Refused):
                policy.check_lookup(name)
                await self._book.refresh([name], self._terms.proxies)
        elif not (name or is_allowed):
            await self._book.refresh(policy.exact_names(self.to.port), self._terms.proxies)

    async def _read_opening(self, deadline: float | None = None) -> None:
        while self._opening is None and await self.guest.has_more(before=deadline):
            data = await self.guest.read()
            self._first_bytes += data
            try:
                self._opening = recognise(self._first_bytes)
            except Malformed as error:
                self._opening, self._malformed = Opening("other"), str(error)
            if self._opening is None and not (data and self._needs_whole_opening()):
                self._opening = Opening("other")
                self._malformed = "it ended in the middle of its first message" if self._first_bytes else None

    def _needs_whole_opening(self) -> bool:
        """When only secrets are at stake, no protocol but TLS is kept waiting for the rest of a line."""
        return self._is_checked or not self._is_admitted or self._first_bytes[0] == HANDSHAKE

    def _check_opening(self, opening: Opening) -> None:
        if self._is_checked and self._first_bytes:
            if self._malformed:
                raise Refused(self._malformed)
            if opening.protocol == "other" and self.to.port in WEB_PORTS:
                raise Refused(f"on port {self.to.port}, a name allows only TLS, HTTP and SSH")
            if opening.protocol in ("tls", "http") and opening.name not in self.to.names:
                raise Refused(_mismatch(opening.name, self._name))
        if opening.name in self.to.names:
            self.to = replace(self.to, names=(opening.name,))
            self._terms.policy.permit(self.to)  # What allowed the address may not allow this name.

    async def _dial(self, remote: socket.socket) -> SocketStream:
        stream, proxy = (
            GatedStream(remote, self._terms.gate or (lambda: True)),
            self._terms.proxies.choose(self.to),
        )
        stream.require_open()
        async with asyncio.timeout(DIAL_DEADLINE):
            address = (await address_book.resolve(proxy.host))[0] if proxy else self.to.address
            port = proxy.port if proxy else self.to.port
            await asyncio.get_running_loop().sock_connect(remote, (str(address), port))
            if proxy and self.to.port == HTTP_PORT and self._opening and self._opening.protocol == "http":
                self._http_proxy = proxy  # Few proxies open tunnels to that port.
            elif proxy:
                await proxy.tunnel(stream, f"{self._name or self.to.address}:{self.to.port}")
        self.is_dialled = True
        return stream

    async def _carry_to(self, remote: SocketStream) -> None:
        swapper = self._terms.swapper
        if self._opening is None and (self._is_checked or (swapper and swapper.watches(self.to.port))):
            await self._await_opening(remote)
        self.guest.unread(self._first_bytes)
        opening, swapper = self._opening or Opening("other"), self._terms.swapper
        name = opening.name if opening.protocol == "tls" else None
        if name and swapper and swapper.bound_to(name, self.to.port):
            await self._intercept(remote, name, swapper)
        elif opening.protocol == "http" and (self._is_checked or self._http_proxy):
            await Exchanges(self.guest, remote, self._plain_request, list).carry()
        else:
            await together(pump(self.guest, remote), pump(remote, self.guest))

    async def _await_opening(self, remote: SocketStream) -> None:
        """Holds back what the guest says until it is understood. A server that speaks first is heard."""
        opened = asyncio.get_running_loop().create_future()

        async def listen() -> None:
            await self._read_opening()
            opening = self._opening
            assert opening
            if self._is_checked and opening.name and opening.name not in self.to.names:
                await self._recall(is_allowed=True)
                if opening.name in self._book.names(self.to.address):
                    self.to = replace(self.to, names=(opening.name,))
            self._check_opening(opening)
            opened.set_result(None)

        async def pass_greeting() -> None:
            while await remote.has_more(unless=opened):
                if not (data := await remote.read()):
                    return await self.guest.finish()
                await self.guest.write(data)

        await together(listen(), pass_greeting())

    async def _intercept(self, remote: SocketStream, name: str, swapper: swapping.Swapper) -> None:
        guest = TlsStream(self.guest, swapper.server_context(name))
        server = TlsStream(remote, swapper.client_context, name)
        async with asyncio.timeout(DIAL_DEADLINE):
            await guest.shake_hands()
            self._decrypted = guest
            await server.shake_hands()
        await Exchanges(guest, server, self._secret_request, self._secret_response).carry()

    def _plain_request(self, request: h11.Request) -> h11.Request:
        if self._is_checked and host_of(request) != self._name:
            raise Refused(_mismatch(host_of(request), self._name))
        if self._http_proxy is None:
            return request
        if not request.target.startswith(b"/"):
            raise Refused("through the host's proxy, a request's target must be a path")
        if request.method.upper() in swapping.ECHOING_METHODS:
            raise Refused("TRACE would send the login of the host's proxy back")
        target = f"http://{self._name or self.to.address}".encode() + request.target
        return changed(request, target, [*request.headers.raw_items(), *self._http_proxy.headers])

    def _secret_request(self, request: h11.Request) -> h11.Request:
        assert self._opening and self._opening.name
        name, swapper = self._opening.name, self._terms.swapper
        if host_of(request) != name:
            raise Refused(_mismatch(host_of(request), name))
        request, used = swapping.swap(request, swapper.bound_to(name, self.to.port) if swapper else [])
        for binding in used:
            self._used[binding.name] = binding
            self._note("secret_used", secret=binding.name, name=name)
        return request

    def _secret_response(self, headers: Headers) -> Headers:
        return swapping.conceal(headers, list(self._used.values()))

    async def _part(self, status: HTTPStatus, text: str) -> None:
        """Says why, if the protocol has a way to. Otherwise the guest gets a reset."""
        self._is_admitted = False
        protocol = "http" if self._decrypted else self._opening and self._opening.protocol
        answers = {"http": error_page(status, text), "tls": TLS_ACCESS_DENIED}
        if protocol in answers:
            stream: Stream = self._decrypted or self.guest
            with contextlib.suppress(OSError):
                async with asyncio.timeout(PARTING_DEADLINE):
                    await stream.write(answers[protocol])
                    await stream.finish()
                    self.guest.reset_on_close(False)
                    while await self.guest.read():
                        pass

    def _details(self) -> dict[str, object]:
        name = self._opening.name if self._decrypted and self._opening else self._name
        return {"name": name, "address": str(self.to.address), "port": self.to.port}

    def _note_refusal(self, refusal: Refused) -> None:
        asked = {"name": self._opening.name} if self._opening and self._opening.name else {}
        self._note("refused", **self._details() | asked, reason=str(refusal))


def _mismatch(asked: str | None, allowed: str | None) -> str:
    return f"it asks for {asked or 'no site by name'} on a connection to {allowed}"
