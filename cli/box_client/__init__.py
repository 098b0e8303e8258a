"""The Python SDK for Box, and the wire types of its API. Nothing here loads the service."""

import importlib
from typing import TYPE_CHECKING

from box_client import errors
from box_client.errors import BoxError

__all__ = [
    "AsyncBox",
    "AsyncClient",
    "AsyncProcess",
    "AsyncTunnel",
    "Box",
    "BoxError",
    "Client",
    "Process",
    "Tunnel",
    "errors",
    "types",
]

if TYPE_CHECKING:
    from box_client import types
    from box_client.box import AsyncBox, Box
    from box_client.client import AsyncClient, Client
    from box_client.process import AsyncProcess, Process
    from box_client.tunnel import AsyncTunnel, Tunnel
else:

    def __getattr__(name: str) -> object:
        # The service has no use for an HTTP client, nor `box exec` for most of the types.
        if name == "types":
            return importlib.import_module("box_client.types")
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module("box_client.client"), name)
