"""Gets requests to an S3 server over links that are slow, drop connections or go silent."""

import asyncio
import contextlib
import os
import socket
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import aiohttp
import tenacity
from aiobotocore.config import AioConfig
from aiobotocore.session import get_session
from botocore import exceptions

from box_storage.buckets.s3_errors import code, status

T = TypeVar("T")

# A request may take any time, so long as its bytes keep moving.
SILENCE = 30
# A relay or tunnel can take a whole body at once and pass it on slowly, which looks like silence. So each
# large upload that times out makes later requests wait longer, until large uploads are quick again.
PATIENCES = (1, 4, 16, 64)
LARGE = 256 << 10
ATTEMPTS, THROTTLED_ATTEMPTS = 6, 10
BACKOFF = tenacity.wait_random_exponential(multiplier=0.125)
# R2 takes one write to a key in a second.
THROTTLED_BACKOFF = tenacity.wait_random_exponential(multiplier=1.25, min=1, max=8)
BROKEN_CONNECTION = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    aiohttp.ClientError,
    ConnectionError,
    TimeoutError,
)


class Transport:
    def __init__(self, endpoint: str | None) -> None:
        self._endpoint = endpoint
        self._session = get_session()
        self._clients: dict[int, Any] = {}
        self._patience = 0
        self._connecting = asyncio.Lock()
        self._cleanup = contextlib.AsyncExitStack()

    async def request(self, send: Callable[[Any], Awaitable[T]], size: int = 0) -> T:
        """Calls `send` with a client, and again after a passing failure. `size` is that of the upload."""

        def is_last(state: tenacity.RetryCallState) -> bool:
            if _is_silence(_failure(state)):  # A large upload goes back to its sender, to send fewer at once.
                return size >= LARGE or state.attempt_number >= 2
            return state.attempt_number >= (THROTTLED_ATTEMPTS if _is_throttled(state) else ATTEMPTS)

        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(_may_pass),
            stop=is_last,
            wait=lambda state: (THROTTLED_BACKOFF if _is_throttled(state) else BACKOFF)(state),
            reraise=True,
        )
        return await retrying(self._attempt, send, size)

    async def close(self) -> None:
        await self._cleanup.aclose()

    async def _attempt(self, send: Callable[[Any], Awaitable[T]], size: int) -> T:
        patience = self._patience
        client = await self._client(patience)
        began = time.monotonic()
        try:
            result = await send(client)
        except BROKEN_CONNECTION as error:
            if size >= LARGE and _is_silence(error):
                self._patience = min(patience + 1, len(PATIENCES) - 1)
            raise
        if size >= LARGE and patience and time.monotonic() - began < SILENCE * PATIENCES[patience - 1] / 4:
            self._patience = patience - 1
        return result

    async def _client(self, patience: int) -> Any:
        async with self._connecting:
            if patience not in self._clients:
                # botocore itself reads only AWS_DEFAULT_REGION.
                region = os.environ.get("AWS_REGION", "").strip() or None
                config = _config(SILENCE * PATIENCES[patience])
                opening = self._session.create_client(
                    "s3", region, endpoint_url=self._endpoint, config=config
                )
                client = await self._cleanup.enter_async_context(opening)
                client.meta.events.register("before-sign.s3", _adjust_headers)
                self._clients[patience] = client
        return self._clients[patience]


def _config(silence: float) -> AioConfig:
    def new_socket(address: Any) -> socket.socket:
        """aiohttp's timer starts once a body has been written. Until then, the kernel does the timing."""
        made = socket.socket(*address[:3])
        made.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(silence * 1000))
        made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, 16 << 10)  # So written means sent.
        return made

    return AioConfig(
        connector_args={"socket_factory": new_socket},
        connect_timeout=20,
        read_timeout=silence,
        # Its own retries leave out a 429, and a body that is cut short.
        retries={"mode": "standard", "total_max_attempts": 1},
        # No limit, so that a lease never waits for a connection behind chunks. Callers bound those.
        max_pool_connections=0,
        # Several other stores reject the checksum headers that botocore sends by default.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )


def _adjust_headers(request: Any, **_: object) -> None:
    # Nothing times the wait for a "100 Continue", and it costs a round trip.
    del request.headers["Expect"]
    # Tigris otherwise answers from the nearest region's copy, which may be stale. Other stores ignore it.
    if "X-Tigris-Consistent" not in request.headers:
        request.headers["X-Tigris-Consistent"] = "true"


def _may_pass(error: BaseException) -> bool:
    if isinstance(error, exceptions.ClientError):
        return status(error) in (408, 429, 500, 502, 503, 504) or code(error) == "RequestTimeout"
    return isinstance(error, BROKEN_CONNECTION)


def _is_silence(error: BaseException | None) -> bool:
    """botocore and aiohttp wrap the kernel's timeout in several ways."""
    while error and not isinstance(error, TimeoutError):
        error = error.__cause__ or error.__context__
    return error is not None


def _is_throttled(state: tenacity.RetryCallState) -> bool:
    return isinstance(error := _failure(state), exceptions.ClientError) and status(error) == 429


def _failure(state: tenacity.RetryCallState) -> BaseException | None:
    return state.outcome.exception() if state.outcome else None
