"""One method for each route of the API. A method added here appears on both clients."""

import base64
from collections.abc import AsyncGenerator, Callable, Sequence
from typing import TYPE_CHECKING, Generic, TypeVar
from urllib.parse import quote

import msgspec

from box_client import errors, types
from box_client.calls import call, stream
from box_client.transport import Content, Transport, as_bytes, encode_request

if TYPE_CHECKING:
    from box_client.sockets import Socket

ProcessT = TypeVar("ProcessT")
TunnelT = TypeVar("TunnelT")

# Shorter than the patience of most proxies.
EVENTS_WAIT = 25


class Routes(Generic[ProcessT, TunnelT]):
    _transport: Transport
    _new_process: Callable[["Socket", bool], ProcessT]
    _new_tunnel: Callable[["Socket"], TunnelT]

    @call
    async def status(self) -> types.Status:
        return await self._transport.json("GET", "/v1/status", types.Status)

    @call
    async def progress(self) -> list[str]:
        return await self._transport.json("GET", "/v1/progress", list[str])

    @call
    async def usage(self) -> list[types.BoxUsage]:
        return await self._transport.json("GET", "/v1/usage", list[types.BoxUsage])

    @call
    async def console_code(self) -> types.ConsoleCode:
        return await self._transport.json("POST", "/v1/console/code", types.ConsoleCode)

    @call
    async def create(self, request: types.CreateBox) -> types.BoxInfo:
        return await self._transport.json("POST", "/v1/boxes", types.BoxInfo, request)

    @call
    async def boxes(self) -> list[types.BoxInfo]:
        return await self._transport.json("GET", "/v1/boxes", list[types.BoxInfo])

    @call
    async def info(self, name: str) -> types.BoxInfo:
        return await self._transport.json("GET", _box(name), types.BoxInfo)

    @call
    async def change(self, name: str, settings: types.BoxSettings) -> types.BoxInfo:
        return await self._transport.json("PATCH", _box(name), types.BoxInfo, settings)

    @call
    async def fork(self, name: str, request: types.Fork) -> list[types.BoxInfo]:
        return await self._transport.json("POST", f"{_box(name)}/fork", list[types.BoxInfo], request)

    @call
    async def delete(self, name: str, *, purge: bool = False) -> None:
        await self._transport.send("DELETE", _box(name), purge=purge or None)

    @call
    async def archive(self, name: str, *, force: bool = False) -> types.BoxInfo:
        return await self._transport.json("POST", f"{_box(name)}/archive", types.BoxInfo, force=force or None)

    @call
    async def sleep(self, name: str, *, force: bool = False) -> types.BoxInfo:
        return await self._transport.json("POST", f"{_box(name)}/sleep", types.BoxInfo, force=force or None)

    @call
    async def wake(self, name: str) -> types.BoxInfo:
        return await self._transport.json("POST", f"{_box(name)}/wake", types.BoxInfo)

    @call
    async def stop(self, name: str) -> types.BoxInfo:
        return await self._transport.json("POST", f"{_box(name)}/stop", types.BoxInfo)

    @call
    async def restart(self, name: str) -> types.BoxInfo:
        return await self._transport.json("POST", f"{_box(name)}/restart", types.BoxInfo)

    @call
    async def hold(self, name: str, duration: float | str) -> types.BoxInfo:
        return await self._transport.json(
            "POST", f"{_box(name)}/hold", types.BoxInfo, types.Hold(duration=duration)
        )

    @call
    async def run(self, name: str, request: types.ExecRequest) -> types.ExecResult:
        """`stdin` may be any bytes."""
        route = f"{_box(name)}/exec"
        if request.encoding == "base64" or type(request.stdin) is str:
            return await self._transport.json("POST", route, types.ExecResult, request)
        stdin = base64.b64encode(as_bytes(request.stdin)).decode()
        request = msgspec.structs.replace(request, stdin=stdin, encoding="base64")
        result = await self._transport.json("POST", route, types.ExecResult, request)
        result.stdout = base64.b64decode(result.stdout).decode(errors="replace")
        result.stderr = base64.b64decode(result.stderr).decode(errors="replace")
        return result

    @call
    async def start(self, name: str, request: types.ExecStart) -> ProcessT:
        with self._transport.translating_errors():
            start = encode_request(request).decode()
        return await self._process(f"{_box(name)}/exec?start=message", start)

    @call
    async def sessions(self, name: str) -> list[types.SessionInfo]:
        return await self._transport.json("GET", f"{_box(name)}/sessions", list[types.SessionInfo])

    @call
    async def start_session(self, name: str, request: types.StartSession) -> types.SessionInfo:
        return await self._transport.json("POST", f"{_box(name)}/sessions", types.SessionInfo, request)

    @call
    async def kill_session(
        self, name: str, id: str, request: types.KillSession | None = None
    ) -> types.SessionInfo:
        route = f"{_box(name)}/sessions/{_segment(id)}/kill"
        return await self._transport.json("POST", route, types.SessionInfo, request or types.KillSession())

    @call
    async def attach(self, name: str, id: str) -> ProcessT:
        """Replays the session's recent output. Closing the process only detaches."""
        return await self._process(f"{_box(name)}/sessions/{_segment(id)}")

    @call
    async def services(self, name: str) -> list[types.ServiceInfo]:
        return await self._transport.json("GET", f"{_box(name)}/services", list[types.ServiceInfo])

    @call
    async def service(self, name: str, service: str) -> types.ServiceInfo:
        return await self._transport.json("GET", _service(name, service), types.ServiceInfo)

    @call
    async def define_service(
        self, name: str, service: str, request: types.DefineService
    ) -> types.ServiceInfo:
        return await self._transport.json("PUT", _service(name, service), types.ServiceInfo, request)

    @call
    async def remove_service(self, name: str, service: str) -> None:
        await self._transport.send("DELETE", _service(name, service))

    @call
    async def start_service(self, name: str, service: str) -> types.ServiceInfo:
        return await self._transport.json("POST", f"{_service(name, service)}/start", types.ServiceInfo)

    @call
    async def stop_service(self, name: str, service: str) -> types.ServiceInfo:
        return await self._transport.json("POST", f"{_service(name, service)}/stop", types.ServiceInfo)

    @call
    async def restart_service(self, name: str, service: str) -> types.ServiceInfo:
        return await self._transport.json("POST", f"{_service(name, service)}/restart", types.ServiceInfo)

    @call
    async def signal_service(self, name: str, service: str, signal: str) -> None:
        await self._transport.send(
            "POST", f"{_service(name, service)}/signal", types.SendSignal(signal=signal)
        )

    @stream
    def service_logs(
        self, name: str, service: str, lines: int = 100, follow: bool = False
    ) -> AsyncGenerator[bytes]:
        return self._transport.exchange("GET", f"{_service(name, service)}/logs", lines=lines, follow=follow)

    @call
    async def wakes(self, name: str) -> list[types.WakeInfo]:
        return await self._transport.json("GET", f"{_box(name)}/wakes", list[types.WakeInfo])

    @call
    async def add_wake(self, name: str, request: types.AddWake) -> types.WakeInfo:
        return await self._transport.json("POST", f"{_box(name)}/wakes", types.WakeInfo, request)

    @call
    async def remove_wake(self, name: str, id: str) -> None:
        await self._transport.send("DELETE", f"{_box(name)}/wakes/{_segment(id)}")

    @stream
    async def events(
        self,
        name: str,
        *,
        since: str | None = None,
        kinds: Sequence[str] = (),
        last: int | None = None,
        follow: bool = False,
        deleted: bool = False,
    ) -> AsyncGenerator[types.Event]:
        """The audit trail, oldest first: all, or the `last` few. `since` is a time, or such as `10m`."""
        query: dict[str, object] = {"after": 0} if last is None else {"limit": max(last, 1)}
        query["since"] = since
        while True:
            page = await self._transport.json(
                "GET",
                f"{_box(name)}/events",
                types.EventPage,
                **{"limit": types.MAX_EVENTS, **query},
                kind=[kinds] if isinstance(kinds, str) else list(kinds),
                deleted=deleted or None,
            )
            for event in page.events if last != 0 else ():
                yield event
            if not (follow and not deleted) and not (page.more and last is None):
                return
            query, last = {"after": page.next, "wait": EVENTS_WAIT if follow else 0}, None

    @call
    async def refusals(self, name: str) -> list[types.Refusal]:
        return await self._transport.json("GET", f"{_box(name)}/refusals", list[types.Refusal])

    @call
    async def login_link(self, name: str) -> types.LoginLink:
        return await self._transport.json("POST", f"{_box(name)}/login-link", types.LoginLink)

    @call
    async def connect(self, name: str, port: int) -> TunnelT:
        """A TCP connection to that port in the box."""
        if not 0 < port < 65536:
            raise errors.Invalid(f"{port} is not a port. Give one from 1 to 65535.")
        socket = self._transport.socket()
        await socket.open(f"{_box(name)}/ports/{port}", "connected")
        return self._new_tunnel(socket)

    @call
    async def stat(
        self, name: str, path: str, user: str | None = None, checkpoint: str | None = None
    ) -> types.FileInfo:
        return await self._transport.json(
            "GET", f"{_box(name)}/stat", types.FileInfo, path=path, user=user, checkpoint=checkpoint
        )

    @stream
    def read_file(
        self, name: str, path: str, user: str | None = None, checkpoint: str | None = None
    ) -> AsyncGenerator[bytes]:
        return self._transport.exchange(
            "GET", f"{_box(name)}/files", path=path, user=user, checkpoint=checkpoint
        )

    @call
    async def write_file(
        self, name: str, path: str, data: Content, mode: int | None = None, user: str | None = None
    ) -> None:
        octal = None if mode is None else f"{mode:o}"
        await self._transport.upload(f"{_box(name)}/files", data, path=path, user=user, mode=octal)

    @stream
    async def read_folder(
        self, name: str, path: str, user: str | None = None, checkpoint: str | None = None
    ) -> AsyncGenerator[bytes]:
        """A tar archive of what the folder holds."""
        route, began = f"{_box(name)}/folders", False
        archive = self._transport.exchange("GET", route, path=path, user=user, checkpoint=checkpoint)
        try:
            async for data in archive:
                began = True
                yield data
        except errors.Unreachable:
            if not began:
                raise
            raise errors.Forbidden(
                f"{name}:{path} was not copied whole. Either the connection broke, or something in it "
                "cannot be read: for that, try --user root."
            ) from None
        finally:
            await archive.aclose()

    @call
    async def write_folder(
        self, name: str, path: str, archive: Content, user: str | None = None, mode: int | None = None
    ) -> None:
        """Unpacks a tar archive into the folder. `mode` is for the folder itself."""
        octal = None if mode is None else f"{mode:o}"
        await self._transport.upload(f"{_box(name)}/folders", archive, path=path, user=user, mode=octal)

    @call
    async def checkpoint(
        self, name: str, comment: str = "", *, memory: bool = False, wait: bool = False
    ) -> types.CheckpointInfo:
        request = types.CreateCheckpoint(comment=comment, memory=memory, wait=wait)
        return await self._transport.json("POST", f"{_box(name)}/checkpoints", types.CheckpointInfo, request)

    @call
    async def history(self, name: str) -> list[types.CheckpointInfo]:
        return await self._transport.json("GET", f"{_box(name)}/checkpoints", list[types.CheckpointInfo])

    @call
    async def restore(self, name: str, checkpoint: str, *, disk_only: bool = False) -> types.Restored:
        route = f"{_box(name)}/checkpoints/{_segment(checkpoint)}/restore"
        return await self._transport.json("POST", route, types.Restored, disk_only=disk_only or None)

    @call
    async def forget(self, name: str, checkpoint: str) -> None:
        await self._transport.send("DELETE", f"{_box(name)}/checkpoints/{_segment(checkpoint)}")

    @call
    async def diff(
        self, name: str, earlier: str, later: str | None = None, path: str | None = None
    ) -> types.Diff:
        return await self._transport.json(
            "GET", f"{_box(name)}/checkpoints/{_segment(earlier)}/diff", types.Diff, to=later, path=path
        )

    @call
    async def images(self) -> list[types.ImageInfo]:
        return await self._transport.json("GET", "/v1/images", list[types.ImageInfo])

    @call
    async def import_image(self, name: str, archive: Content, *, replace: bool = False) -> types.ImageInfo:
        """A tar archive, which may be compressed: an OCI layout, from `docker save`, or a root."""
        answer = await self._transport.upload(_image(name), archive, replace=replace or None)
        with self._transport.translating_errors():
            return msgspec.json.decode(answer, type=types.ImageInfo)

    @call
    async def pull_image(
        self, name: str, reference: str, *, insecure: bool = False, replace: bool = False
    ) -> types.ImageInfo:
        request = types.PullImage(reference=reference, insecure=insecure, replace=replace)
        return await self._transport.json("POST", f"{_image(name)}/pull", types.ImageInfo, request)

    @call
    async def build_image(self, name: str, request: types.BuildImage) -> types.ImageInfo:
        return await self._transport.json("POST", f"{_image(name)}/build", types.ImageInfo, request)

    @call
    async def remove_image(self, name: str) -> None:
        await self._transport.send("DELETE", _image(name))

    @call
    async def verify(self, *, read_data: bool = False, adopt: bool = False) -> types.Verified:
        return await self._transport.json(
            "POST", "/v1/verify", types.Verified, types.Verify(read_data=read_data, adopt=adopt)
        )

    @call
    async def change_passphrase(self, passphrase: str) -> None:
        await self._transport.send("PUT", "/v1/passphrase", types.Passphrase(passphrase=passphrase))

    @call
    async def prune(self) -> types.Pruned:
        return await self._transport.json("POST", "/v1/prune", types.Pruned)

    @call
    async def recover(self, request: types.Recover) -> types.Recovered:
        return await self._transport.json("POST", "/v1/recover", types.Recovered, request)

    @call
    async def add_keys(
        self,
        text: str,
        *,
        role: types.Role | None = None,
        boxes: list[str] | None = None,
        expires: types.Duration | None = None,
    ) -> list[types.KeyInfo]:
        request = types.AddKeys(keys=text, role=role, boxes=boxes, expires=expires)
        return await self._transport.json("POST", "/v1/keys", list[types.KeyInfo], request)

    @call
    async def keys(self) -> list[types.KeyInfo]:
        return await self._transport.json("GET", "/v1/keys", list[types.KeyInfo])

    @call
    async def remove_key(self, fingerprint_or_comment: str) -> None:
        await self._transport.send("DELETE", "/v1/keys", key=fingerprint_or_comment)

    @call
    async def network(self, name: str) -> types.NetworkPolicy:
        return await self._transport.json("GET", f"{_box(name)}/network", types.NetworkPolicy)

    @call
    async def set_network(self, name: str, policy: types.NetworkPolicy) -> types.NetworkPolicy:
        return await self._transport.json("PUT", f"{_box(name)}/network", types.NetworkPolicy, policy)

    @call
    async def change_rules(self, name: str, request: types.ChangeRules) -> types.NetworkPolicy:
        return await self._transport.json("PATCH", f"{_box(name)}/network", types.NetworkPolicy, request)

    @call
    async def secrets(self, name: str) -> list[types.SecretInfo]:
        return await self._transport.json("GET", f"{_box(name)}/secrets", list[types.SecretInfo])

    @call
    async def set_secret(self, name: str, secret: str, request: types.SetSecret) -> types.SecretInfo:
        route = f"{_box(name)}/secrets/{_segment(secret)}"
        return await self._transport.json("PUT", route, types.SecretInfo, request)

    @call
    async def remove_secret(self, name: str, secret: str) -> None:
        await self._transport.send("DELETE", f"{_box(name)}/secrets/{_segment(secret)}")

    @call
    async def create_token(
        self,
        name: str,
        *,
        role: types.Role | None = None,
        boxes: list[str] | None = None,
        expires: types.Duration | None = None,
        max_boxes: int | None = None,
        max_memory: types.Size | None = None,
        max_disk: types.Size | None = None,
        grant: str | None = None,
    ) -> types.NewToken:
        """No wider than this client's own."""
        request = types.CreateToken(
            name=name,
            role=role,
            boxes=boxes,
            expires=expires,
            max_boxes=max_boxes,
            max_memory=max_memory,
            max_disk=max_disk,
            grant=grant,
        )
        return await self._transport.json("POST", "/v1/tokens", types.NewToken, request)

    @call
    async def tokens(self) -> list[types.TokenInfo]:
        return await self._transport.json("GET", "/v1/tokens", list[types.TokenInfo])

    @call
    async def revoke_token(self, name: str) -> None:
        await self._transport.send("DELETE", f"/v1/tokens/{_segment(name)}")

    async def _process(self, route: str, request: str | None = None) -> ProcessT:
        socket = self._transport.socket()
        session = await socket.open(route, "session_info", request)
        return self._new_process(socket, session["tty"])


def _service(name: str, service: str) -> str:
    return f"{_box(name)}/services/{_segment(service)}"


def _image(name: str) -> str:
    return f"/v1/images/{_segment(name)}"


def _box(name: str) -> str:
    return f"/v1/boxes/{_segment(name)}"


def _segment(text: str) -> str:
    # Routers decode these before they match, however they are quoted.
    if text.strip(".") == "" or "/" in text or text != text.encode(errors="replace").decode():
        raise errors.Invalid(f"{text!r} is not a name. Names have letters, digits and hyphens.")
    return quote(text, safe="")
