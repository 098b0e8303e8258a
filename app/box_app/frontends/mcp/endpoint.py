"""`/mcp`: the MCP tools over stateless streamable HTTP.

They call the API as any client does, with the caller's token, so its rights are checked in one place.
"""

import asyncio
import importlib
from typing import TYPE_CHECKING, Any

from litestar.enums import ScopeType
from litestar.types import ASGIApp, Receive, Scope, Send

if TYPE_CHECKING:
    from mcp.server import MCPServer

PATHS = ("/mcp", "/mcp/")
# Only browsers send an Origin. The Host header is no guide: a page that rebinds its name here chooses both.
LOCAL_ORIGINS = [
    f"{scheme}://{host}{port}"
    for scheme in ("http", "https")
    for host in ("localhost", "127.0.0.1", "[::1]")
    for port in ("", ":*")
]


class WithMcp:
    def __init__(self, app: ASGIApp, guarded: ASGIApp, max_body: int) -> None:
        """Other paths go to `app`. The tools call `guarded`, which checks tokens."""
        self._app = app
        self._guarded = guarded
        self._max_body = max_body
        self._server: MCPServer | None = None
        self._loading = asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != ScopeType.HTTP or scope["path"] not in PATHS:
            return await self._app(scope, receive, send)
        async with self._loading:
            server = self._server = self._server or await asyncio.to_thread(_load)
        from mcp.server.transport_security import TransportSecuritySettings

        from box_app.frontends.mcp.in_process import InProcessClient
        from box_client.mcp import tools

        server.streamable_http_app(
            stateless_http=True,
            max_request_body_size=self._max_body,
            # The service goes by many names.
            transport_security=TransportSecuritySettings(validate_host=False, allowed_origins=LOCAL_ORIGINS),
        )
        # That made a new manager. One for each request means that no task outlives its request.
        manager = server.session_manager
        asgi: tuple[Any, Any, Any] = (scope, receive, send)
        async with InProcessClient(self._guarded, scope) as client:
            previous = tools.caller.set(lambda: client)
            try:
                async with manager.run():
                    await manager.handle_request(*asgi)
            finally:
                tools.caller.reset(previous)


def _load() -> "MCPServer":
    """The library takes long to load and much memory, and many services never need it."""
    importlib.import_module("box_app.frontends.mcp.in_process")
    from box_client.mcp import tools

    return tools.create_server()
