"""Answers a guest's DNS queries from the host's resolver."""

import socket
import time
from collections.abc import Iterable
from ipaddress import IPv4Address

import dns.asyncresolver
import dns.edns
import dns.exception
import dns.message
import dns.rcode
import dns.rdatatype
import dns.resolver
import dns.rrset

from box_hypervisor.network.address_book import AddressBook
from box_hypervisor.network.namespace import GATEWAY
from box_hypervisor.network.neighbours import is_neighbour
from box_hypervisor.network.policy import Refused
from box_hypervisor.network.terms import Note, Terms

ADDRESS_TTL = 30
# One look-up is several queries, and they are sent again when they are refused.
REPEAT_INTERVAL = 2


class Resolver:
    def __init__(self, book: AddressBook, note: Note) -> None:
        self._book = book
        self._note = note
        self._last_refusal = "", 0.0

    async def answer(self, packet: bytes, terms: Terms, *, over_tcp: bool) -> bytes | None:
        """Only the name and the type of the question leave the host."""
        try:
            query = dns.message.from_wire(packet)
            response = dns.message.make_response(query, recursion_available=True)
            (question,) = query.question
        except (dns.exception.DNSException, ValueError):
            return None
        name = question.name.to_text(omit_final_dot=True).lower()
        await _learn_file_hosts(terms, name)
        try:
            terms.policy.check_lookup(name)
            response.answer.extend(await self._records(name, question, terms))
        except Refused as refusal:
            self._note_refusal(name, refusal)
            if query.edns >= 0:
                response.use_edns(options=[dns.edns.EDEOption(dns.edns.EDECode.BLOCKED, str(refusal)[:200])])
            response.set_rcode(dns.rcode.REFUSED)
        except socket.gaierror as error:
            if error.errno != socket.EAI_NODATA:
                is_unknown = error.errno == socket.EAI_NONAME
                response.set_rcode(dns.rcode.NXDOMAIN if is_unknown else dns.rcode.SERVFAIL)
        except dns.resolver.NXDOMAIN:
            response.set_rcode(dns.rcode.NXDOMAIN)
        except (dns.exception.DNSException, OSError):
            response.set_rcode(dns.rcode.SERVFAIL)
        room = 65535 if over_tcp else max(query.payload, 512)
        return response.to_wire(max_size=room, prefer_truncation=True)

    async def _records(self, name: str, question: dns.rrset.RRset, terms: Terms) -> list[dns.rrset.RRset]:
        if question.rdtype == dns.rdatatype.A:
            addresses = await self._book.look_up(name, terms.proxies)
            if addresses != [terms.proxies.stand_in(name)]:  # That one only looks private.
                await _learn_file_hosts(terms, name, addresses)
            is_mirror = terms.policy.is_mirror(name)
            texts = [GATEWAY if is_mirror and address.is_loopback else str(address) for address in addresses]
            return [dns.rrset.from_text_list(question.name, ADDRESS_TTL, "IN", "A", texts)]
        if question.rdtype == dns.rdatatype.AAAA:  # Boxes have no IPv6, so nothing should try it.
            return []
        if is_neighbour(name):
            return []
        if question.rdtype == dns.rdatatype.HTTPS and (terms.policy.mode == "list" or terms.swapper):
            return []  # These tell a client how to hide the name that it asks for.
        found = await dns.asyncresolver.resolve(
            question.name.canonicalize(), question.rdtype, raise_on_no_answer=False
        )
        return found.response.answer

    def _note_refusal(self, name: str, refusal: Refused) -> None:
        last_name, noted_at = self._last_refusal
        if name != last_name or time.monotonic() - noted_at > REPEAT_INTERVAL:
            self._last_refusal = name, time.monotonic()
            self._note("refused", name=name, lookup=True, reason=str(refusal))


async def _learn_file_hosts(terms: Terms, name: str, addresses: Iterable[IPv4Address] = ()) -> None:
    if terms.indexes and terms.policy.needs_to_be_a_mirror(name, addresses):
        terms.policy.add_mirrors(await terms.indexes.file_hosts())
