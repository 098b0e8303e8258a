"""The calls that open a WebSocket. Apart from `routes`, so that `box exec` need not load the whole SDK."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from box_client.base_types import ExecStart
from box_client.calls import Call
from box_client.names import box_route, segment
from box_client.transport import AsyncTransport, BlockingTransport, encode_request

if TYPE_CHECKING:
    from box_client.sockets import Event

T = TypeVar("T")
# Takes the socket, and whether the process has a terminal.
NewProcess = Callable[[Any, bool], T]


def start(name: str, request: ExecStart, new: NewProcess[T]) -> Call[T]:
    return _process(f"{box_route(name)}/exec?start=message", new, encode_request(request).decode())


def attach(name: str, id: str, new: NewProcess[T]) -> Call[T]:
    return _process(f"{box_route(name)}/sessions/{segment(id)}", new)


def _process(route: str, new: NewProcess[T], request: str | None = None) -> Call[T]:
    return OpenSocket(route, "session_info", lambda socket, session: new(socket, session["tty"]), request)


class OpenSocket(Call[T]):
    """Opens a WebSocket, sends `request`, and waits for the service's event of the type `greeting`.

    `wrap` makes the result from the socket and that event.
    """

    def __init__(
        self, route: str, greeting: str, wrap: Callable[[Any, "Event"], T], request: str | None = None
    ) -> None:
        self._opening = route, greeting, request
        self._wrap = wrap

    def run(self, transport: BlockingTransport) -> T:
        from box_client.sockets import BlockingSocket  # Most programs never need that library loaded.

        socket = BlockingSocket(transport)
        return self._wrap(socket, socket.open(*self._opening))

    async def run_async(self, transport: AsyncTransport) -> T:
        from box_client.sockets import AsyncSocket

        socket = AsyncSocket(transport)
        return self._wrap(socket, await socket.open(*self._opening))
