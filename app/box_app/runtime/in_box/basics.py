"""What the programs share. It loads little, since loading is most of what a short call costs."""

import errno
import os
import sys


def accounts(path: str) -> dict[int, list[str]]:
    """The rows of /etc/passwd or /etc/group, by number. libc would load the box's own libraries."""
    try:
        with open(path, "rb") as file:
            rows = [line.split(":") for line in file.read().decode(errors="replace").splitlines()]
    except OSError:
        return {}
    return {int(row[2]): row for row in reversed(rows) if len(row) in (4, 7) and row[2].isdecimal()}


def expand(path: str) -> str:
    """As the agent does it, whatever the box has set HOME to."""
    if path.partition("/")[0] != "~":
        return path
    row = accounts("/etc/passwd").get(os.getuid())
    return (row[-2] if row else "/root") + path[1:] or "/"


def failure(error: OSError) -> SystemExit:
    """The name of an errno and a message, on standard error."""
    code = errno.errorcode.get(error.errno or errno.EINVAL, "EIO")
    return SystemExit(f"{code} {error.filename}: {error.strerror}" if error.filename else f"{code} {error}")


def answer(*fields: object) -> None:
    sys.stdout.buffer.write(b"".join(os.fsencode(str(field)) + b"\0" for field in fields))
