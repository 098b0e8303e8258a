"""Resolves an image's USER against its own files, as a container runtime does."""

import re

from box_images.errors import BadArchive
from box_images.importing.tree import MAX_ID, Tree

PASSWD, GROUP = "etc/passwd", "etc/group"
ROOT_LINES = {PASSWD: b"root:x:0:0:root:/root:/bin/sh\n", GROUP: b"root:x:0:\n"}


def add_root(root: Tree) -> None:
    """SFTP serves nobody who is missing from these files."""
    for path, line in ROOT_LINES.items():
        if 0 not in _numbers(root, path).values():
            root.write(path, line + _read(root, path))


def resolve(root: Tree, given: str) -> str:
    """Returns USER or USER:GID. A number that has no account is given one."""
    user, _, group = given.partition(":")
    uid, gid = _number(root, PASSWD, user or "0"), _number(root, GROUP, group or "0")
    if uid not in _numbers(root, PASSWD).values():
        account = f"user{uid}:x:{uid}:{gid}::/:/bin/sh".encode()
        root.write(PASSWD, b"\n".join([*_read(root, PASSWD).splitlines(), account, b""]))
    name = user if user in _numbers(root, PASSWD) else str(uid)
    return f"{name}:{gid}" if group else name


def _number(root: Tree, path: str, name: str) -> int:
    if (number := _numbers(root, path).get(name, _as_number(name))) is None:
        raise BadArchive(f"The image's USER names {name[:80]!r}, which is not in its /{path}.")
    return number


def _numbers(root: Tree, path: str) -> dict[str, int]:
    rows = (line.split(":") for line in _read(root, path).decode(errors="replace").splitlines())
    return {row[0]: number for row in rows if row[2:] and (number := _as_number(row[2])) is not None}


def _as_number(text: str) -> int | None:
    return int(text) if re.fullmatch("[0-9]{1,10}", text) and int(text) <= MAX_ID else None


def _read(root: Tree, path: str) -> bytes:
    return file.read() if (file := root.open(path)) else b""
