"""What a relay is told about its box, and how it reports back."""

from dataclasses import dataclass
from typing import Any, Protocol

from box_hypervisor.network.policy import Policy
from box_hypervisor.network.proxies import Proxies
from box_hypervisor.network.swapping import Swapper


@dataclass(frozen=True)
class Terms:
    policy: Policy
    proxies: Proxies
    swapper: Swapper | None = None


class Note(Protocol):
    def __call__(self, kind: Any, /, **details: Any) -> None: ...
