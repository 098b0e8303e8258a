"""Watches folders with inotify. Changes wait here until they are asked for, so none is lost to a sleep."""

import asyncio
import errno
import os
import struct
import time
from collections import deque
from collections.abc import Iterator

from box_guest import descriptors, linux, messages
from box_guest.files import ASIDE, REPLACING, expand
from box_guest.inside import Inside
from box_guest.messages import Message
from box_guest.news import News
from box_guest.users import User
from box_guest.wire.streams import Stream

MODIFY, ATTRIB, MOVED_FROM, MOVED_TO, CREATE, DELETE = 0x2, 0x4, 0x40, 0x80, 0x100, 0x200
DELETE_SELF, MOVE_SELF, OVERFLOW, IGNORED = 0x400, 0x800, 0x4000, 0x8000
ONLY_FOLDER, DONT_FOLLOW, IS_FOLDER = 0x1000000, 0x2000000, 0x40000000
KINDS = {
    CREATE: "created",
    MOVED_TO: "created",
    MODIFY: "written",
    DELETE: "removed",
    MOVED_FROM: "moved",
    ATTRIB: "attributes",
}
WANTED = sum(KINDS) | DELETE_SELF | MOVE_SELF | ONLY_FOLDER
HEAD = struct.Struct("iIII")
MAX_WATCHES, MAX_UNREAD = 64, 10_000
# What one answer holds, in characters of paths.
MAX_ANSWER = 100_000
# A watch that has not been read for so long may be ended to make room for another.
ABANDONED = 600


class Watches:
    def __init__(self, inside: Inside) -> None:
        self._inside = inside
        self._by_id: dict[str, _Watch] = {}

    async def start(self, stream: Stream, request: Message) -> None:
        self._make_room()
        watch = _Watch(self._inside, request["user"], request["recursive"])
        try:
            await watch.start(request["path"])
        except BaseException:
            watch.stop()
            raise
        self._by_id[watch_id := os.urandom(8).hex()] = watch
        messages.send(stream, id=watch_id, path=_text(watch.top))
        if request["held"]:
            await stream.wait_closed()
            if self._by_id.pop(watch_id, None):
                watch.stop()

    async def read(self, stream: Stream, request: Message) -> None:
        watch = self._find(request["id"])
        waiting = asyncio.create_task(watch.wait(request["wait"]))
        leaving = asyncio.create_task(stream.wait_closed())
        await asyncio.wait([waiting, leaving], return_when=asyncio.FIRST_COMPLETED)
        leaving.cancel()
        if not stream.closed:  # Or they are kept for the next to ask.
            messages.send(stream, path=_text(watch.top), **watch.take())

    async def stop(self, stream: Stream, request: Message) -> None:
        self._find(request["id"]).stop()
        del self._by_id[request["id"]]
        messages.send(stream)

    def _make_room(self) -> None:
        if len(self._by_id) >= MAX_WATCHES:
            oldest = min(self._by_id, key=lambda each: self._by_id[each].read_at)
            if time.monotonic() - self._by_id[oldest].read_at < ABANDONED:
                raise OSError(errno.EBUSY, f"the box already has {MAX_WATCHES} watches. Stop some")
            self._by_id.pop(oldest).stop()

    def _find(self, watch_id: str) -> "_Watch":
        if watch_id not in self._by_id:
            raise OSError(errno.ENOENT, f"there is no watch {watch_id[:80]!r}. A restart ends them all")
        return self._by_id[watch_id]


class _Watch:
    def __init__(self, inside: Inside, user: str | None, recursive: bool) -> None:
        self.top = ""
        self.read_at = time.monotonic()
        self._inside = inside
        self._user = user
        self._recursive = recursive
        self._inotify = linux.new_inotify(os.O_NONBLOCK)
        self._folders: dict[int, str] = {}
        self._unread: deque[tuple[str, str]] = deque()
        self._has_lost = self._is_stopped = False
        self._arriving = ""
        self._news = News()
        self._turn = asyncio.Lock()
        self._following: asyncio.Task[None] | None = None

    async def start(self, path: str) -> None:
        def begin(user: User) -> None:
            self.top = os.path.realpath(expand(path, user))
            self._folders[linux.add_watch(self._inotify, self.top, WANTED)] = ""
            if self._recursive:
                self._enter("")

        await self._inside.run(self._user, begin)
        self._following = asyncio.create_task(self._follow())

    def stop(self) -> None:
        async def close() -> None:
            async with self._turn:  # A thread may be using the descriptor.
                if following:
                    following.cancel()
                    await asyncio.wait([following])
                os.close(self._inotify)

        following, self._is_stopped = self._following, True
        self._following = asyncio.create_task(close())
        self._news.announce()

    async def wait(self, seconds: float) -> None:
        """Afterwards it has all that happened before the call."""
        self.read_at = time.monotonic()
        await self._catch_up()
        await self._news.until(lambda: self._unread or self._has_lost or self._is_stopped, seconds)

    def take(self) -> Message:
        changes, size = [], 0
        while self._unread and size < MAX_ANSWER:
            kind, name = self._unread.popleft()
            changes.append({"kind": kind, "name": _text(name)})
            size += len(name) + 50
        has_lost = self._has_lost and not changes
        self._has_lost &= not has_lost
        return {"changes": changes, "more": bool(self._unread) or self._has_lost, "lost": has_lost}

    async def _follow(self) -> None:
        while True:
            await descriptors.readable(self._inotify)
            await self._catch_up()

    async def _catch_up(self) -> None:
        async with self._turn:
            # The kernel's queue is no longer than this, and a busy box must not keep the agent here.
            for _ in range(64):
                if self._is_stopped or not (data := descriptors.read_now(self._inotify)):
                    break
                for number, mask, name in _events(data):
                    await self._take_in(number, mask, name)
        self._news.announce()

    async def _take_in(self, number: int, mask: int, name: str) -> None:
        self._has_lost |= bool(mask & OVERFLOW)
        if (folder := self._folders.get(number)) is None:
            return
        path = os.path.join(folder, name)
        if mask & IGNORED:
            del self._folders[number]
        elif not name:  # Any other folder is reported by the one that it is in.
            if not folder and mask & (DELETE_SELF | MOVE_SELF):
                self._add("removed" if mask & DELETE_SELF else "moved", ".")
        elif name.startswith(ASIDE):  # Box writes a file beside its place, and then renames it.
            self._arriving = name if mask & MOVED_FROM else ""
        elif mask & MOVED_TO and self._arriving:
            if not self._arriving.endswith(REPLACING):
                self._add("created", path)
            self._add("written", path)
            self._arriving = ""
        else:
            self._add(KINDS[mask & ~IS_FOLDER], path)
            if self._recursive and mask & IS_FOLDER:
                await self._follow_folder(mask, path)

    async def _follow_folder(self, mask: int, path: str) -> None:
        if mask & MOVED_FROM:
            for number, folder in list(self._folders.items()):
                if f"{folder}/".startswith(f"{path}/"):
                    del self._folders[number]
                    linux.remove_watch(self._inotify, number)
        elif mask & (CREATE | MOVED_TO):
            try:
                held = await self._inside.run(self._user, lambda _: self._enter(path))
            except (OSError, ValueError):
                self._has_lost = True
                return
            for each in held if mask & CREATE else ():  # They may have been made before it was watched.
                self._add("created", each)

    def _enter(self, top: str) -> list[str]:
        """Watches the folder and those under it, and returns what they hold. Runs inside the box."""
        held, left = [], [top]
        while left:
            path = os.path.join(self.top, folder := left.pop())
            try:
                self._folders[linux.add_watch(self._inotify, path, WANTED | DONT_FOLLOW)] = folder
                with os.scandir(path) as entries:
                    for entry in entries:
                        if not entry.name.startswith(ASIDE):
                            held.append(name := os.path.join(folder, entry.name))
                            left += [name] if entry.is_dir(follow_symlinks=False) else []
            except (FileNotFoundError, NotADirectoryError, PermissionError):
                pass
        return held

    def _add(self, kind: str, name: str) -> None:
        if len(self._unread) >= MAX_UNREAD:
            self._has_lost = True
        elif not self._unread or self._unread[-1] != (kind, name):
            self._unread.append((kind, name))


def _events(data: bytes) -> Iterator[tuple[int, int, str]]:
    start = 0
    while start < len(data):
        number, mask, _, length = HEAD.unpack_from(data, start)
        start += HEAD.size + length
        yield number, mask, os.fsdecode(data[start - length : start].rstrip(b"\0"))


def _text(path: str) -> str:
    return os.fsencode(path).decode(errors="replace")
