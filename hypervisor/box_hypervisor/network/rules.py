"""The rules of a policy, as people write them: a name, a wildcard or a network, and perhaps ports."""

import re
from dataclasses import dataclass
from ipaddress import IPv4Network

from box_hypervisor.network.addresses import is_wholly_private

MIRRORS = "mirrors"
ALL_PORTS = range(1, 65536)
MAX_NAME = 253
# A last label that is a number would make it an address, to some resolvers.
_NAME = re.compile(r"([a-z0-9_-]{1,63}\.)*(?!(\d+|0x[0-9a-f]*)\Z)[a-z0-9_-]{1,63}")
_FORMS = "Give a name, *.NAME, an IPv4 address or a network, with :PORT or :LOW-HIGH if you like"


class BadRule(ValueError):
    pass


def is_name(text: str) -> bool:
    return len(text) <= MAX_NAME and _NAME.fullmatch(text) is not None


@dataclass(frozen=True)
class NameRule:
    pattern: str
    ports: range = ALL_PORTS

    def __str__(self) -> str:
        return self.pattern + _ports_text(self.ports)

    @property
    def is_exact(self) -> bool:
        return not self.pattern.startswith("*")

    @property
    def precision(self) -> int:
        """Of two rules that match a name, the more precise decides."""
        return 2 * MAX_NAME if self.is_exact else len(self.pattern)

    def matches(self, name: str) -> bool:
        return name == self.pattern if self.is_exact else name.endswith(self.pattern[1:])


@dataclass(frozen=True)
class NetworkRule:
    network: IPv4Network
    ports: range = ALL_PORTS

    def __str__(self) -> str:
        return str(self.network).removesuffix("/32") + _ports_text(self.ports)

    @property
    def is_private(self) -> bool:
        """Only such a rule opens private addresses. One like 0.0.0.0/0 opens just its public part."""
        return is_wholly_private(self.network)


def parse(text: str, usual_ports: range = ALL_PORTS) -> NameRule | NetworkRule:
    target, colon, port_text = text.strip().lower().partition(":")
    if port_text.startswith("//"):
        raise BadRule(f"{text[:80]!r} is a URL. Give only its host, with :PORT if you like.")
    if ":" in port_text:
        raise BadRule(f"{text[:80]!r} is not a rule, and boxes have no IPv6. {_FORMS}.")
    ports = _ports(port_text, text) if colon else usual_ports
    if re.fullmatch(r"[0-9.]+(/[0-9]+)?", target):
        try:
            return NetworkRule(IPv4Network(target), ports)
        except ValueError as error:
            raise BadRule(f"{text[:80]!r} is not an address or a network: {str(error)[:120]}.") from None
    if not target.isascii():
        raise BadRule(f"{text[:80]!r} is not ASCII. Give an international name in its xn-- form.")
    target = target.removesuffix(".")
    if target != "*" and not is_name(target.removeprefix("*.")):
        raise BadRule(f"{text[:80]!r} is not a rule. {_FORMS}.")
    return NameRule(target, ports)


def _ports(text: str, rule: str) -> range:
    if match := re.fullmatch(r"([0-9]{1,5})(?:-([0-9]{1,5}))?", text):
        low, high = int(match[1]), int(match[2] or match[1])
        if 1 <= low <= high <= ALL_PORTS[-1]:
            return range(low, high + 1)
    raise BadRule(f"{rule[:80]!r} has no valid port. Give one from 1 to 65535, or a range such as 8000-8099.")


def _ports_text(ports: range) -> str:
    if ports == ALL_PORTS:
        return ""
    return f":{ports[0]}" if len(ports) == 1 else f":{ports[0]}-{ports[-1]}"
