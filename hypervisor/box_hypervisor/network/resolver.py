"""Answers a guest's DNS queries from the host's resolver."""

import socket

import dns.asyncresolver
import dns.exception
import dns.flags
import dns.message
import dns.rcode
import dns.rdatatype
import dns.resolver
import dns.rrset

from box_hypervisor.network.policy import Policy

ADDRESS_TTL = 30


async def answer(packet: bytes, policy: Policy, *, over_tcp: bool) -> bytes | None:
    try:
        query = dns.message.from_wire(packet)
        response = dns.message.make_response(query, recursion_available=True)
        (question,) = query.question
    except (dns.exception.DNSException, ValueError):
        return None
    try:
        if question.rdtype == dns.rdatatype.A:
            addresses = await policy.answer(question.name.to_text(omit_final_dot=True).lower())
            texts = [str(address) for address in addresses]
            response.answer.append(dns.rrset.from_text_list(question.name, ADDRESS_TTL, "IN", "A", texts))
        elif question.rdtype != dns.rdatatype.AAAA:  # Boxes have no IPv6, so nothing should try it.
            found = await dns.asyncresolver.resolve(question.name, question.rdtype, raise_on_no_answer=False)
            response.answer.extend(found.response.answer)
    except socket.gaierror as error:
        if error.errno != socket.EAI_NODATA:
            response.set_rcode(dns.rcode.NXDOMAIN if error.errno == socket.EAI_NONAME else dns.rcode.SERVFAIL)
    except dns.resolver.NXDOMAIN:
        response.set_rcode(dns.rcode.NXDOMAIN)
    except (dns.exception.DNSException, OSError):
        response.set_rcode(dns.rcode.SERVFAIL)
    room = 65535 if over_tcp else max(query.payload, 512)
    return response.to_wire(max_size=room, prefer_truncation=True)
