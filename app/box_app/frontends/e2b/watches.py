"""Watches on folders. The blocking clients poll for the changes, and the others have them streamed."""

import posixpath

from box_app.frontends.e2b.calls import KEEPALIVE, Call, Wire
from box_app.frontends.e2b.entries import ROOT, absolute, describe, look_up
from box_client.errors import Overloaded
from box_client.types import FileChanges, StartWatch

TYPES = {
    "created": "EVENT_TYPE_CREATE",
    "written": "EVENT_TYPE_WRITE",
    "removed": "EVENT_TYPE_REMOVE",
    "moved": "EVENT_TYPE_RENAME",
    "attributes": "EVENT_TYPE_CHMOD",
}
# Ends the id of a watch whose events are to describe their files.
WITH_ENTRIES = "+entries"
LOST = "Some changes were dropped, because too many were left unread"


class Watch(Wire):
    path: str = ""
    recursive: bool = False
    include_entry: bool = False


class AboutWatcher(Wire):
    watcher_id: str = ""


async def watch_dir(call: Call) -> None:
    async def follow() -> None:
        async with call.facade.files.watching(call.caller, call.name, await _request(call, asked)) as watch:
            await call.emit({"start": {}})
            while True:
                found = await call.facade.files.read_watch(call.caller, call.name, watch.id, KEEPALIVE)
                for event in await _events(call, found, asked.include_entry):
                    await call.emit({"filesystem": event})

    asked, timeout = await call.read_only_frame(Watch), call.timeout
    await call.stream(follow(), {"keepalive": {}}, timeout)


async def create_watcher(call: Call) -> None:
    asked = await call.read(Watch)
    watch = await call.facade.files.start_watch(call.caller, call.name, await _request(call, asked))
    await call.answer({"watcherId": watch.id + WITH_ENTRIES * asked.include_entry})


async def get_watcher_events(call: Call) -> None:
    watch, with_entries, _ = (await call.read(AboutWatcher)).watcher_id.partition(WITH_ENTRIES)
    found = await call.facade.files.read_watch(call.caller, call.name, watch, 0)
    await call.answer({"events": await _events(call, found, bool(with_entries))})


async def remove_watcher(call: Call) -> None:
    watch = (await call.read(AboutWatcher)).watcher_id.removesuffix(WITH_ENTRIES)
    await call.facade.files.stop_watch(call.caller, call.name, watch)
    await call.answer({})


async def _request(call: Call, asked: Watch) -> StartWatch:
    return StartWatch(path=await absolute(call, asked.path), recursive=asked.recursive, user=ROOT)


async def _events(call: Call, found: FileChanges, with_entries: bool) -> list[dict[str, object]]:
    if found.lost:
        raise Overloaded(LOST)
    events = []
    for change in found.changes:
        event: dict[str, object] = {"name": change.name, "type": TYPES[change.kind]}
        is_wanted = with_entries and change.kind not in ("removed", "moved")
        if is_wanted and (entry := await look_up(call, posixpath.join(found.path, change.name))):
            event["entry"] = await describe(call, entry)
        events.append(event)
    return events
