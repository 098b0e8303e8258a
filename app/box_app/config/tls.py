"""How tokens are kept from crossing the network in the clear."""

import ssl

from box_app.config.settings import Settings
from box_client.errors import Invalid


def context_for(chosen: Settings) -> ssl.SSLContext | None:
    """None where plain HTTP is allowed."""
    if chosen.tls_cert is None:
        if chosen.tls_key:
            raise Invalid("BOX_TLS_KEY is set without BOX_TLS_CERT. Set both, or neither.")
        if chosen.listen.is_exposed and not chosen.plain_http:
            raise Invalid(
                "BOX_LISTEN is beyond loopback, so tokens would cross the network unencrypted. "
                "Set BOX_TLS_CERT=/path/to/cert.pem and BOX_TLS_KEY=/path/to/key.pem. "
                "If a proxy or a VPN encrypts the traffic, set BOX_PLAIN_HTTP=true."
            )
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(chosen.tls_cert, chosen.tls_key, password="")  # Never a prompt.
    except OSError as error:
        cause = (
            "they are not a PEM certificate and its unencrypted key"
            if isinstance(error, ssl.SSLError)
            else error.strerror
        )
        raise Invalid(f"BOX_TLS_CERT and BOX_TLS_KEY cannot be used: {cause}.") from None
    return context
