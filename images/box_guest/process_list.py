"""Lists the box's processes, as the box itself would see them."""

import asyncio
import contextlib
import json

from box_guest import messages, process_table, users
from box_guest.inside import Inside
from box_guest.messages import Message
from box_guest.sessions import Sessions
from box_guest.wire.streams import Stream

MAX_COMMAND = 4096


async def send(inside: Inside, sessions: Sessions, stream: Stream) -> None:
    """As one JSON array, which may be too large for a message."""
    found = await asyncio.to_thread(_scan)  # A process that is stuck holds up the reading of its command.
    uids = {each["user"] for each in found}
    names = await inside.run("root", lambda _: {uid: users.names(uid, 0)[0] for uid in uids})
    launches = sessions.launches()
    listed = [each | {"user": names[each["user"]], "session": launches.get(each["pid"])} for each in found]
    messages.send(stream)
    await stream.write(json.dumps(listed, ensure_ascii=False).encode(errors="replace"))
    stream.write_eof()


def _scan() -> list[Message]:
    found: list[Message] = []
    pids = {}
    for entry in process_table.scan().values():
        with contextlib.suppress(OSError):
            rows = (line.partition(b":") for line in process_table.read(entry.pid, "status").splitlines())
            status = {name: value.split() for name, _, value in rows}
            if len(status[b"NSpid"]) > 1:  # The others are the agent's own.
                pids[entry.pid] = int(status[b"NSpid"][1])
                words = process_table.read(entry.pid, "cmdline")[:MAX_COMMAND].rstrip(b"\0")
                found.append(
                    {
                        "pid": pids[entry.pid],
                        "parent": entry.parent,
                        "user": int(status[b"Uid"][1]),
                        "command": words.decode(errors="replace").split("\0") if words else [entry.name],
                        "memory": int(status.get(b"VmRSS", [0])[0]) << 10,
                    }
                )
    return [each | {"parent": pids.get(each["parent"])} for each in found]
