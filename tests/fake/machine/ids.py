"""Which of the host's user and group ids a fake VM has. The guest's own nothing there."""

import os
import pwd
import subprocess
from pathlib import Path

COUNT = 65536
# For root to give: just below those of real VMs.
FIRST_OF_ROOTS = 0x6FFF0000
# Inside, the id of the user who runs the service. The keeper has it, and so can reach the box's disk.
KEEPER = 0x7FFF0000


def first(kind):
    """Of the guest's ids of that kind, "uid" or "gid". None if this user has too few to give."""
    if os.geteuid() == 0:
        return FIRST_OF_ROOTS
    granted, names = Path(f"/etc/sub{kind}"), (pwd.getpwuid(os.geteuid()).pw_name, str(os.geteuid()))
    rows = (line.split(":") for line in granted.read_text().split()) if granted.exists() else ()
    return next((int(row[1]) for row in rows if row[0] in names and int(row[2]) >= COUNT), None)


def give(pid):
    """To a process that has just made a user namespace."""
    for kind, own in (("uid", os.geteuid()), ("gid", os.getegid())):
        mapping = f"0 {first(kind)} {COUNT}\n{KEEPER} {own} 1\n"
        if os.geteuid() == 0:
            Path(f"/proc/{pid}/{kind}_map").write_text(mapping)
        else:
            subprocess.run([f"new{kind}map", str(pid), *mapping.split()], check=True)
