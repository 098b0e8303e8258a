"""A command that is running in a box, over the exec WebSocket."""

import contextlib
import json
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.sync.client import connect

from box_client import errors, local, types
from box_client import exec_framing as framing


class Output(NamedTuple):
    data: bytes
    is_stderr: bool


class Process:
    """One thread may write while another reads `output`."""

    def __init__(
        self, endpoint: local.Endpoint, route: str, request: types.ExecStart, use_proxy: bool
    ) -> None:
        self.exit_code: int | None = None
        self._is_terminal = request.tty
        try:
            start = msgspec.json.encode(request).decode()
            connecting = connect(
                f"ws{endpoint.url.removeprefix('http')}{route}?start=message",
                additional_headers={"Authorization": f"Bearer {endpoint.token}"},
                compression=None,
                proxy=True if use_proxy else None,
                ping_interval=None,  # A reader may stall for as long as it likes.
                close_timeout=1,
            )
            self._socket = connecting.__enter__()  # `close` does not wait for the peer, as leaving it would.
        except UnicodeEncodeError:
            raise errors.Invalid("Commands must be valid UTF-8.") from None
        except InvalidStatus as refusal:
            raise _explain(endpoint, refusal.response.body) from None
        except (OSError, WebSocketException) as error:
            message = f"The service is not running at {endpoint.url} ({error}). {local.NOT_RUNNING}"
            raise errors.Unreachable(message) from None
        self._send(start)

    def write(self, data: bytes) -> bool:
        """Returns False once the command has gone."""
        return self._send(data if self._is_terminal else framing.STDIN + data)

    def close_stdin(self) -> None:
        self._send(b"\x04" if self._is_terminal else framing.STDIN_END)

    def signal(self, name: str) -> None:
        self._send(json.dumps({"type": "signal", "signal": name}))

    def resize(self, rows: int, columns: int) -> None:
        self._send(json.dumps({"type": "resize", "rows": rows, "cols": columns}))

    def output(self) -> Iterator[Output]:
        """Ends when the command does, with `exit_code` set."""
        with contextlib.suppress(ConnectionClosed):
            for message in self._socket:
                if isinstance(message, str):
                    event = json.loads(message)
                    if event["type"] == "error":
                        raise errors.from_code(event["error"], event["message"])
                    if event["type"] == "exit":
                        self.exit_code = event["exit_code"]
                        return
                elif self._is_terminal:
                    yield Output(message, False)
                elif message[:1] in (framing.STDOUT, framing.STDERR):
                    yield Output(message[1:], message[:1] == framing.STDERR)
        raise errors.Unreachable("The connection to the service was lost before the command ended.")

    def close(self) -> None:
        """Hangs up the command, if it is still running."""
        self._socket.close_socket()

    def _send(self, message: str | bytes) -> bool:
        try:
            self._socket.send(message)
        except ConnectionClosed:
            return False
        return True


def _explain(endpoint: local.Endpoint, body: bytes | bytearray) -> errors.BoxError:
    try:
        refusal = msgspec.json.decode(body, type=types.ErrorBody)
    except msgspec.DecodeError:
        return errors.Unreachable(f"What answers at {endpoint.url} is not Box. Check BOX_URL.")
    return errors.from_code(refusal.error, refusal.message)
