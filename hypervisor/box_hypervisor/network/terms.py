"""What a relay is told about its box, and how it reports back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from box_hypervisor.network.neighbours import Neighbours
from box_hypervisor.network.policy import Policy
from box_hypervisor.network.proxies import Proxies
from box_hypervisor.network.swapping import Swapper


class PackageIndexes(Protocol):
    """Mirrors whose files may be on other hosts, which count as mirrors too. Only they know which."""

    async def file_hosts(self) -> list[str]:
        """Their URLs; none of an index while it cannot be asked."""


@dataclass(frozen=True)
class Terms:
    policy: Policy
    proxies: Proxies
    swapper: Swapper | None = None
    indexes: PackageIndexes | None = None
    # For a box that another host could be given: whether it may send anything at this moment.
    gate: Callable[[], bool] | None = None
    neighbours: Neighbours | None = None


class Note(Protocol):
    def __call__(self, kind: Any, /, **details: Any) -> None: ...
