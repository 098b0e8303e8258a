"""The HTTP proxies through which the host reaches the internet, if it has any."""

import base64
import contextlib
import hashlib
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv4Network
from urllib.parse import unquote_to_bytes, urlsplit

import h11

from box_hypervisor.errors import HypervisorError
from box_hypervisor.network import rules
from box_hypervisor.network.policy import Destination
from box_hypervisor.network.streams import SocketStream

HTTP_PORT = 80
STAND_INS = IPv4Network("198.18.0.0/15")


@dataclass(frozen=True)
class Proxy:
    host: str
    port: int
    headers: list[tuple[bytes, bytes]] = field(repr=False)

    async def tunnel(self, stream: SocketStream, target: str) -> None:
        """Turns a connection to the proxy into one to `target`."""
        talk = h11.Connection(h11.CLIENT)
        request = h11.Request(
            method="CONNECT", target=target, headers=[(b"Host", target.encode()), *self.headers]
        )
        await stream.write((talk.send(request) or b"") + (talk.send(h11.EndOfMessage()) or b""))
        try:
            while not isinstance(event := talk.next_event(), h11.Response):
                if event is h11.NEED_DATA:
                    talk.receive_data(await stream.read())
        except h11.ProtocolError:
            raise ConnectionError("the host's proxy gave no answer") from None
        if event.status_code >= 300:
            raise ConnectionError(f"the host's proxy answered {event.status_code}")
        stream.unread(talk.trailing_data[0])


class Proxies:
    def __init__(self, settings: Mapping[str, str]) -> None:
        """`settings` are as `urllib.request.getproxies` gives them."""
        self._http, self._https = (_proxy(scheme, settings.get(scheme)) for scheme in ("http", "https"))
        self._exceptions = settings.get("no", "")
        self._excepted_networks = []
        for entry in self._exceptions.split(","):
            with contextlib.suppress(ValueError):
                self._excepted_networks.append(IPv4Network(entry.strip(), strict=False))

    def choose(self, to: Destination) -> Proxy | None:
        proxy = self._http if to.port == HTTP_PORT else self._https
        if to.is_stand_in:
            return proxy or self._https or self._http
        if proxy is None or not to.is_public or any(to.address in each for each in self._excepted_networks):
            return None
        return None if self._is_excepted(f"{(to.address, *to.names)[-1]}:{to.port}") else proxy

    def stand_in(self, name: str) -> IPv4Address | None:
        """An address for a name that perhaps only the proxy can resolve. It is the same after a restart."""
        if not (self._https or self._http) or "." not in name or not rules.is_name(name):
            return None
        number = int.from_bytes(hashlib.sha256(name.encode()).digest())
        return None if self._is_excepted(name) else STAND_INS[number % STAND_INS.num_addresses]

    def _is_excepted(self, host: str) -> bool:
        return bool(urllib.request.proxy_bypass_environment(host, {"no": self._exceptions}))  # type: ignore[attr-defined]


def _proxy(scheme: str, url: str | None) -> Proxy | None:
    if not url:
        return None
    with contextlib.suppress(ValueError):
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme == "http" and parts.hostname:
            login = base64.b64encode(unquote_to_bytes(f"{parts.username}:{parts.password or ''}"))
            headers = [(b"Proxy-Authorization", b"Basic " + login)] if parts.username else []
            return Proxy(parts.hostname, parts.port or HTTP_PORT, headers)
    raise HypervisorError(
        f"Boxes cannot use the service's {scheme.upper()}_PROXY. Give it as http://[USER:PASSWORD@]HOST:PORT."
    )
