"""Acts on the box that it runs in. /.box/README.md says more about this computer."""

import argparse
import json
import os
import signal
import sys
from collections.abc import Callable
from typing import Any

from box_guest.command import granted, own
from box_guest.command.service import SELF, Failure, segment
from box_guest.command.text import Arguments, Report

Run = Callable[[Arguments], Report]


class _Commands:
    def __init__(self, parser: argparse.ArgumentParser, dest: str) -> None:
        self._group = parser.add_subparsers(required=True, dest=dest, metavar="COMMAND")

    def add(self, name: str, run: Run, about: str, *, for_others: bool = False) -> Any:
        command = self._group.add_parser(name, help=about, description=about)
        command.set_defaults(run=run)
        command.add_argument("--json", action="store_true", help="print one JSON document")
        if for_others:
            command.add_argument("box", metavar="NAME")
        elif run.__module__ == own.__name__:
            command.add_argument("--box", metavar="NAME", help="another box, if this one was granted it")
        return command

    def group(self, name: str, about: str) -> "_Commands":
        return _Commands(self._group.add_parser(name, help=about, description=about), "verb")


def _add_own(commands: _Commands) -> None:
    commands.add("info", own.info, "show this box, and what keeps it awake")
    command = commands.add("checkpoint", own.checkpoint, "save the state of the disk")
    command.add_argument("-m", "--message", default="", help="what to remember it by")
    command.add_argument("--name", dest="tag", metavar="TAG", help="works wherever its id does")
    command.add_argument("--memory", action="store_true", help="save the running processes too")
    command.add_argument("--wait", action="store_true", help="wait until it is stored in the bucket")
    commands.add("history", own.history, "list the checkpoints, oldest first")
    command = commands.add("hold", own.hold, "stay awake for a time, such as 2h; 0 ends the hold")
    command.add_argument("duration")
    command = commands.add("wake-at", own.wake_at, "set a wake, which runs what follows `--`; or list them")
    command.add_argument("when", nargs="?", metavar="TIME|CRON", help="such as 20m, 09:00 or '0 9 * * 1-5'")
    command.add_argument("--timezone", default="UTC", help="such as Europe/Paris; the default is UTC")
    command.add_argument("--cancel", metavar="ID")
    command = commands.add("set", own.set_hooks, "set the hooks around sleep; an empty one is removed")
    command.add_argument("--before-sleep", metavar="SHELL-TEXT", help="puts the sleep off if it fails")
    command.add_argument("--after-wake", metavar="SHELL-TEXT")

    verbs = commands.group("service", "manage the processes that are kept running")
    verbs.add("list", own.list_services, "list them")
    command = verbs.add("add", own.add_service, "add or replace one, which runs what follows `--`")
    command.add_argument("--port", type=int, help="it listens here, and the box's URL leads to it")
    command.add_argument("--needs", action="append", default=[], metavar="SERVICE", help="start after it")
    _add_process_options(command, "the present folder")
    logs = verbs.add("logs", own.show_logs, "print the last of its output")
    logs.add_argument("-n", "--lines", type=int, default=100)
    logs.add_argument("-f", "--follow", action="store_true")
    others = [verbs.add(verb, own.control_service, f"{verb} one") for verb in ("start", "stop", "restart")]
    for each in (command, logs, *others, verbs.add("remove", own.remove_service, "stop one, and forget it")):
        each.add_argument("service")


def _add_granted(commands: _Commands) -> None:
    def add(name: str, run: Run, about: str) -> Any:
        return commands.add(name, run, f"with a grant: {about}", for_others=True)

    listing = commands.add("list", granted.list_boxes, "with a grant: list the boxes that it covers")
    command = add("create", granted.create, "make a box, with this one's network policy")
    for each in (listing, command):
        each.add_argument("--label", dest="add_labels", action="append", default=[], metavar="K=V")
    for option in ("--image", "--memory", "--disk", "--idle", "--expires"):
        command.add_argument(option)
    command.add_argument("--cpus", type=int)
    command.add_argument("--from", metavar="BOX[@CHECKPOINT]", help="make it a fork")
    command = add("exec", granted.run, "run what follows `--` in a box, then print its output")
    _add_process_options(command, "the user's home folder")
    command.add_argument("--timeout", metavar="TIME")
    command.add_argument("-d", "--detach", action="store_true")
    command.add_argument("-i", "--stdin", action="store_true", help="pass it this command's input")
    for verb in ("sleep", "wake", "stop", "restart"):
        add(verb, granted.change_state, f"{verb} a box")
    which = add("restore", granted.restore, "put a box back to a checkpoint").add_mutually_exclusive_group(
        required=True
    )
    which.add_argument("checkpoint", metavar="ID", nargs="?")
    which.add_argument("--from", dest="source", metavar="BOX[@CHECKPOINT]", help="take that box's disk")
    add("rename", granted.rename, "give a box another name").add_argument("new")
    add("delete", granted.delete, "delete a box; it can be recovered for 7 days")
    add("recover", granted.recover, "bring back a deleted box")

    verbs = commands.group("token", "with a grant: hand on a part of it")
    command = verbs.add("create", granted.create_token, "make a narrower token")
    command.add_argument("--boxes", action="append", metavar="NAME|PREFIX*")
    command.add_argument("--role", choices=("read", "use", "manage"))
    command.add_argument("--expires", metavar="TIME")
    command.add_argument("--max-boxes", type=int, metavar="N")
    command.add_argument("--grant", metavar="BOX", help="give it to that box's own `box` command")
    for each in (command, verbs.add("revoke", granted.revoke_token, "end one")):
        each.add_argument("token", metavar="NAME")


def _add_process_options(command: Any, usual_folder: str) -> None:
    command.add_argument("-e", "--env", action="append", default=[], metavar="K=V")
    command.add_argument("--cwd", help=f"the default is {usual_folder}")
    command.add_argument("-u", "--user", help="the default is agent")


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    words = sys.argv[1:] or ["--help"]
    end = words.index("--") if "--" in words else len(words)
    parser = argparse.ArgumentParser("box", description=__doc__)
    _add_own(commands := _Commands(parser, "name"))
    _add_granted(commands)
    given = parser.parse_args(words[:end], Arguments(command=words[end + 1 :], box=None))
    try:
        given.route = SELF if given.box is None else f"/v1/boxes/{segment(given.box)}"
        document, text = given.run(given)
        print(json.dumps(document, indent=2) if given.json else text, flush=True)
    except Failure as failure:
        print(f"box: {failure}", file=sys.stderr)
        sys.exit(failure.status)
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)


if __name__ == "__main__":
    # Each of argparse's messages would be looked for in translations, which takes most of the start.
    argparse._ = str  # type: ignore[attr-defined]
    main()
