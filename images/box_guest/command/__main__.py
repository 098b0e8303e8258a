"""Acts on the box that it runs in. /.box/README.md says more about this computer."""

import argparse
import json
import os
import shlex
import signal
import sys
from collections.abc import Callable
from typing import Any

from box_guest.command.service import SELF, Failure, call, segment, stream

Arguments = argparse.Namespace
Report = tuple[Any, str]  # For --json, and for people.


def info(_: Arguments) -> Report:
    box = call("GET", SELF)
    idle = "never" if box["idle_seconds"] is None else f"after {box['idle_seconds']:g} s with nothing to do"
    rows = {
        "Name": box["name"],
        "URL": f"{box['url']} ({'public' if box['public'] else 'private'}), to port {box['http_port']}",
        "Sleeps": idle,
        "Kept awake by": "; ".join(box["awake_because"]) or "nothing",
        "Checkpoint": box["checkpoint"] or "none",
    }
    return box, _table(list(rows.items()), "")


def checkpoint(given: Arguments) -> Report:
    request = {"comment": given.message, "memory": given.memory, "wait": given.wait}
    made = call("POST", f"{SELF}/checkpoints", request)
    return made, f"Saved {made['id']}."


def history(_: Arguments) -> Report:
    found = call("GET", f"{SELF}/checkpoints")
    rows = [
        (each["id"], _moment(each["created_at"]), "durable" * each["durable"], each["comment"])
        for each in found
    ]
    return found, _table(rows, "There are no checkpoints yet.")


def hold(given: Arguments) -> Report:
    box = call("POST", f"{SELF}/hold", {"duration": given.duration})
    held = (reason for reason in box["awake_because"] if reason.startswith("it is held"))
    return box, f"{box['name']}: {next(held, 'it is not held')}."


def set_hooks(given: Arguments) -> Report:
    if given.before_sleep is None and given.after_wake is None:
        raise Failure("Give --before-sleep or --after-wake.", 2)
    hooks = {"before_sleep": given.before_sleep, "after_wake": given.after_wake}
    return call("PATCH", SELF, hooks), "Changed."


def wake_at(given: Arguments) -> Report:
    if given.cancel is not None:
        call("DELETE", f"{SELF}/wakes/{segment(given.cancel)}")
        return {"id": given.cancel, "cancelled": True}, "Cancelled."
    if given.when is None:
        if given.command:
            raise Failure("Give a time or a cron schedule before the command.", 2)
        found = call("GET", f"{SELF}/wakes")
        rows = [
            (each["id"], _moment(each["next_at"]), each["cron"] or "once", _words(each["command"]))
            for each in found
        ]
        return found, _table(rows, "No wakes are set.")
    request = {"when": given.when, "command": given.command or None, "timezone": given.timezone}
    wake = call("POST", f"{SELF}/wakes", request)
    return wake, f"Set wake {wake['id']}. It is next due at {_moment(wake['next_at'])}."


def add_service(given: Arguments) -> Report:
    if not given.command:
        raise Failure("Give a command: box service add SERVICE -- COMMAND...", 2)
    if malformed := [variable for variable in given.env if "=" not in variable]:
        raise Failure(f"--env takes K=V, not {malformed[0]!r}.", 2)
    definition = {
        "command": given.command,
        "user": given.user,
        "cwd": os.path.abspath(given.cwd),
        "env": dict(variable.split("=", 1) for variable in given.env),
        "needs": given.needs,
        "http_port": given.port,
    }
    added = call("PUT", _service(given), definition)
    return added, f"Added {added['name']}. A service does not keep the box awake: for that, use `box hold`."


def list_services(_: Arguments) -> Report:
    found = call("GET", f"{SELF}/services")
    rows = [(each["name"], each["status"], _words(each["command"]), each["error"] or "") for each in found]
    return found, _table(rows, "There are no services.")


def control_service(given: Arguments) -> Report:
    service = call("POST", f"{_service(given)}/{given.verb}")
    return service, f"{service['name']} is {service['status']}."


def remove_service(given: Arguments) -> Report:
    call("DELETE", _service(given))
    return {"name": given.service, "removed": True}, "Removed."


def show_logs(given: Arguments) -> Report:
    for data in stream("GET", f"{_service(given)}/logs?lines={given.lines}&follow={given.follow}"):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    sys.exit()


def _service(given: Arguments) -> str:
    return f"{SELF}/services/{segment(given.service)}"


def _moment(text: str) -> str:
    return f"{text[:10]} {text[11:19]} UTC"


def _words(command: str | list[str] | None) -> str:
    return shlex.join(command) if isinstance(command, list) else command or ""


def _table(rows: list[Any], if_empty: str) -> str:
    cells = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells) or if_empty


def _parser() -> argparse.ArgumentParser:
    def add(group: Any, name: str, run: Callable[[Arguments], Report], about: str) -> Any:
        command = group.add_parser(name, help=about, description=about)
        command.set_defaults(run=run)
        if run is not show_logs:
            command.add_argument("--json", action="store_true", help="print one JSON document")
        return command

    parser = argparse.ArgumentParser("box", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    add(commands, "info", info, "show this box, and what keeps it awake")
    command = add(commands, "checkpoint", checkpoint, "save the state of the disk")
    command.add_argument("-m", "--message", default="", help="what to remember it by")
    command.add_argument("--memory", action="store_true", help="save the running processes too")
    command.add_argument("--wait", action="store_true", help="wait until it is stored in the bucket")
    add(commands, "history", history, "list the checkpoints, oldest first")
    command = add(commands, "hold", hold, "stay awake for a time, such as 2h; 0 ends the hold")
    command.add_argument("duration")
    command = add(commands, "wake-at", wake_at, "set a wake, which runs what follows `--`; or list them")
    command.add_argument("when", nargs="?", metavar="TIME|CRON", help="such as 20m, 09:00 or '0 9 * * 1-5'")
    command.add_argument("--timezone", default="UTC", help="such as Europe/Paris; the default is UTC")
    command.add_argument("--cancel", metavar="ID")
    command = add(commands, "set", set_hooks, "set the hooks around sleep; an empty one is removed")
    command.add_argument("--before-sleep", metavar="SHELL-TEXT", help="puts the sleep off if it fails")
    command.add_argument("--after-wake", metavar="SHELL-TEXT")

    service = commands.add_parser("service", help="manage the processes that are kept running")
    verbs = service.add_subparsers(required=True, dest="verb", metavar="VERB")
    add(verbs, "list", list_services, "list them")
    command = add(verbs, "add", add_service, "add or replace one, which runs what follows `--`")
    command.add_argument("--port", type=int, help="it listens here, and the box's URL leads to it")
    command.add_argument("--needs", action="append", default=[], metavar="SERVICE", help="start after it")
    command.add_argument("-e", "--env", action="append", default=[], metavar="K=V")
    command.add_argument("--cwd", default=".", help="the default is the present folder")
    command.add_argument("-u", "--user", help="the default is agent")
    logs = add(verbs, "logs", show_logs, "print the last of its output")
    logs.add_argument("-n", "--lines", type=int, default=100)
    logs.add_argument("-f", "--follow", action="store_true")
    others = [add(verbs, verb, control_service, f"{verb} one") for verb in ("start", "stop", "restart")]
    for each in (command, logs, *others, add(verbs, "remove", remove_service, "stop one, and forget it")):
        each.add_argument("service")
    return parser


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    words = sys.argv[1:] or ["--help"]
    end = words.index("--") if "--" in words else len(words)
    given = _parser().parse_args(words[:end], Arguments(command=words[end + 1 :]))
    try:
        document, text = given.run(given)
        print(json.dumps(document, indent=2) if given.json else text, flush=True)
    except Failure as failure:
        print(f"box: {failure}", file=sys.stderr)
        sys.exit(failure.status)
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)


if __name__ == "__main__":
    main()
