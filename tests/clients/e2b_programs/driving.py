"""Lets one suite drive E2B's blocking and async classes alike, and notes which methods it has called."""

import asyncio
import inspect
import os
import threading
import time
import urllib.error
import urllib.request
from importlib.metadata import version

import e2b

IS_ASYNC = os.environ.get("SUITE_STYLE") == "async"
IS_CURRENT = version("e2b") != "2.31.0"
PARTS = ("Sandbox", "Commands", "Pty", "Filesystem", "Git", "CommandHandle", "WatchHandle", "Paginator")

called, seen = set(), set()
_loop = asyncio.new_event_loop()
threading.Thread(target=_loop.run_forever, daemon=True).start()


class Driven:
    def __init__(self, target):
        self.target = target
        self._kind = target if isinstance(target, type) else type(target)
        seen.add(self._kind)

    def __getattr__(self, name):
        found = getattr(self.target, name)
        if not callable(found):
            return _driven(found)

        def call(*arguments, **options):
            called.add((self._kind, name))
            outcome = found(*arguments, **options)
            return _driven(awaited(outcome) if inspect.isawaitable(outcome) else outcome)

        return call


def _driven(value):
    if isinstance(value, list):
        return [_driven(each) for each in value]
    return Driven(value) if type(value).__name__.endswith(PARTS) else value


def awaited(work):
    async def finish():
        return await work

    return asyncio.run_coroutine_threadsafe(finish(), _loop).result()


def uncalled():
    """The public methods, of all the classes that have been met, that have not been called."""
    return {
        f"{kind.__name__}.{name}"
        for kind in seen
        for name in dir(kind)
        if not name.startswith("_") and callable(getattr(kind, name)) and (kind, name) not in called
    }


def pieces(*each):
    async def in_turn():
        for piece in each:
            yield piece

    return in_turn() if IS_ASYNC else iter(each)


def stream_input(part, pid, *each):
    async def send():
        async with part.stream_input(pid) as handle:
            for piece in each:
                await handle.send(piece)

    return awaited(send()) if IS_ASYNC else part.stream_input(pid, each)


def joined(stream):
    async def gather():
        return b"".join([piece async for piece in stream])

    return awaited(gather()) if IS_ASYNC else b"".join(stream)


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return value


def fetch(url, data=None, **headers):
    """Gives the status and the body."""
    assert url.startswith("http://127.0.0.1:")
    request = urllib.request.Request(
        url, data, {name.replace("_", "-"): text for name, text in headers.items()}
    )
    try:
        with urllib.request.urlopen(request, timeout=120) as answer:
            return answer.status, answer.read()
    except urllib.error.HTTPError as refusal:
        return refusal.code, refusal.read()


def visit(host, path="/", **headers):
    """A name under localhost need not resolve."""
    return fetch(os.environ["E2B_API_URL"] + path, Host=host, **headers)


Sandbox = Driven(e2b.AsyncSandbox if IS_ASYNC else e2b.Sandbox)
