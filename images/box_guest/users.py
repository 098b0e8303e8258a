"""The box's users. Read from its files directly: libc would load the box's own name-service libraries."""

from typing import NamedTuple

DEFAULT_USER = "agent"


class User(NamedTuple):
    name: str
    uid: int
    gid: int
    groups: tuple[int, ...]
    home: str
    shell: str


ROOT = User("root", 0, 0, (), "/root", "/bin/sh")


def look_up(name: str | None) -> User:
    """With no name, the default user; root if it has gone, so that nobody is locked out."""
    wanted = name or DEFAULT_USER
    for login, _, uid, gid, _, home, shell in _rows("/etc/passwd", 7):
        if wanted in (login, uid) and uid.isdigit() and gid.isdigit():
            groups = [
                int(number)
                for _, _, number, members in _rows("/etc/group", 4)
                if login in members.split(",") and number.isdigit()
            ]
            return User(login, int(uid), int(gid), (int(gid), *groups), home, shell or "/bin/sh")
    if name in (None, "root", "0"):
        return ROOT
    raise ValueError(f"there is no user {name!r} in this box")


def _rows(path: str, width: int) -> list[list[str]]:
    try:
        with open(path, "rb") as file:
            lines = file.read().decode(errors="replace").splitlines()
    except OSError:
        return []
    return [row for line in lines if len(row := line.split(":")) == width]
