"""The blocking and the asynchronous client."""

import contextlib
import time
from collections.abc import Callable
from typing import Any, Generic, Unpack

from box_client import errors, local, types
from box_client.box import AsyncBox, Box, BoxT, Settings
from box_client.calls import AwaitedResource, BlockingResource, call
from box_client.process import AsyncProcess, Process
from box_client.routes import ProcessT, Routes, TunnelT
from box_client.transport import AsyncTransport, BlockingTransport, Transport
from box_client.tunnel import AsyncTunnel, Tunnel

# A name is taken a little before its box can be seen: for a fork, until its checkpoint is ready.
RIVAL_TIMEOUT = 60
RIVAL_INTERVAL = 0.2


class BaseClient(Routes[ProcessT, TunnelT], Generic[BoxT, ProcessT, TunnelT]):
    _new_box: Callable[[Any, str], BoxT]

    def __init__(self, url: str | local.Endpoint | None = None, token: str | None = None) -> None:
        """What is left out is found as the `box` command finds it."""
        self.endpoint = url if isinstance(url, local.Endpoint) else local.find_service(url, token)
        self._transport = self._new_transport(self.endpoint)
        self.host = self._transport.host

    def box(self, name: str) -> BoxT:
        """Asks the service nothing, so a box that does not exist raises NotFound at its first use."""
        return self._new_box(self, name.lower())

    @call
    async def get_or_create(
        self,
        name: str,
        *,
        image: str | None = None,
        source: str | None = None,
        run: bool = False,
        network: types.NetworkPolicy | None = None,
        **settings: Unpack[Settings],
    ) -> BoxT:
        """A box that exists is left as it is. Callers that race all get the same one."""
        request = types.CreateBox(name=name, image=image, source=source, run=run, network=network, **settings)
        deadline = time.monotonic() + RIVAL_TIMEOUT
        while True:
            with contextlib.suppress(errors.NotFound):
                return self.box((await Routes.info(self, name)).name)
            try:
                return self.box((await Routes.create(self, request)).name)
            except errors.NameTaken:
                if time.monotonic() > deadline:
                    raise
            await self._transport.pause(RIVAL_INTERVAL)

    @call
    async def close(self) -> None:
        await self._transport.close()

    def _new_transport(self, endpoint: local.Endpoint) -> Transport:
        return BlockingTransport(endpoint) if isinstance(self, Client) else AsyncTransport(endpoint)


class Client(BaseClient[Box, Process, Tunnel], BlockingResource):
    """Threads may share one."""

    _new_box, _new_process, _new_tunnel = Box, Process, Tunnel


class AsyncClient(BaseClient[AsyncBox, AsyncProcess, AsyncTunnel], AwaitedResource):
    """The same methods as `Client`, for asyncio."""

    _new_box, _new_process, _new_tunnel = AsyncBox, AsyncProcess, AsyncTunnel
