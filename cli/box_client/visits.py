"""Requests to a box's URL. They go to the service's own address, so the URL's name need not resolve."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypedDict
from urllib.parse import urlsplit

from box_client import errors
from box_client.calls import Call
from box_client.transport import AsyncTransport, BlockingTransport, Transport

if TYPE_CHECKING:
    import httpx


class RequestOptions(TypedDict, total=False):
    """As httpx takes them."""

    params: Mapping[str, Any]
    headers: Mapping[str, str]
    content: str | bytes
    data: Mapping[str, Any]
    files: Mapping[str, Any]
    json: Any
    timeout: float


class Visit(Call["httpx.Response"]):
    def __init__(self, url: Call[str], method: str, path: str, options: RequestOptions) -> None:
        if not path.startswith("/"):
            raise errors.Invalid(f"{path[:80]!r} is not a path. Give one that starts with a slash.")
        self._url = url
        self._method = method
        self._path = path
        self._options = options

    def run(self, transport: BlockingTransport) -> "httpx.Response":
        return transport.visit(self._arguments(transport, self._url.run(transport)))

    async def run_async(self, transport: AsyncTransport) -> "httpx.Response":
        return await transport.visit(self._arguments(transport, await self._url.run_async(transport)))

    def _arguments(self, transport: Transport, url: str) -> dict[str, Any]:
        given = {name.lower(): value for name, value in self._options.get("headers", {}).items()}
        # The API takes no token from this header, so a proxy that drops the Host cannot make a call of it.
        headers = given | {"host": urlsplit(url).netloc, "x-box-token": transport.endpoint.token}
        target = transport.endpoint.url.rstrip("/") + self._path
        return {**self._options, "method": self._method, "url": target, "headers": headers}
