"""The blocking and the asynchronous client."""

from collections.abc import Callable
from typing import Any, Generic, Self, Unpack

from box_client import local, types
from box_client.box import AsyncBox, Box, BoxT, Settings
from box_client.calls import Awaited, Blocking, Call, call
from box_client.operations import FindOrCreate
from box_client.process import AsyncProcess, Process
from box_client.routes import ProcessT, Routes, TunnelT
from box_client.transport import AsyncTransport, BlockingTransport, Transport
from box_client.tunnel import AsyncTunnel, Tunnel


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
    def get_or_create(
        self,
        name: str,
        *,
        image: str | None = None,
        source: str | None = None,
        run: bool = False,
        network: types.NetworkPolicy | None = None,
        **settings: Unpack[Settings],
    ) -> Call[BoxT]:
        """A box that exists is left as it is. Callers that race all get the same one."""
        request = types.CreateBox(name=name, image=image, source=source, run=run, network=network, **settings)
        either = FindOrCreate(Routes.info(self, name), Routes.create(self, request))
        return either.then(lambda info: self.box(info.name))

    def _new_transport(self, endpoint: local.Endpoint) -> Transport:
        return BlockingTransport(endpoint) if isinstance(self, Blocking) else AsyncTransport(endpoint)


class Client(BaseClient[Box, Process, Tunnel], Blocking):
    """Threads may share one, and a forked process may go on using it."""

    _transport: BlockingTransport
    _new_box, _new_process, _new_tunnel = Box, Process, Tunnel

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(BaseClient[AsyncBox, AsyncProcess, AsyncTunnel], Awaited):
    """The same methods as `Client`, for asyncio."""

    _transport: AsyncTransport
    _new_box, _new_process, _new_tunnel = AsyncBox, AsyncProcess, AsyncTunnel

    async def close(self) -> None:
        await self._transport.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
