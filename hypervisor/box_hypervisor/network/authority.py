"""The certificate authority that lets the service answer, to one box, for the hosts of its secrets."""

import functools
import secrets
import ssl
from datetime import UTC, datetime, timedelta
from os import memfd_create

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

LIFETIME = timedelta(days=30 * 365)
CLOCK_SLACK = timedelta(days=2)
PEM = serialization.Encoding.PEM


def create() -> tuple[str, str]:
    """A new authority's certificate and key, as PEM."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = _name(f"Box secrets {secrets.token_hex(4)}")
    signs_only = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    certificate = (
        _begin(name, key, name)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(signs_only, critical=True)
        .sign(key, hashes.SHA256())
    )
    return certificate.public_bytes(PEM).decode(), _pem(key).decode()


@functools.lru_cache(256)
def server_context(certificate: str, key: str, host: str) -> ssl.SSLContext:
    issuer = x509.load_pem_x509_certificate(certificate.encode()).subject
    signer = serialization.load_pem_private_key(key.encode(), None)
    assert isinstance(signer, ec.EllipticCurvePrivateKey)
    own_key = ec.generate_private_key(ec.SECP256R1())
    issued = (
        _begin(_name(host[-64:]), own_key, issuer)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False
        )
        .sign(signer, hashes.SHA256())
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["http/1.1"])
    with open(memfd_create("certificate"), "wb", buffering=0) as file:  # `ssl` reads keys only from files.
        file.write(issued.public_bytes(PEM) + _pem(own_key))
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
    return context


def _begin(subject: x509.Name, key: ec.EllipticCurvePrivateKey, issuer: x509.Name) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return x509.CertificateBuilder(
        issuer, subject, key.public_key(), x509.random_serial_number(), now - CLOCK_SLACK, now + LIFETIME
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
