"""Keeps the box's variables in login shells: /etc/profile sets PATH, and `su -` and `sudo -i` drop all."""

import contextlib
import os
import re
import shlex
from pathlib import Path

# Holds the PATH that a command was given, which the profile leaves alone.
GIVEN_PATH = "__BOX_PATH"
# In memory, so that no value reaches a checkpoint or an image.
VARIABLES = Path("/run/box-variables.sh")
# First in its folder, so that what the others add to PATH stays.
PROFILE = {
    "/etc/profile.d/00-box.sh": f"""# Gives login shells the box's variables.
if [ -r {VARIABLES} ]; then . {VARIABLES}; fi
if [ -n "${{{GIVEN_PATH}+set}}" ]; then export PATH="${GIVEN_PATH}"; fi
"""
}
IMAGE_PROFILE = Path("/etc/profile.d/box-image.sh")


def publish(environment: dict[str, str], group: int) -> None:
    """For root and one group, since variables may hold what the box's daemons should not read."""
    # A variable that the shell has already was given to its command, and so outranks the box's.
    script = "".join(
        f'[ -n "${{{name}+set}}" ] || export {name}={shlex.quote(value)}\n'
        for name, value in with_given_path(environment).items()
        if name.isascii() and name.isidentifier()
    )
    aside = VARIABLES.with_suffix(".new")
    aside.touch(0o640)
    os.chown(aside, 0, group)
    aside.write_bytes(script.encode())
    aside.replace(VARIABLES)


def with_given_path(environment: dict[str, str]) -> dict[str, str]:
    return environment | ({GIVEN_PATH: environment["PATH"]} if "PATH" in environment else {})


def drop_image_path() -> None:
    """Disks from early imports have their image's PATH in a profile, where it would outrank the box's."""
    with contextlib.suppress(OSError):
        if IMAGE_PROFILE.is_file() and re.fullmatch(
            rb"export PATH=.*:/\.box/bin'?\n", IMAGE_PROFILE.read_bytes()
        ):
            IMAGE_PROFILE.unlink()
