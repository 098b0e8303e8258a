"""What a box may always do to itself."""

import os
import sys

from box_guest.command.service import Failure, call, segment, stream
from box_guest.command.text import Arguments, Report, moment, table, variables, words


def info(given: Arguments) -> Report:
    box = call("GET", given.route)
    idle = "never" if box["idle_seconds"] is None else f"after {box['idle_seconds']:g} s with nothing to do"
    rows = {
        "Name": box["name"],
        "URL": f"{box['url']} ({'public' if box['public'] else 'private'}), to port {box['http_port']}",
        "Sleeps": idle,
        "Kept awake by": "; ".join(box["awake_because"]) or "nothing",
        "Next wake": f"{moment(wake['at'])}, for {wake['cause']}"
        if (wake := box.get("next_wake"))
        else "none",
        "Checkpoint": box["checkpoint"] or "none",
    }
    return box, table(list(rows.items()), "")


def checkpoint(given: Arguments) -> Report:
    request = {"comment": given.message, "memory": given.memory, "wait": given.wait, "name": given.tag}
    made = call("POST", f"{given.route}/checkpoints", request)
    return made, f"Saved {made['id']}."


def history(given: Arguments) -> Report:
    found = call("GET", f"{given.route}/checkpoints")
    rows = [
        (
            each["id"],
            each["name"] or "",
            moment(each["created_at"]),
            "durable" * each["durable"],
            each["comment"],
        )
        for each in found
    ]
    return found, table(rows, "There are no checkpoints yet.")


def hold(given: Arguments) -> Report:
    box = call("POST", f"{given.route}/hold", {"duration": given.duration})
    held = (reason for reason in box["awake_because"] if reason.startswith("it is held"))
    return box, f"{box['name']}: {next(held, 'it is not held')}."


def set_hooks(given: Arguments) -> Report:
    if given.before_sleep is None and given.after_wake is None:
        raise Failure("Give --before-sleep or --after-wake.", 2)
    hooks = {"before_sleep": given.before_sleep, "after_wake": given.after_wake}
    return call("PATCH", given.route, hooks), "Changed."


def wake_at(given: Arguments) -> Report:
    if given.cancel is not None:
        call("DELETE", f"{given.route}/wakes/{segment(given.cancel)}")
        return {"id": given.cancel, "cancelled": True}, "Cancelled."
    if given.when is None:
        if given.command:
            raise Failure("Give a time or a cron schedule before the command.", 2)
        found = call("GET", f"{given.route}/wakes")
        rows = [
            (
                each["id"],
                moment(each["next_at"]),
                each["cron"] or "once",
                words(each["command"]),
                each["last_error"] or "",
            )
            for each in found
        ]
        return found, table(rows, "No wakes are set.")
    request = {"when": given.when, "command": given.command or None, "timezone": given.timezone}
    wake = call("POST", f"{given.route}/wakes", request)
    return wake, f"Set wake {wake['id']}. It is next due at {moment(wake['next_at'])}."


def add_service(given: Arguments) -> Report:
    if not given.command:
        raise Failure("Give a command: box service add SERVICE -- COMMAND...", 2)
    definition = {
        "command": given.command,
        "user": given.user,
        "cwd": given.cwd if given.box else os.path.abspath(os.path.expanduser(given.cwd or ".")),
        "env": variables(given.env),
        "needs": given.needs,
        "http_port": given.port,
    }
    added = call("PUT", _service(given), definition)
    return added, f"Added {added['name']}. A service does not keep the box awake: for that, use `box hold`."


def list_services(given: Arguments) -> Report:
    found = call("GET", f"{given.route}/services")
    rows = [(each["name"], each["status"], words(each["command"]), each["error"] or "") for each in found]
    return found, table(rows, "There are no services.")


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
    return f"{given.route}/services/{segment(given.service)}"
