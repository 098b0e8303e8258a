"""What a box may do to others, once its owner has granted it a token."""

import base64
import sys
from urllib.parse import urlencode

from box_guest.command.service import Failure, call, segment
from box_guest.command.text import Arguments, Report, table, variables


def list_boxes(given: Arguments) -> Report:
    found = call("GET", f"/v1/boxes?{urlencode([('label', each) for each in given.add_labels])}")
    return found, table([(each["name"], each["state"], each["url"]) for each in found], "There are no boxes.")


def create(given: Arguments) -> Report:
    fields = ("image", "memory", "cpus", "disk", "idle", "from", "expires", "add_labels")
    box = call("POST", "/v1/boxes", {"name": given.box, **{name: getattr(given, name) for name in fields}})
    return box, f"Created {box['name']}."


def run(given: Arguments) -> Report:
    if not given.command:
        raise Failure("Give a command: box exec NAME -- COMMAND...", 2)
    request = {name: getattr(given, name) for name in ("command", "user", "cwd", "timeout", "detach")}
    stdin = base64.b64encode(sys.stdin.buffer.read()).decode() if given.stdin else ""
    request |= {"env": variables(given.env), "stdin": stdin, "encoding": "base64"}
    try:
        result = call("POST", f"{given.route}/exec", request)
    except Failure as failure:
        raise Failure(str(failure), 255) from None
    stdout, stderr = base64.b64decode(result["stdout"]), base64.b64decode(result["stderr"])
    if given.json or given.detach:
        result |= {"stdout": stdout.decode(errors="replace"), "stderr": stderr.decode(errors="replace")}
        return result, result["session"]
    sys.stdout.buffer.write(stdout)
    sys.stdout.buffer.flush()
    sys.stderr.buffer.write(stderr + b"box: only the first 4 MiB are shown.\n" * result["truncated"])
    sys.stderr.buffer.flush()
    sys.exit(result["exit_code"])


def change_state(given: Arguments) -> Report:
    box = call("POST", f"{given.route}/{given.name}")
    return box, f"{box['name']} is {box['state']}."


def restore(given: Arguments) -> Report:
    if given.source:
        done = call("POST", f"{given.route}/restore", {"from": given.source})
    else:
        done = call("POST", f"{given.route}/checkpoints/{segment(given.checkpoint)}/restore")
    return done, f"Restored. To undo: box restore {done['box']['name']} {done['undo']}"


def rename(given: Arguments) -> Report:
    box = call("POST", f"{given.route}/rename", {"name": given.new})
    return box, f"It is {box['name']} now."


def delete(given: Arguments) -> Report:
    call("DELETE", given.route)
    return {"name": given.box, "deleted": True}, "Deleted."


def recover(given: Arguments) -> Report:
    done = call("POST", "/v1/recover", {"name": given.box})
    return done, " ".join(["Recovered.", *(problem["message"] for problem in done["problems"])])


def create_token(given: Arguments) -> Report:
    fields = ("role", "boxes", "expires", "max_boxes", "grant")
    made = call(
        "POST", "/v1/tokens", {"name": given.token, **{name: getattr(given, name) for name in fields}}
    )
    return made, made["token"] or f"Granted {made['name']} to {made['granted_to']}."


def revoke_token(given: Arguments) -> Report:
    call("DELETE", f"/v1/tokens/{segment(given.token)}")
    return {"name": given.token, "revoked": True}, "Revoked."
