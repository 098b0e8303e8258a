"""Speaks Jupyter's protocol to a kernel. Importing this takes seconds on an emulated CPU."""

import contextlib
import queue
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import zmq.asyncio
from jupyter_client.asynchronous.client import AsyncKernelClient

Content = dict[str, Any]
# A kernel answers before it says that it is idle, unless an interrupt made it forget to.
ANSWER_DEADLINE = 2

_sockets = zmq.asyncio.Context()
# What a slow client has yet to read waits in the kernel.
_sockets.setsockopt(zmq.RCVHWM, 4)


class Channels:
    def __init__(self, connection_file: Path) -> None:
        self._client = AsyncKernelClient(context=_sockets)
        self._client.load_connection_file(str(connection_file))
        # No heartbeat, which would wake the CPU every second.
        self._client.start_channels(stdin=False, hb=False)

    async def greet(self) -> None:
        """Returns once broadcasts arrive. Those sent before the subscription took hold are lost."""
        while True:
            self._client.kernel_info()
            await self._client.get_shell_msg()
            with contextlib.suppress(queue.Empty):
                await self._client.get_iopub_msg(timeout=0.2)
                return

    async def execute(
        self, code: str, relay: Callable[[str, Content], Awaitable[None]] | None
    ) -> Content | None:
        """Silently, if there is no `relay`. Returns the kernel's answer if the code failed."""
        asked = self._client.execute(
            code,
            silent=relay is None,
            store_history=relay is not None,
            allow_stdin=False,
            stop_on_error=False,
        )
        while True:
            message = await self._client.get_iopub_msg()
            if message["parent_header"].get("msg_id") != asked:
                continue
            if message["msg_type"] == "status" and message["content"]["execution_state"] == "idle":
                break
            if relay:
                await relay(message["msg_type"], message["content"])
        with contextlib.suppress(queue.Empty):
            while True:
                message = await self._client.get_shell_msg(timeout=ANSWER_DEADLINE)
                if message["parent_header"].get("msg_id") == asked:
                    return message["content"] if message["content"]["status"] == "error" else None
        return None

    def interrupt(self) -> None:
        self._client.control_channel.send(self._client.session.msg("interrupt_request", {}))

    def close(self) -> None:
        # Not with stop_channels, which would first make the two that were left out.
        for channel in (self._client.shell_channel, self._client.iopub_channel, self._client.control_channel):
            channel.stop()
