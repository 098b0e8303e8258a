"""What a relay is told about its box, and how it reports back."""

from dataclasses import dataclass
from typing import Any, Protocol

from box_hypervisor.network.policy import Policy
from box_hypervisor.network.proxies import Proxies
from box_hypervisor.network.swapping import Swapper


class PackageIndex(Protocol):
    """A mirror whose files are on other hosts, which count as mirrors too. Only it knows which they are."""

    name: str

    async def file_hosts(self) -> list[str]:
        """Their URLs; none while it cannot be asked."""


@dataclass(frozen=True)
class Terms:
    policy: Policy
    proxies: Proxies
    swapper: Swapper | None = None
    index: PackageIndex | None = None


class Note(Protocol):
    def __call__(self, kind: Any, /, **details: Any) -> None: ...
