"""Finds out who is calling E2B's API, and takes a call into a sandbox to its host and its handler."""

import contextlib
import re
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple

import structlog

from box_app.base.error_mapping import explain
from box_app.config.domain import port_and_rest
from box_app.facade import Facade
from box_app.facade.guard import Rule
from box_app.facade.types import Caller
from box_app.frontends.e2b import (
    filesystem,
    interpreter,
    processes,
    signatures,
    transfers,
    unsupported,
    watches,
)
from box_app.frontends.e2b.calls import Call, header_of
from box_app.frontends.e2b.errors import Form, Gone, Translator, Unsupported, in_connects_form
from box_app.frontends.e2b.frames import last_frame
from box_app.frontends.http import forwarding, headers
from box_app.frontends.http.dependencies import caller_of
from box_app.frontends.http.gate import Gate, Serving, address_of
from box_app.frontends.http.responses import Sender, refuse, reported, respond
from box_client.errors import BoxError, NotFound, Paused, Unauthorized

API_PATHS = re.compile(r"(/v[23])?/(sandboxes|snapshots|templates|volumes|secrets)(/.*)?", re.DOTALL)
SANDBOX_PATHS = re.compile(
    r"/(process\.Process/.*|filesystem\.Filesystem/.*|files|health|execute|contexts(/.*)?)", re.DOTALL
)
# Where clients expect a sandbox's own daemon and its interpreter, if they have no other address for them.
OWN_PORTS = (49983, 49999)
SANDBOX_ID, ACCESS_PASS = b"e2b-sandbox-id", b"x-access-token"
GO_AHEAD = [(b"access-control-allow-methods", b"GET, POST"), (b"access-control-allow-headers", b"*")]
NO_PASS = "The sandbox's access token is missing or wrong, or its API key has been revoked. Connect again."

log = structlog.get_logger()


class Handler(NamedTuple):
    serve: Callable[[Call], Awaitable[None]]
    form: Form = "unary"
    # Whether the traffic pass will do. Clients send no other with these.
    is_traffic: bool = False
    wakes: bool = True


async def _health(call: Call) -> None:
    await call.answer({})


async def _unknown(call: Call) -> None:
    raise Unsupported(f"{call.scope['method']} {call.scope['path'][:80]}", "Run a command instead.")


PROCESS, FILESYSTEM = "POST /process.Process/", "POST /filesystem.Filesystem/"
HANDLERS = {
    f"{PROCESS}Start": Handler(processes.start, "stream"),
    f"{PROCESS}Connect": Handler(processes.connect, "stream"),
    f"{PROCESS}StreamInput": Handler(processes.stream_input, "stream"),
    f"{PROCESS}SendInput": Handler(processes.send_input),
    f"{PROCESS}CloseStdin": Handler(processes.close_stdin),
    f"{PROCESS}SendSignal": Handler(processes.send_signal),
    f"{PROCESS}Update": Handler(processes.update),
    f"{PROCESS}List": Handler(processes.list_all),
    f"{FILESYSTEM}Stat": Handler(filesystem.stat),
    f"{FILESYSTEM}ListDir": Handler(filesystem.list_dir),
    f"{FILESYSTEM}MakeDir": Handler(filesystem.make_dir),
    f"{FILESYSTEM}Move": Handler(filesystem.move),
    f"{FILESYSTEM}Remove": Handler(filesystem.remove),
    f"{FILESYSTEM}WatchDir": Handler(watches.watch_dir, "stream"),
    f"{FILESYSTEM}CreateWatcher": Handler(watches.create_watcher),
    f"{FILESYSTEM}GetWatcherEvents": Handler(watches.get_watcher_events),
    f"{FILESYSTEM}RemoveWatcher": Handler(watches.remove_watcher),
    "GET /files": Handler(transfers.download, "plain"),
    "HEAD /files": Handler(transfers.download, "plain"),
    "POST /files": Handler(transfers.upload, "plain"),
    "GET /health": Handler(_health, "plain", wakes=False),
    "POST /execute": Handler(interpreter.execute, "plain"),
    "POST /contexts": Handler(interpreter.create_context, "plain", is_traffic=True),
    "GET /contexts": Handler(interpreter.list_contexts, "plain", is_traffic=True),
    "DELETE /contexts/ID": Handler(interpreter.remove_context, "plain", is_traffic=True),
    "POST /contexts/ID/restart": Handler(interpreter.restart_context, "plain", is_traffic=True),
}
UNKNOWN = Handler(_unknown, "plain", wakes=False)


def is_for_e2b(scope: Any) -> bool:
    return scope["type"] == "http" and bool(API_PATHS.fullmatch(scope["path"]) or is_into_a_sandbox(scope))


def is_into_a_sandbox(scope: Any) -> bool:
    return scope["type"] == "http" and SANDBOX_PATHS.fullmatch(scope["path"]) is not None


def sandbox_at(label: str, scope: Any) -> str | None:
    """The sandbox that a request to a port's URL is a call into. Any other is for the server at that port."""
    if (parts := port_and_rest(label)) and parts[0] in OWN_PORTS and is_into_a_sandbox(scope):
        return parts[1] if _pass_of(scope) or signatures.is_signed(scope) else None
    return None


class E2B:
    def __init__(self, facade: Facade, gate: Gate, routes: Serving) -> None:
        self._facade = facade
        self._gate = gate
        self._routes = routes

    async def serve(self, scope: Any, receive: Any, send: Any, name: str | None = None) -> None:
        if not is_into_a_sandbox(scope):
            if key := header_of(scope, b"x-api-key"):
                _set_headers(scope, {b"authorization": f"Bearer {key}"})
            return await self._gate.authenticate(self._route, scope, receive, Translator("api", scope, send))
        if signatures.is_signed(scope):
            send = partial(_for_any_page, send)
            if scope["method"] == "OPTIONS":
                return await respond(scope, send, 204, GO_AHEAD, b"")
        send = Translator(_handler_of(scope).form, scope, send)
        try:
            caller = await self._identify(scope, name or header_of(scope, SANDBOX_ID))
        except BoxError as error:
            return await refuse(scope, send, error)
        await self._gate.serve_as(caller, self._on_its_host, scope, receive, send, NO_PASS)

    async def serve_here(self, scope: Any, receive: Any, send: Any) -> None:
        """For a call into a sandbox, whose caller has been found by this host or another."""
        caller, name, handler = caller_of(scope), header_of(scope, SANDBOX_ID), _handler_of(scope)
        answer = Sender(send)
        try:
            async with contextlib.AsyncExitStack() as visit:
                entering = self._facade.sandboxes.enter(caller, name, _pass_of(scope), wakes=handler.wakes)
                try:
                    entered = await visit.enter_async_context(entering)
                except (NotFound, Paused):
                    raise Gone(name) from None
                call = Call(self._facade, caller, name, entered, scope, receive, answer)
                async with call.while_it_runs():
                    await handler.serve(call)
        except Exception as failure:
            error = explain(failure)
            if not answer.has_begun:
                await refuse(scope, send, error)
            elif handler.form == "stream":
                ending = last_frame(in_connects_form(reported(error).error, error.status, str(error)))
                await send({"type": "http.response.body", "body": ending})
            else:
                log.info("answer broke off", box=name, cause=str(error))

    async def _route(self, scope: Any, receive: Any, send: Any) -> None:
        """A route that is missing says so, rather than pass for a missing sandbox."""
        if refusal := unsupported.refusal(scope["method"], scope["path"]):
            return await refuse(scope, send, refusal)
        await self._routes(scope, receive, send)

    async def _on_its_host(self, scope: Any, receive: Any, send: Any) -> None:
        rule = Rule("use", names_box=True, wakes=_handler_of(scope).wakes, may_be_gone=True)
        caller, name = caller_of(scope), header_of(scope, SANDBOX_ID)
        await forwarding.serve_on_its_host(
            self._facade, caller, name, rule, self.serve_here, scope, receive, send
        )

    async def _identify(self, scope: Any, name: str) -> Caller:
        """Leaves the sandbox's name and the pass that opened it in the headers, for `serve_here`."""
        access, text = self._facade.access, header_of(scope, ACCESS_PASS)
        is_traffic = not text and _handler_of(scope).is_traffic
        if not text and signatures.is_signed(scope):
            if (found := await access.find_pass(signatures.Signed(scope).is_by)) is None:
                raise Unauthorized(signatures.WRONG)
            name, text = found
            _set_headers(scope, {b"authorization": ""})  # The signature says who the user is.
        text = header_of(scope, headers.TRAFFIC_PASS) if is_traffic else text
        _set_headers(scope, {SANDBOX_ID: name, ACCESS_PASS: text})
        finding = partial(
            access.by_pass, "traffic" if is_traffic else "access", name, text, address_of(scope)
        )
        if caller := finding() or (finding() if text and await access.catch_up() else None):
            return caller
        raise Unauthorized(NO_PASS)


async def _for_any_page(send: Any, message: Any) -> None:
    """A signed URL is its own credential, so it is no matter which page uses it."""
    if message["type"] == "http.response.start":
        message["headers"] = [*message["headers"], (b"access-control-allow-origin", b"*")]
    await send(message)


def _handler_of(scope: Any) -> Handler:
    path = re.sub("^/contexts/[^/]+", "/contexts/ID", scope["path"])
    return HANDLERS.get(f"{scope['method']} {path}", UNKNOWN)


def _pass_of(scope: Any) -> str:
    return header_of(scope, ACCESS_PASS) or header_of(scope, headers.TRAFFIC_PASS)


def _set_headers(scope: Any, values: dict[bytes, str]) -> None:
    others = [each for each in scope["headers"] if each[0] not in values]
    scope["headers"] = [*others, *((name, value.encode("latin-1")) for name, value in values.items())]
