"""A handle on one box, for everyday work with plain arguments."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Generic, TypedDict, TypeVar, Unpack, cast

from box_client import types
from box_client.calls import Awaited, Blocking, Call, Stream, call, stream
from box_client.operations import Joined
from box_client.process import AsyncProcess, Process
from box_client.routes import ProcessT, Routes, TunnelT
from box_client.transport import Bytes, Content
from box_client.tunnel import AsyncTunnel, Tunnel
from box_client.visits import RequestOptions

if TYPE_CHECKING:
    import httpx

BoxT = TypeVar("BoxT")


class Settings(TypedDict, total=False):
    """The fields of `types.BoxSettings`."""

    memory: int | str
    cpus: int
    disk: int | str
    idle: float | str
    public: bool
    http_port: int
    before_sleep: str
    after_wake: str
    labels: list[str]
    env: dict[str, str | None]
    env_templates: list[tuple[str, str]]


class BaseBox(Generic[BoxT, ProcessT, TunnelT]):
    def __init__(self, client: Routes[Any, Any], name: str) -> None:
        self.name = name
        self._client = client
        self._transport = client._transport

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    @call
    def info(self) -> Call[types.BoxInfo]:
        return Routes.info(self._client, self.name)

    @stream
    def events(
        self,
        *,
        since: str | None = None,
        kinds: Sequence[str] = (),
        last: int | None = None,
        follow: bool = False,
    ) -> Stream[types.Event]:
        return Routes.events(self._client, self.name, since=since, kinds=kinds, last=last, follow=follow)

    @call
    def change(self, **settings: Unpack[Settings]) -> Call[types.BoxInfo]:
        return Routes.change(self._client, self.name, types.BoxSettings(**settings))

    @call
    def run(
        self,
        command: str | list[str],
        *,
        user: str | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout: float | str | None = None,
        stdin: str | Bytes = "",
        detach: bool = False,
    ) -> Call[types.ExecResult]:
        """Takes shell text, or a program and its arguments. A non-zero exit raises nothing."""
        given = cast(str, stdin)  # `Routes.run` sees to bytes.
        request = types.ExecRequest(
            command=command, user=user, cwd=cwd, env=env or {}, timeout=timeout, stdin=given, detach=detach
        )
        return Routes.run(self._client, self.name, request)

    @call
    def start(
        self,
        command: str | list[str] | None = None,
        *,
        user: str | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout: float | str | None = None,
        stdin: bool = False,
        tty: bool = False,
    ) -> Call[ProcessT]:
        """Streams a command's bytes. With `stdin` or `tty` it can be written to."""
        request = types.ExecStart(
            command=command, user=user, cwd=cwd, env=env or {}, timeout=timeout, stdin=stdin or tty, tty=tty
        )
        return cast(Call[ProcessT], Routes.start(self._client, self.name, request))

    @call
    def url(self, port: int | None = None) -> Call[str]:
        return Routes.url(self._client, self.name, port)

    @call
    def port_url(self, port: int, *, public: bool | None = None) -> Call[types.PortUrl]:
        return Routes.port_url(self._client, self.name, port, public=public)

    @call
    def login_link(self, port: int | None = None, *, also: Sequence[int] = ()) -> Call[types.LoginLink]:
        return Routes.login_link(self._client, self.name, port, also=also)

    @call
    def request(
        self, method: str, path: str, port: int | None = None, **options: Unpack[RequestOptions]
    ) -> Call["httpx.Response"]:
        return Routes.request(self._client, self.name, method, path, port, **options)

    @call
    def connect(self, port: int) -> Call[TunnelT]:
        return cast(Call[TunnelT], Routes.connect(self._client, self.name, port))

    @call
    def read(self, path: str, *, user: str | None = None, checkpoint: str | None = None) -> Call[bytes]:
        return Joined(Routes.read_file(self._client, self.name, path, user, checkpoint))

    @stream
    def stream(self, path: str, *, user: str | None = None, checkpoint: str | None = None) -> Stream[bytes]:
        """As `read`, a piece at a time."""
        return Routes.read_file(self._client, self.name, path, user, checkpoint)

    @call
    def write(
        self, path: str, data: str | Content, *, mode: int | None = None, user: str | None = None
    ) -> Call[None]:
        """Takes text, bytes, a binary file, or pieces. The file is replaced only once all has arrived."""
        content = data.encode() if isinstance(data, str) else data
        return Routes.write_file(self._client, self.name, path, content, mode, user)

    @call
    def checkpoint(
        self, comment: str = "", *, memory: bool = False, wait: bool = False
    ) -> Call[types.CheckpointInfo]:
        return Routes.checkpoint(self._client, self.name, comment, memory=memory, wait=wait)

    @call
    def history(self) -> Call[list[types.CheckpointInfo]]:
        return Routes.history(self._client, self.name)

    @call
    def restore(self, checkpoint: str, *, disk_only: bool = False) -> Call[types.Restored]:
        return Routes.restore(self._client, self.name, checkpoint, disk_only=disk_only)

    @call
    def fork(
        self, name: str, *, checkpoint: str | None = None, memory: bool = False, services: bool = True
    ) -> Call[BoxT]:
        request = types.Fork(names=[name], checkpoint=checkpoint, memory=memory, services=services)
        forking = Routes.fork(self._client, self.name, request)
        return forking.then(lambda copies: cast(BoxT, type(self)(self._client, copies[0].name)))

    @call
    def sleep(self, *, force: bool = False) -> Call[types.BoxInfo]:
        return Routes.sleep(self._client, self.name, force=force)

    @call
    def delete(self, *, purge: bool = False) -> Call[None]:
        return Routes.delete(self._client, self.name, purge=purge)


class Box(BaseBox["Box", Process, Tunnel], Blocking):
    """From `Client.get_or_create` or `Client.box`."""


class AsyncBox(BaseBox["AsyncBox", AsyncProcess, AsyncTunnel], Awaited):
    """From `AsyncClient.get_or_create` or `AsyncClient.box`."""
