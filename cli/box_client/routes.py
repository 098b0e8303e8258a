"""One method for each route of the API. A method added here appears on both clients: see `calls`."""

import base64
from collections.abc import Callable, Sequence
from types import NoneType
from typing import IO, TYPE_CHECKING, Any, Generic, TypeVar, Unpack

import msgspec

from box_client import errors, exports, opening, types
from box_client.calls import Call, Stream, call, stream
from box_client.file_routes import FileRoutes
from box_client.interpreter_routes import InterpreterRoutes
from box_client.names import box_route as _box
from box_client.names import listed
from box_client.names import segment as _segment
from box_client.operations import Download, EventPages, ask, send, upload
from box_client.service_routes import ServiceRoutes
from box_client.transport import Content, Transport, as_bytes
from box_client.visits import RequestOptions, Visit

if TYPE_CHECKING:
    import httpx

ProcessT = TypeVar("ProcessT")
TunnelT = TypeVar("TunnelT")


class Routes(FileRoutes, InterpreterRoutes, ServiceRoutes, Generic[ProcessT, TunnelT]):
    _transport: Transport
    _new_process: Callable[[Any, bool], ProcessT]
    _new_tunnel: Callable[[Any], TunnelT]

    @call
    def usage(
        self, *, prefix: str | None = None, after: str | None = None, limit: int | None = None
    ) -> Call[list[types.BoxUsage]]:
        return ask("GET", "/v1/usage", list[types.BoxUsage], prefix=prefix, after=after, limit=limit)

    @call
    def create(self, request: types.CreateBox) -> Call[types.BoxInfo]:
        return ask("POST", "/v1/boxes", types.BoxInfo, request)

    @call
    def boxes(
        self,
        *,
        prefix: str | None = None,
        after: str | None = None,
        limit: int | None = None,
        labels: Sequence[str] = (),
        state: types.State | None = None,
    ) -> Call[list[types.BoxInfo]]:
        """In order of name. For the next page, give the last name of this one as `after`."""
        wanted = {"prefix": prefix, "label": listed(labels), "state": state}
        return ask("GET", "/v1/boxes", list[types.BoxInfo], after=after, limit=limit, **wanted)

    @call
    def info(self, name: str) -> Call[types.BoxInfo]:
        return ask("GET", _box(name), types.BoxInfo)

    @call
    def metrics(self, name: str) -> Call[list[types.Sample]]:
        """What it has lately used of its CPUs, memory and disk, oldest first."""
        return ask("GET", f"{_box(name)}/metrics", list[types.Sample])

    @call
    def change(self, name: str, settings: types.BoxSettings) -> Call[types.BoxInfo]:
        return ask("PATCH", _box(name), types.BoxInfo, settings)

    @call
    def fork(self, name: str, request: types.Fork) -> Call[list[types.BoxInfo]]:
        return ask("POST", f"{_box(name)}/fork", list[types.BoxInfo], request)

    @call
    def delete(self, name: str, *, purge: bool = False, deleted: bool = False) -> Call[None]:
        """With `purge` and `deleted`, it erases the deleted boxes of that name, and spares a living one."""
        return send("DELETE", _box(name), purge=purge or None, deleted=deleted or None)

    @call
    def delete_many(
        self, names: Sequence[str] = (), *, labels: Sequence[str] = (), purge: bool = False
    ) -> Call[types.Deleted]:
        """Those named, or those with all of the labels. With only names, a wrong one stops them all."""
        request = types.DeleteBoxes(names=listed(names), labels=listed(labels), purge=purge)
        return ask("POST", "/v1/delete", types.Deleted, request)

    @call
    def rename(self, name: str, new: str) -> Call[types.BoxInfo]:
        return ask("POST", f"{_box(name)}/rename", types.BoxInfo, types.Rename(name=new))

    @call
    def move(self, name: str, to: str | None = None, *, force: bool = False) -> Call[types.BoxInfo]:
        return ask("POST", f"{_box(name)}/move", types.BoxInfo, types.Move(to=to, force=force))

    @call
    def archive(self, name: str, *, force: bool = False) -> Call[types.BoxInfo]:
        return ask("POST", f"{_box(name)}/archive", types.BoxInfo, force=force or None)

    @call
    def sleep(self, name: str, *, force: bool = False) -> Call[types.BoxInfo]:
        return ask("POST", f"{_box(name)}/sleep", types.BoxInfo, force=force or None)

    @call
    def wake(self, name: str) -> Call[types.BoxInfo]:
        return ask("POST", f"{_box(name)}/wake", types.BoxInfo)

    @call
    def stop(self, name: str) -> Call[types.BoxInfo]:
        return ask("POST", f"{_box(name)}/stop", types.BoxInfo)

    @call
    def restart(self, name: str) -> Call[types.BoxInfo]:
        return ask("POST", f"{_box(name)}/restart", types.BoxInfo)

    @call
    def hold(self, name: str, duration: float | str) -> Call[types.BoxInfo]:
        return ask("POST", f"{_box(name)}/hold", types.BoxInfo, types.Hold(duration=duration))

    @call
    def run(self, name: str, request: types.ExecRequest) -> Call[types.ExecResult]:
        """`stdin` may be any bytes."""
        route = f"{_box(name)}/exec"
        if request.encoding == "base64" or type(request.stdin) is str:
            return ask("POST", route, types.ExecResult, request)
        stdin = base64.b64encode(as_bytes(request.stdin)).decode()
        request = msgspec.structs.replace(request, stdin=stdin, encoding="base64")
        return ask("POST", route, types.ExecResult, request).then(_with_text_output)

    @call
    def start(self, name: str, request: types.ExecStart) -> Call[ProcessT]:
        return opening.start(name, request, self._new_process)

    @call
    def sessions(self, name: str) -> Call[list[types.SessionInfo]]:
        return ask("GET", f"{_box(name)}/sessions", list[types.SessionInfo])

    @call
    def start_session(self, name: str, request: types.StartSession) -> Call[types.SessionInfo]:
        return ask("POST", f"{_box(name)}/sessions", types.SessionInfo, request)

    @call
    def read_session(self, name: str, id: str, wait: float = 0) -> Call[types.SessionOutput]:
        """Its recent output, once it has ended or `wait` seconds have passed."""
        return ask("GET", f"{_box(name)}/sessions/{_segment(id)}/output", types.SessionOutput, wait=wait)

    @call
    def kill_session(
        self, name: str, id: str, request: types.KillSession | None = None
    ) -> Call[types.SessionInfo]:
        route = f"{_box(name)}/sessions/{_segment(id)}/kill"
        return ask("POST", route, types.SessionInfo, request or types.KillSession())

    @call
    def send_input(self, name: str, id: str, data: str | Content, *, close: bool = False) -> Call[None]:
        """To a session, without attaching to it. With `close`, its input then ends."""
        content = data.encode() if isinstance(data, str) else data
        return upload(f"{_box(name)}/sessions/{_segment(id)}/input", NoneType, content, close=close or None)

    @call
    def processes(self, name: str) -> Call[list[types.ProcessInfo]]:
        return ask("GET", f"{_box(name)}/processes", list[types.ProcessInfo])

    @call
    def attach(self, name: str, id: str) -> Call[ProcessT]:
        """Replays the session's recent output. Closing the process only detaches."""
        return opening.attach(name, id, self._new_process)

    @call
    def services(self, name: str) -> Call[list[types.ServiceInfo]]:
        return ask("GET", f"{_box(name)}/services", list[types.ServiceInfo])

    @call
    def service(self, name: str, service: str) -> Call[types.ServiceInfo]:
        return ask("GET", _service(name, service), types.ServiceInfo)

    @call
    def define_service(
        self, name: str, service: str, request: types.DefineService
    ) -> Call[types.ServiceInfo]:
        return ask("PUT", _service(name, service), types.ServiceInfo, request)

    @call
    def remove_service(self, name: str, service: str) -> Call[None]:
        return send("DELETE", _service(name, service))

    @call
    def start_service(self, name: str, service: str) -> Call[types.ServiceInfo]:
        return ask("POST", f"{_service(name, service)}/start", types.ServiceInfo)

    @call
    def stop_service(self, name: str, service: str) -> Call[types.ServiceInfo]:
        return ask("POST", f"{_service(name, service)}/stop", types.ServiceInfo)

    @call
    def restart_service(self, name: str, service: str) -> Call[types.ServiceInfo]:
        return ask("POST", f"{_service(name, service)}/restart", types.ServiceInfo)

    @call
    def signal_service(self, name: str, service: str, signal: str) -> Call[None]:
        return send("POST", f"{_service(name, service)}/signal", types.SendSignal(signal=signal))

    @stream
    def service_logs(self, name: str, service: str, lines: int = 100, follow: bool = False) -> Stream[bytes]:
        return Download(f"{_service(name, service)}/logs", lines=lines, follow=follow)

    @call
    def wakes(self, name: str) -> Call[list[types.WakeInfo]]:
        return ask("GET", f"{_box(name)}/wakes", list[types.WakeInfo])

    @call
    def add_wake(self, name: str, request: types.AddWake) -> Call[types.WakeInfo]:
        return ask("POST", f"{_box(name)}/wakes", types.WakeInfo, request)

    @call
    def remove_wake(self, name: str, id: str) -> Call[None]:
        return send("DELETE", f"{_box(name)}/wakes/{_segment(id)}")

    @stream
    def events(
        self,
        name: str,
        *,
        since: str | None = None,
        kinds: Sequence[str] = (),
        by: str | None = None,
        last: int | None = None,
        follow: bool = False,
        deleted: bool = False,
    ) -> Stream[types.Event]:
        """The audit trail, oldest first: all, or the `last` few. `since` is a time, or such as `10m`."""
        filters = {"kind": listed(kinds), "by": by, "deleted": deleted or None}
        return EventPages(f"{_box(name)}/events", since, last, follow and not deleted, **filters)

    @call
    def refusals(self, name: str) -> Call[list[types.Refusal]]:
        return ask("GET", f"{_box(name)}/refusals", list[types.Refusal])

    @call
    def url(self, name: str, port: int | None = None) -> Call[str]:
        """The box's main URL, or that port's own."""
        if port is None:
            return Routes.info(self, name).then(lambda box: box.url)
        return Routes.port_url(self, name, port).then(lambda found: found.url)

    @call
    def port_url(self, name: str, port: int, *, public: bool | None = None) -> Call[types.PortUrl]:
        """With `public`, it also changes who may use the URL."""
        if not (isinstance(port, int) and 1 <= port <= 65535):
            raise errors.Invalid(f"A port is a number between 1 and 65535, not {port!r}.")
        route = f"{_box(name)}/urls/{port}"
        if public is None:
            return ask("GET", route, types.PortUrl)
        return ask("PUT", route, types.PortUrl, types.UrlSettings(public))

    @call
    def login_link(
        self, name: str, port: int | None = None, *, also: Sequence[int] = ()
    ) -> Call[types.LoginLink]:
        """The pages at that URL can then call the ports in `also`, as a front end calls its API."""
        return ask("POST", f"{_box(name)}/login-link", types.LoginLink, port=port, also=list(also))

    @call
    def request(
        self, name: str, method: str, path: str, port: int | None = None, **options: Unpack[RequestOptions]
    ) -> Call["httpx.Response"]:
        """To the box's URL, which need not resolve. No status raises, and no redirect is followed."""
        return Visit(Routes.url(self, name, port), method, path, options)

    @call
    def connect(self, name: str, port: int) -> Call[TunnelT]:
        """A TCP connection to that port in the box."""
        if not 0 < port < 65536:
            raise errors.Invalid(f"{port} is not a port. Give one from 1 to 65535.")
        return opening.OpenSocket(
            f"{_box(name)}/ports/{port}", "connected", lambda socket, _: self._new_tunnel(socket)
        )

    @call
    def checkpoint(
        self,
        name: str,
        comment: str = "",
        *,
        memory: bool = False,
        wait: bool = False,
        tag: str | None = None,
    ) -> Call[types.CheckpointInfo]:
        """`tag` becomes the checkpoint's name, which works wherever its id does."""
        request = types.CreateCheckpoint(comment=comment, memory=memory, wait=wait, name=tag)
        return ask("POST", f"{_box(name)}/checkpoints", types.CheckpointInfo, request)

    @call
    def history(self, name: str) -> Call[list[types.CheckpointInfo]]:
        return ask("GET", f"{_box(name)}/checkpoints", list[types.CheckpointInfo])

    @call
    def restore(
        self, name: str, checkpoint: str | None = None, *, disk_only: bool = False, source: str | None = None
    ) -> Call[types.Restored]:
        """With `source`, it takes that box's disk: at the checkpoint, or else as it is now."""
        if source is not None:
            request = types.RestoreFrom(source=source if checkpoint is None else f"{source}@{checkpoint}")
            return ask("POST", f"{_box(name)}/restore", types.Restored, request)
        if checkpoint is None:
            raise errors.Invalid("Give a checkpoint, or another box as `source`.")
        route = f"{_box(name)}/checkpoints/{_segment(checkpoint)}/restore"
        return ask("POST", route, types.Restored, disk_only=disk_only or None)

    @call
    def forget(self, name: str, checkpoint: str) -> Call[None]:
        return send("DELETE", f"{_box(name)}/checkpoints/{_segment(checkpoint)}")

    @call
    def diff(
        self,
        name: str,
        earlier: str | None = None,
        later: str | None = None,
        path: str | None = None,
        *,
        other: str | None = None,
        patch: bool = False,
    ) -> Call[types.Diff]:
        """`later` is a checkpoint of the box `other`, if that is given. None stands for the present."""
        sides = {"from": earlier, "to": later, "other": other}
        return ask("GET", f"{_box(name)}/diff", types.Diff, **sides, path=path, patch=patch or None)

    @call
    def export(
        self, name: str, file: exports.LocalPath | IO[bytes], checkpoint: str | None = None
    ) -> Call[types.Exported]:
        """To a path, which is replaced only once all has arrived, or to a binary file."""
        return exports.Export(Download(f"{_box(name)}/export", checkpoint=checkpoint), file)

    @call
    def import_box(
        self,
        file: exports.LocalPath | Content,
        name: str | None = None,
        *,
        memory: types.Size | None = None,
        cpus: int | None = None,
        host: str | None = None,
    ) -> Call[types.BoxInfo]:
        """From a path, a binary file, bytes or pieces. What is left out is as the export has it."""
        return exports.Import(file, name=name, memory=memory, cpus=cpus, host=host)

    @call
    def network(self, name: str) -> Call[types.NetworkPolicy]:
        return ask("GET", f"{_box(name)}/network", types.NetworkPolicy)

    @call
    def set_network(self, name: str, policy: types.NetworkPolicy) -> Call[types.NetworkPolicy]:
        return ask("PUT", f"{_box(name)}/network", types.NetworkPolicy, policy)

    @call
    def change_rules(self, name: str, request: types.ChangeRules) -> Call[types.NetworkPolicy]:
        return ask("PATCH", f"{_box(name)}/network", types.NetworkPolicy, request)

    @call
    def secrets(self, name: str) -> Call[list[types.SecretInfo]]:
        return ask("GET", f"{_box(name)}/secrets", list[types.SecretInfo])

    @call
    def set_secret(self, name: str, secret: str, request: types.SetSecret) -> Call[types.SecretInfo]:
        route = f"{_box(name)}/secrets/{_segment(secret)}"
        return ask("PUT", route, types.SecretInfo, request)

    @call
    def remove_secret(self, name: str, secret: str) -> Call[None]:
        return send("DELETE", f"{_box(name)}/secrets/{_segment(secret)}")


def _with_text_output(result: types.ExecResult) -> types.ExecResult:
    result.stdout = base64.b64decode(result.stdout).decode(errors="replace")
    result.stderr = base64.b64decode(result.stderr).decode(errors="replace")
    return result


def _service(name: str, service: str) -> str:
    return f"{_box(name)}/services/{_segment(service)}"
