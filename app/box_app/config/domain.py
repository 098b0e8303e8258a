"""Where boxes' URLs are: each on an origin of its own, under one domain."""

import re
from typing import NamedTuple

from box_client.errors import Invalid

LABEL = r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"
MAX_LABEL = 63


def port_and_rest(label: str) -> tuple[int, str] | None:
    """Of a label that starts as a port's does."""
    match = re.fullmatch(r"([1-9][0-9]{0,4})-(.+)", label)
    return (int(match[1]), match[2]) if match and int(match[1]) <= 65535 else None


class Domain(NamedTuple):
    name: str = "localhost"
    scheme: str = "http"
    port: int | None = None
    # Given as a URL, it says where a proxy in front of the service listens.
    is_proxied: bool = False

    @classmethod
    def parse(cls, text: str) -> "Domain":
        pattern = rf"(?:(https?)://)?(?:\*?\.)?((?:{LABEL}\.)*(?![0-9]+\b){LABEL})\.?(?::([0-9]{{1,5}}))?/?"
        match = re.fullmatch(pattern, text.lower())
        if match is None or int(match[3] or 0) > 65535:
            raise Invalid(f"{text!r} is not a domain. Give one such as boxes.example.com, or a URL of it.")
        port = int(match[3]) if match[3] else None
        return cls(match[2], match[1] or "http", port, is_proxied=bool(match[1] or port))

    def served_on(self, port: int, scheme: str = "http") -> "Domain":
        return self if self.is_proxied else self._replace(port=port, scheme=scheme)

    @property
    def authority(self) -> str:
        is_usual = self.port in (None, 443 if self.scheme == "https" else 80)
        return self.name if is_usual else f"{self.name}:{self.port}"

    def url_of(self, label: str) -> str:
        return f"{self.scheme}://{label}.{self.authority}"

    def label_in(self, host_header: str) -> str | None:
        """Anything under the domain counts, so that the API never answers on a box's origin."""
        host = host_header.lower().partition(":")[0].rstrip(".")
        return host.removesuffix(f".{self.name}") if host.endswith(f".{self.name}") else None

    def label_of(self, url: str) -> str | None:
        """None unless the scheme and the port are those of boxes' URLs too."""
        origin = "/".join(url.split("/", 3)[:3])
        label = self.label_in(origin.partition("//")[2])
        return label if label and origin == self.url_of(label) else None
