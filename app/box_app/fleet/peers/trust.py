"""Mutual TLS between hosts, with no authority.

Each host makes a key that never leaves it, and lists its certificate in the database. It talks only to hosts
whose certificates are listed there, so removing a host shuts it out.
"""

import asyncio
import secrets
import ssl
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID
from msgspec import Struct

from box_app.fleet.tables.replica import Replica
from box_client.errors import Invalid
from box_storage import durable

# No host's clock can be wrong enough to matter.
VALIDITY = datetime(1970, 1, 2, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)


class Member(Struct, frozen=True):
    name: str
    certificate: bytes


class Trust:
    def __init__(self, key_file: Path, replica: Replica) -> None:
        if not key_file.exists():
            durable.write(key_file, _new_key_and_certificate())
        self.as_server, self.as_client = map(
            ssl.SSLContext, (ssl.PROTOCOL_TLS_SERVER, ssl.PROTOCOL_TLS_CLIENT)
        )
        try:
            own = x509.load_pem_x509_certificate(key_file.read_bytes())
            for context in (self.as_server, self.as_client):
                context.check_hostname, context.verify_mode = False, ssl.CERT_REQUIRED
                context.minimum_version = ssl.TLSVersion.TLSv1_3
                context.load_cert_chain(key_file)
        except (ValueError, ssl.SSLError):
            raise Invalid(f"{key_file} is damaged. Remove it to get a new one.") from None
        self.certificate = own.public_bytes(serialization.Encoding.DER)
        # By id.
        self.members: dict[str, Member] = {}
        self._replica = replica
        self._ids: dict[bytes, str] = {}
        replica.follow(self._follow)

    def host_behind(self, writer: asyncio.StreamWriter) -> str | None:
        """Its id, unless it is no longer in the fleet. A context cannot forget a certificate."""
        return self._ids.get(writer.get_extra_info("ssl_object").getpeercert(binary_form=True))

    def _follow(self) -> None:
        self.members = self._replica.all("host", Member)
        ids = {member.certificate: host_id for host_id, member in self.members.items()}
        for certificate in ids.keys() - self._ids.keys():
            for context in (self.as_server, self.as_client):
                context.load_verify_locations(cadata=certificate)
        self._ids = ids


def _new_key_and_certificate() -> bytes:
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"Box host {secrets.token_hex(8)}")])
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), *VALIDITY)
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return private + builder.sign(key, hashes.SHA256()).public_bytes(pem)
