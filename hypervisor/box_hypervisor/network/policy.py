"""Where a box may connect, and which names it may look up. Nothing here touches the network."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address
from typing import Literal
from urllib.parse import urlsplit

from box_hypervisor.network import neighbours, rules
from box_hypervisor.network.addresses import LOOPBACK, is_public
from box_hypervisor.network.namespace import GATEWAY
from box_hypervisor.network.rules import MIRRORS, NameRule, NetworkRule

Mode = Literal["open", "off", "list"]
OFF = "the box's network is off"


class Refused(Exception):
    """Its text is the rule or the reason, which the guest may read too."""


@dataclass(frozen=True)
class Destination:
    address: IPv4Address
    port: int
    # Those known to resolve to the address, the latest last.
    names: tuple[str, ...] = ()
    is_the_host: bool = False
    # The address only stands for a name that the host's proxy will resolve.
    is_stand_in: bool = False

    @property
    def neighbour(self) -> str | None:
        """The name of another box, if the address stands for that."""
        names = (name for name in self.names if neighbours.is_neighbour(name))
        return next((name for name in names if neighbours.address_of(name) == self.address), None)

    @property
    def is_public(self) -> bool:
        return self.is_stand_in or (is_public(self.address) and not self.is_the_host)


def as_seen_from_guest(url: str) -> str:
    """A mirror on the host's loopback is reached at the gateway's address."""
    parts = urlsplit(url)
    if parts.hostname not in ("localhost", str(LOOPBACK)):
        return url
    return parts._replace(netloc=GATEWAY + (f":{parts.port}" if parts.port else "")).geturl()


class Policy:
    def __init__(
        self, mode: Mode, allow: Sequence[str] = (), deny: Sequence[str] = (), mirror_urls: Iterable[str] = ()
    ) -> None:
        self.mode = mode
        allowed = [rules.parse(text) for text in allow if text != MIRRORS and mode != "off"]
        named = [rule for rule in allowed if isinstance(rule, NameRule)]
        self._names = [rule for rule in named if not neighbours.is_neighbour(rule.pattern)]
        # No other rule leads to a box, not even `*`.
        self._neighbours = [rule for rule in named if neighbours.box_named(rule.pattern)]
        self._networks = [rule for rule in allowed if isinstance(rule, NetworkRule)]
        self._denied = [NameRule(pattern) for pattern in deny if mode == "list"]
        self._has_mirrors = mode == "open" or (mode == "list" and MIRRORS in allow)
        self._mirrors: set[tuple[str, int]] = set()
        self.add_mirrors(mirror_urls)

    def add_mirrors(self, urls: Iterable[str]) -> None:
        self._mirrors |= {_endpoint(url) for url in urls if self._has_mirrors}

    def needs_to_be_a_mirror(self, name: str, addresses: Iterable[IPv4Address] = ()) -> bool:
        """Whether the name, or an address of it, is out of reach unless it turns out to be a mirror."""
        if neighbours.is_neighbour(name):
            return False
        is_unlisted = self.mode == "list" and not self._rules(name)
        is_private = any(not (is_public(each) or each.is_loopback) for each in addresses)
        return self._has_mirrors and not self.is_mirror(name) and (is_unlisted or is_private)

    @property
    def opens_private_addresses(self) -> bool:
        return any(rule.is_private for rule in self._networks)

    def check_lookup(self, name: str) -> None:
        if self.mode == "off":
            raise Refused(OFF)
        if neighbours.is_neighbour(name):
            return  # Its address is made up, so the answer says nothing of whether there is such a box.
        if self.mode == "list" and not (rules.is_name(name) and (self._rules(name) or self.is_mirror(name))):
            raise Refused(self._why_not(name))

    def permit(self, to: Destination) -> tuple[str, ...]:
        """The names that the connection may ask for; none if its address is enough. Raises Refused."""
        if self.mode == "off":
            raise Refused(OFF)
        if host := to.neighbour:
            if any(rule.pattern == host and to.port in rule.ports for rule in self._neighbours):
                return ()
            raise Refused(f"no rule allows {host}:{to.port}")
        if self.mode == "open" and to.is_public:
            return ()
        for rule in self._networks:
            if to.port in rule.ports and to.address in rule.network and (rule.is_private or to.is_public):
                return ()
        if (str(to.address), to.port) in self._mirrors:
            return ()
        mirrors = self.mirror_names(to.port)
        if names := tuple(
            name
            for name in to.names
            if name in mirrors or (to.is_public and any(to.port in rule.ports for rule in self._rules(name)))
        ):
            return names if self.mode == "list" else ()
        if to.is_the_host:
            raise Refused(f"{to.address} is the box's own host")
        if not to.is_public:
            raise Refused(f"{to.address} is not a public address, and no rule opens {to.address}:{to.port}")
        if to.names:
            raise Refused(self._why_not(to.names[-1], to.port))
        raise Refused(f"no rule allows {to.address}:{to.port}, and no allowed name resolved to that address")

    def neighbours_at(self, address: IPv4Address) -> tuple[str, ...]:
        hosts = {rule.pattern for rule in self._neighbours} if address in neighbours.ADDRESSES else ()
        return tuple(host for host in hosts if neighbours.address_of(host) == address)

    def is_mirror(self, name: str) -> bool:
        return any(name == mirror for mirror, _ in self._mirrors) and NameRule(name) not in self._denied

    def mirror_names(self, port: int) -> list[str]:
        return [
            name
            for name, its in self._mirrors
            if its == port and rules.is_name(name) and self.is_mirror(name)
        ]

    def exact_names(self, port: int) -> list[str]:
        patterns = {rule.pattern for rule in self._names if rule.is_exact and port in rule.ports}
        return [name for name in patterns if self._rules(name)]

    def is_within(self, bound: "Policy") -> bool:
        """Whether it allows nothing that `bound` does not, whatever the mirrors are. Other boxes aside."""
        if self.mode == "open" and bound.mode != "open":
            return False
        if self._has_mirrors and not (
            bound._has_mirrors and all(rule in self._denied for rule in bound._denied if rule.is_exact)
        ):
            return False
        if not all(_covers(bound._ports_of(rule), rule.ports) for rule in self._networks):
            return False
        # Each pattern, read as a name, stands for all the names that no more precise pattern matches.
        samples = {rule.pattern for each in (self, bound) for rule in (*each._names, *each._denied)}
        return bound.mode == "open" or all(
            _covers([wide.ports for wide in bound._rules(name)], rule.ports)
            for name in samples
            for rule in self._rules(name)
        )

    def _ports_of(self, narrow: NetworkRule) -> list[range]:
        if self.mode == "open" and not narrow.is_private:
            return [rules.ALL_PORTS]
        return [
            rule.ports
            for rule in self._networks
            if rule.is_private == narrow.is_private and narrow.network.subnet_of(rule.network)
        ]

    def _denial(self, name: str) -> NameRule | None:
        matching = (rule for rule in self._denied if rule.matches(name))
        return max(matching, key=lambda rule: rule.precision, default=None)

    def _rules(self, name: str) -> list[NameRule]:
        """Those that allow the name."""
        least = denial.precision if (denial := self._denial(name)) else 0
        return [rule for rule in self._names if rule.matches(name) and rule.precision > least]

    def _why_not(self, name: str, port: int | None = None) -> str:
        if (denial := self._denial(name)) and not self._rules(name):
            return f"the rule {denial} denies {name}"
        return f"no rule allows {name}" + (f":{port}" if port else "")


def _endpoint(url: str) -> tuple[str, int]:
    parts = urlsplit(url)
    host = str(LOOPBACK) if parts.hostname == "localhost" else parts.hostname or ""
    return host, parts.port or (443 if parts.scheme == "https" else 80)


def _covers(wide: Collection[range], narrow: range) -> bool:
    reached = narrow.start
    for ports in sorted(wide, key=lambda ports: ports.start):
        if ports.start <= reached:
            reached = max(reached, ports.stop)
    return reached >= narrow.stop
