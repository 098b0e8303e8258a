"""A blocking client for the HTTP API."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import quote, urlsplit

import httpx
import msgspec

from box_client import errors, local, types

if TYPE_CHECKING:
    from box_client.process import Process

T = TypeVar("T")


class Client:
    def __init__(self, endpoint: local.Endpoint | None = None) -> None:
        self.endpoint = endpoint = endpoint or local.find_service()
        try:
            parts = urlsplit(endpoint.url)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError
        except ValueError:
            raise errors.Invalid(f"{endpoint.url!r} is not a URL. Give one like http://HOST:7070.") from None
        if not (endpoint.token.isascii() and endpoint.token.isprintable() and endpoint.token):
            raise errors.Unauthorized("That is not a token. `box token create NAME` makes one.")
        self.host = parts.hostname
        self._is_loopback = self.host in ("localhost", "127.0.0.1", "::1")
        self._http = httpx.Client(
            base_url=endpoint.url,
            headers={"Authorization": f"Bearer {endpoint.token}"},
            # A first create builds images, and a command runs for as long as it likes.
            timeout=httpx.Timeout(None, connect=10),
            verify=parts.scheme == "https",  # Loading authorities is slow, and plain HTTP needs none.
            trust_env=not self._is_loopback,
        )

    def status(self) -> types.Status:
        return self._call("GET", "/v1/status", types.Status)

    def progress(self) -> list[str]:
        return self._call("GET", "/v1/progress", list[str])

    def create(self, request: types.CreateBox) -> types.BoxInfo:
        return self._call("POST", "/v1/boxes", types.BoxInfo, request)

    def boxes(self) -> list[types.BoxInfo]:
        return self._call("GET", "/v1/boxes", list[types.BoxInfo])

    def info(self, name: str) -> types.BoxInfo:
        return self._call("GET", _box(name), types.BoxInfo)

    def change(self, name: str, settings: types.BoxSettings) -> types.BoxInfo:
        return self._call("PATCH", _box(name), types.BoxInfo, settings)

    def fork(self, name: str, request: types.Fork) -> list[types.BoxInfo]:
        return self._call("POST", f"{_box(name)}/fork", list[types.BoxInfo], request)

    def delete(self, name: str, *, purge: bool = False) -> None:
        self._send("DELETE", _box(name), purge=purge or None)

    def archive(self, name: str, *, force: bool = False) -> types.BoxInfo:
        return self._call("POST", f"{_box(name)}/archive", types.BoxInfo, force=force or None)

    def sleep(self, name: str, *, force: bool = False) -> types.BoxInfo:
        return self._call("POST", f"{_box(name)}/sleep", types.BoxInfo, force=force or None)

    def wake(self, name: str) -> types.BoxInfo:
        return self._call("POST", f"{_box(name)}/wake", types.BoxInfo)

    def stop(self, name: str) -> types.BoxInfo:
        return self._call("POST", f"{_box(name)}/stop", types.BoxInfo)

    def restart(self, name: str) -> types.BoxInfo:
        return self._call("POST", f"{_box(name)}/restart", types.BoxInfo)

    def hold(self, name: str, duration: float | str) -> types.BoxInfo:
        return self._call("POST", f"{_box(name)}/hold", types.BoxInfo, types.Hold(duration=duration))

    def run(self, name: str, request: types.ExecRequest) -> types.ExecResult:
        return self._call("POST", f"{_box(name)}/exec", types.ExecResult, request)

    def start(self, name: str, request: types.ExecStart) -> "Process":
        from box_client.process import Process  # Most commands never need WebSockets loaded.

        return Process(self.endpoint, f"{_box(name)}/exec", request, use_proxy=not self._is_loopback)

    def stat(
        self, name: str, path: str, user: str | None = None, checkpoint: str | None = None
    ) -> types.FileInfo:
        return self._call(
            "GET", f"{_box(name)}/stat", types.FileInfo, path=path, user=user, checkpoint=checkpoint
        )

    def read_file(
        self, name: str, path: str, user: str | None = None, checkpoint: str | None = None
    ) -> Iterator[bytes]:
        return self._download(f"{_box(name)}/files", path=path, user=user, checkpoint=checkpoint)

    def write_file(
        self, name: str, path: str, data: Iterable[bytes], mode: int | None = None, user: str | None = None
    ) -> None:
        self._send(
            "PUT",
            f"{_box(name)}/files",
            data,
            path=path,
            user=user,
            mode=None if mode is None else f"{mode:o}",
        )

    def read_folder(
        self, name: str, path: str, user: str | None = None, checkpoint: str | None = None
    ) -> Iterator[bytes]:
        """A tar archive of what the folder holds."""
        began = False
        try:
            for data in self._download(f"{_box(name)}/folders", path=path, user=user, checkpoint=checkpoint):
                began = True
                yield data
        except errors.Unreachable:
            if not began:
                raise
            raise errors.Forbidden(
                f"{name}:{path} was not copied whole. Either the connection broke, or something in it "
                "cannot be read: for that, try --user root."
            ) from None

    def write_folder(self, name: str, path: str, archive: Iterable[bytes], user: str | None = None) -> None:
        self._send("PUT", f"{_box(name)}/folders", archive, path=path, user=user)

    def checkpoint(
        self, name: str, comment: str = "", *, memory: bool = False, wait: bool = False
    ) -> types.CheckpointInfo:
        request = types.CreateCheckpoint(comment=comment, memory=memory, wait=wait)
        return self._call("POST", f"{_box(name)}/checkpoints", types.CheckpointInfo, request)

    def history(self, name: str) -> list[types.CheckpointInfo]:
        return self._call("GET", f"{_box(name)}/checkpoints", list[types.CheckpointInfo])

    def restore(self, name: str, checkpoint: str, *, disk_only: bool = False) -> types.Restored:
        route = f"{_box(name)}/checkpoints/{_segment(checkpoint)}/restore"
        return self._call("POST", route, types.Restored, disk_only=disk_only or None)

    def forget(self, name: str, checkpoint: str) -> None:
        self._send("DELETE", f"{_box(name)}/checkpoints/{_segment(checkpoint)}")

    def diff(self, name: str, earlier: str, later: str | None = None, path: str | None = None) -> types.Diff:
        return self._call(
            "GET", f"{_box(name)}/checkpoints/{_segment(earlier)}/diff", types.Diff, to=later, path=path
        )

    def verify(self, *, read_data: bool = False) -> types.Verified:
        return self._call("POST", "/v1/verify", types.Verified, types.Verify(read_data=read_data))

    def prune(self) -> types.Pruned:
        return self._call("POST", "/v1/prune", types.Pruned)

    def recover(self, request: types.Recover) -> types.Recovered:
        return self._call("POST", "/v1/recover", types.Recovered, request)

    def add_keys(self, text: str) -> list[types.KeyInfo]:
        return self._call("POST", "/v1/keys", list[types.KeyInfo], types.AddKeys(keys=text))

    def keys(self) -> list[types.KeyInfo]:
        return self._call("GET", "/v1/keys", list[types.KeyInfo])

    def remove_key(self, fingerprint_or_comment: str) -> None:
        self._send("DELETE", "/v1/keys", key=fingerprint_or_comment)

    def create_token(self, name: str) -> types.NewToken:
        return self._call("POST", "/v1/tokens", types.NewToken, types.CreateToken(name=name))

    def tokens(self) -> list[types.TokenInfo]:
        return self._call("GET", "/v1/tokens", list[types.TokenInfo])

    def revoke_token(self, name: str) -> None:
        self._send("DELETE", f"/v1/tokens/{_segment(name)}")

    def close(self) -> None:
        self._http.close()

    def _call(self, method: str, route: str, kind: type[T], body: object = None, /, **query: Any) -> T:
        with self._translating_errors():
            answer = self._send(method, route, None if body is None else msgspec.json.encode(body), **query)
            return msgspec.json.decode(answer, type=kind)

    def _send(
        self, method: str, route: str, content: bytes | Iterable[bytes] | None = None, /, **query: Any
    ) -> bytes:
        with self._request(method, route, content, query) as response:
            return response.read()

    def _download(self, route: str, /, **query: Any) -> Iterator[bytes]:
        with self._request("GET", route, None, query) as response:
            yield from response.iter_raw()

    @contextlib.contextmanager
    def _request(
        self, method: str, route: str, content: bytes | Iterable[bytes] | None, query: dict[str, Any]
    ) -> Iterator[httpx.Response]:
        given = {key: value for key, value in query.items() if value is not None}
        with (
            self._translating_errors(),
            self._http.stream(method, route, content=content, params=given) as response,
        ):
            if not response.is_success:
                body = msgspec.json.decode(response.read(), type=types.ErrorBody)
                raise errors.from_code(body.error, body.message)
            yield response

    @contextlib.contextmanager
    def _translating_errors(self) -> Iterator[None]:
        url = self.endpoint.url
        try:
            yield
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise errors.Unreachable(
                f"The service is not running at {url} ({error}). {local.NOT_RUNNING}"
            ) from None
        except httpx.TransportError as error:
            raise errors.Unreachable(f"The answer from {url} broke off: {error}") from None
        except msgspec.DecodeError:
            raise errors.Unreachable(f"What answers at {url} is not Box. Check BOX_URL.") from None
        except UnicodeEncodeError:
            raise errors.Invalid("Names, commands and paths must be valid UTF-8.") from None


def _box(name: str) -> str:
    return f"/v1/boxes/{_segment(name)}"


def _segment(text: str) -> str:
    # Routers decode these before they match, however they are quoted.
    if text.strip(".") == "" or "/" in text:
        raise errors.Invalid(f"{text!r} is not a name. Names have letters, digits and hyphens.")
    return quote(text, safe="")
