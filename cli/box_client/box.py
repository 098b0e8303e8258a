"""A handle on one box, for everyday work with plain arguments."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, Generic, Literal, ParamSpec, TypedDict, TypeVar, Unpack, cast

from box_client import types
from box_client.box_files import BoxFiles
from box_client.calls import Awaited, Blocking, Call, call, stream
from box_client.process import AsyncProcess, Process
from box_client.routes import ProcessT, Routes, TunnelT
from box_client.transport import Bytes
from box_client.tunnel import AsyncTunnel, Tunnel

P = ParamSpec("P")
T = TypeVar("T")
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
    auto_wake: bool
    labels: list[str]
    add_labels: list[str]
    remove_labels: list[str]
    expires: float | str
    env: dict[str, str | None]
    env_templates: list[tuple[str, str]]


class ForkOptions(TypedDict, total=False):
    """The fields of `types.Fork`."""

    checkpoint: str | None
    memory: bool
    services: bool
    labels: list[str]
    expires: float | str | None


def _own(route: Callable[Concatenate[Any, str, P], T]) -> Callable[Concatenate[Any, P], T]:
    """A method of the client's, with the handle's box as its first argument."""

    def method(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return route(self._client, self.name, *args, **kwargs)

    signature = inspect.signature(route)
    itself, _, *others = signature.parameters.values()
    method.__name__, method.__doc__ = route.__name__, route.__doc__
    method.__signature__ = signature.replace(parameters=[itself, *others])  # type: ignore[attr-defined]
    return method


class BaseBox(BoxFiles, Generic[BoxT, ProcessT, TunnelT]):
    """Each method is as the client's of the same name, unless it is written out here."""

    def __init__(self, client: Routes[Any, Any], name: str) -> None:
        self.name = name
        self._client = client
        self._transport = client._transport

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    info = call(_own(Routes.info))
    metrics = call(_own(Routes.metrics))
    events = stream(_own(Routes.events))
    sleep = call(_own(Routes.sleep))
    wake = call(_own(Routes.wake))
    hold = call(_own(Routes.hold))
    stop = call(_own(Routes.stop))
    restart = call(_own(Routes.restart))
    archive = call(_own(Routes.archive))
    move = call(_own(Routes.move))
    delete = call(_own(Routes.delete))

    checkpoint = call(_own(Routes.checkpoint))
    history = call(_own(Routes.history))
    restore = call(_own(Routes.restore))
    diff = call(_own(Routes.diff))
    forget = call(_own(Routes.forget))
    export = call(_own(Routes.export))

    sessions = call(_own(Routes.sessions))
    read_session = call(_own(Routes.read_session))
    send_input = call(_own(Routes.send_input))
    processes = call(_own(Routes.processes))

    watch = call(_own(Routes.watch))
    read_watch = call(_own(Routes.read_watch))
    stop_watch = call(_own(Routes.stop_watch))

    run_code = call(_own(Routes.run_code))
    create_context = call(_own(Routes.create_context))
    contexts = call(_own(Routes.contexts))
    restart_context = call(_own(Routes.restart_context))
    remove_context = call(_own(Routes.remove_context))

    services = call(_own(Routes.services))
    service = call(_own(Routes.service))
    start_service = call(_own(Routes.start_service))
    stop_service = call(_own(Routes.stop_service))
    restart_service = call(_own(Routes.restart_service))
    signal_service = call(_own(Routes.signal_service))
    remove_service = call(_own(Routes.remove_service))
    service_logs = stream(_own(Routes.service_logs))

    url = call(_own(Routes.url))
    port_url = call(_own(Routes.port_url))
    login_link = call(_own(Routes.login_link))
    request = call(_own(Routes.request))

    wakes = call(_own(Routes.wakes))
    remove_wake = call(_own(Routes.remove_wake))
    network = call(_own(Routes.network))
    refusals = call(_own(Routes.refusals))
    secrets = call(_own(Routes.secrets))
    remove_secret = call(_own(Routes.remove_secret))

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
    def connect(self, port: int) -> Call[TunnelT]:
        return cast(Call[TunnelT], Routes.connect(self._client, self.name, port))

    @call
    def start_session(
        self,
        command: str | list[str] | None = None,
        *,
        user: str | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout: float | str | None = None,
        stdin: bool = False,
        tty: bool = False,
    ) -> Call[types.SessionInfo]:
        """Leaves a command running, or a terminal with a login shell. With `stdin`, it waits for input."""
        request = types.StartSession(
            command=command, user=user, cwd=cwd, env=env or {}, timeout=timeout, stdin=stdin, tty=tty
        )
        return Routes.start_session(self._client, self.name, request)

    @call
    def attach(self, id: str) -> Call[ProcessT]:
        """Replays the session's recent output. Closing the process only detaches."""
        return cast(Call[ProcessT], Routes.attach(self._client, self.name, id))

    @call
    def kill_session(
        self, id: str, *, signal: str | None = None, grace: float | str | None = None
    ) -> Call[types.SessionInfo]:
        """KILL follows after `grace`. With a `signal` and no `grace`, only that signal is sent."""
        usual = 0 if signal else types.KillSession().grace
        request = types.KillSession(signal=signal, grace=usual if grace is None else grace)
        return Routes.kill_session(self._client, self.name, id, request)

    @call
    def define_service(
        self,
        service: str,
        command: str | list[str],
        *,
        user: str | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        needs: Sequence[str] = (),
        http_port: int | None = None,
    ) -> Call[types.ServiceInfo]:
        """Adds or replaces it, and starts it."""
        request = types.DefineService(
            command=command, user=user, cwd=cwd, env=env or {}, needs=_listed(needs), http_port=http_port
        )
        return Routes.define_service(self._client, self.name, service, request)

    @call
    def add_wake(
        self, when: str, command: str | list[str] | None = None, *, timezone: str = "UTC"
    ) -> Call[types.WakeInfo]:
        """`when` is a time, a delay such as `10m`, or a cron schedule."""
        request = types.AddWake(when=when, command=command, timezone=timezone)
        return Routes.add_wake(self._client, self.name, request)

    @call
    def set_network(
        self,
        mode: Literal["open", "off", "list"] = "list",
        *,
        allow: Sequence[str] = (),
        deny: Sequence[str] = (),
    ) -> Call[types.NetworkPolicy]:
        policy = types.NetworkPolicy(mode=mode, allow=_listed(allow), deny=_listed(deny))
        return Routes.set_network(self._client, self.name, policy)

    @call
    def change_rules(
        self, *, allow: Sequence[str] = (), deny: Sequence[str] = (), remove: Sequence[str] = ()
    ) -> Call[types.NetworkPolicy]:
        request = types.ChangeRules(allow=_listed(allow), deny=_listed(deny), remove=_listed(remove))
        return Routes.change_rules(self._client, self.name, request)

    @call
    def set_secret(
        self,
        secret: str,
        value: str,
        hosts: Sequence[str],
        *,
        header: str | None = None,
        in_url: bool = False,
    ) -> Call[types.SecretInfo]:
        request = types.SetSecret(value=value, hosts=_listed(hosts), header=header, in_url=in_url)
        return Routes.set_secret(self._client, self.name, secret, request)

    @call
    def fork(self, name: str, **options: Unpack[ForkOptions]) -> Call[BoxT]:
        return self._forks([name], options).then(lambda copies: copies[0])

    @call
    def fork_many(self, names: Sequence[str], **options: Unpack[ForkOptions]) -> Call[list[BoxT]]:
        """All from the same moment."""
        return self._forks(_listed(names), options)

    @call
    def rename(self, new: str) -> Call[types.BoxInfo]:
        """This handle follows it."""

        def follow(info: types.BoxInfo) -> types.BoxInfo:
            self.name = info.name
            return info

        return Routes.rename(self._client, self.name, new).then(follow)

    @call
    def recover(
        self, *, take_over: bool = False, copy_as: str | None = None, fetch: bool = False
    ) -> Call[types.Recovered]:
        """Brings it back from the bucket, as after `delete`."""
        request = types.Recover(name=self.name, take_over=take_over, copy_as=copy_as, fetch=fetch)
        return Routes.recover(self._client, request)

    def _forks(self, names: list[str], options: ForkOptions) -> Call[list[BoxT]]:
        forking = Routes.fork(self._client, self.name, types.Fork(names=names, **options))
        return forking.then(
            lambda copies: [cast(BoxT, type(self)(self._client, each.name)) for each in copies]
        )


def _listed(texts: Sequence[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)


class Box(BaseBox["Box", Process, Tunnel], Blocking):
    """From `Client.get_or_create` or `Client.box`."""


class AsyncBox(BaseBox["AsyncBox", AsyncProcess, AsyncTunnel], Awaited):
    """From `AsyncClient.get_or_create` or `AsyncClient.box`."""
