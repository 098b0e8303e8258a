"""Puts secrets in the place of their placeholders, in requests that are on their way to a bound host."""

import base64
import binascii
import contextlib
import hashlib
import ssl
from collections.abc import Sequence
from dataclasses import dataclass, field
from urllib.parse import quote_from_bytes

import h11

from box_hypervisor.network import authority, rules
from box_hypervisor.network.exchanges import Headers, changed
from box_hypervisor.network.policy import Refused
from box_hypervisor.network.rules import NameRule

USUAL_PORTS = range(443, 444)
# Where servers repeat the URL that they were asked for.
URL_HEADERS = (b"location", b"content-location", b"link", b"refresh")
ECHOING_METHODS = (b"TRACE", b"TRACK")


def placeholder(name: str) -> str:
    """The same in every box and for every value, so that one in a file or a process never goes stale."""
    return f"box-secret-{hashlib.sha256(name.encode()).hexdigest()[:32]}"


def host_rule(text: str) -> NameRule:
    rule = rules.parse(text, USUAL_PORTS)
    if not isinstance(rule, NameRule) or not (rule.is_exact or rule.pattern.count(".") > 1):
        raise rules.BadRule(
            f"A secret cannot be bound to {text[:80]!r}. Give a name, or one like *.example.com."
        )
    return rule


@dataclass(frozen=True)
class Binding:
    name: str
    hosts: Sequence[NameRule]
    header: str | None  # None for the URL.
    value: bytes | None = field(repr=False)  # None if this host does not have it.

    def applies_to(self, host: str, port: int) -> bool:
        return any(rule.matches(host) and port in rule.ports for rule in self.hosts)


@dataclass(frozen=True)
class Swapper:
    bindings: Sequence[Binding]
    certificate: str
    key: str = field(repr=False)
    # Verifies the real hosts.
    client_context: ssl.SSLContext

    def watches(self, port: int) -> bool:
        return any(port in rule.ports for binding in self.bindings for rule in binding.hosts)

    def bound_to(self, host: str, port: int) -> list[Binding]:
        return [binding for binding in self.bindings if binding.applies_to(host, port)]

    def server_context(self, host: str) -> ssl.SSLContext:
        return authority.server_context(self.certificate, self.key, host)


def swap(request: h11.Request, bindings: Sequence[Binding]) -> tuple[h11.Request, list[Binding]]:
    """The request to send, and the secrets that it now holds."""
    target, headers, used = request.target, list(request.headers.raw_items()), []
    for binding in bindings:
        before, mark, value = (target, headers), placeholder(binding.name).encode(), binding.value or b""
        if binding.header is None:
            target = target.replace(mark, _for_url(value))
        else:
            wanted = binding.header.lower().encode()
            headers = [
                (name, _in_header(text, mark, value) if name.lower() == wanted else text)
                for name, text in headers
            ]
        if (target, headers) != before:
            if binding.value is None:
                raise Refused(f"this host lacks the value of {binding.name}: its owner must set it again")
            used.append(binding)
    if used and request.method.upper() in ECHOING_METHODS:
        raise Refused("TRACE would send the secret back")
    return changed(request, target, headers), used


def conceal(headers: Headers, bindings: Sequence[Binding]) -> Headers:
    """Takes secrets back out of a response's links, such as a redirect that only adds a slash."""
    for binding in bindings:
        if binding.header is None and (value := binding.value):
            mark = placeholder(binding.name).encode()
            for form in (_for_url(value), quote_from_bytes(value, safe="").encode(), value):
                headers = [
                    (name, text.replace(form, mark) if name.lower() in URL_HEADERS else text)
                    for name, text in headers
                ]
    return headers


def _for_url(value: bytes) -> bytes:
    return quote_from_bytes(value, safe=":").encode()


def _in_header(text: bytes, mark: bytes, value: bytes) -> bytes:
    scheme, _, encoded = text.partition(b" ")
    if scheme.lower() == b"basic":
        with contextlib.suppress(binascii.Error):
            if mark in (login := base64.b64decode(encoded.strip(), validate=True)):
                return b"%s %s" % (scheme, base64.b64encode(login.replace(mark, value)))
    return text.replace(mark, value)
