"""The box's users. Read from its files directly: libc would load the box's own name-service libraries."""

from typing import NamedTuple

AGENT = "agent"
NO_LOGIN = ("/nologin", "/false")


class User(NamedTuple):
    name: str
    uid: int
    gid: int
    groups: tuple[int, ...]
    home: str
    shell: str


ROOT = User("root", 0, 0, (), "/root", "/bin/sh")


def look_up(name: str) -> User:
    for login, _, uid, gid, _, home, shell in _rows("/etc/passwd", 7):
        if name in (login, uid) and uid.isdigit() and gid.isdigit():
            groups = [
                int(number)
                for _, _, number, members in _rows("/etc/group", 4)
                if login in members.split(",") and number.isdigit()
            ]
            # An image's own user often has no login, and must run shell text all the same.
            shell = "/bin/sh" if not shell or shell.endswith(NO_LOGIN) else shell
            return User(login, int(uid), int(gid), (int(gid), *groups), home, shell)
    if name in ("root", "0"):
        return ROOT
    raise ValueError(f"there is no user {name!r} in this box")


def default(choice: str) -> User:
    """From USER or USER:GID. Root if that user has gone, so that nobody is locked out."""
    name, _, group = choice.partition(":")
    try:
        user = look_up(name)
    except ValueError:
        return ROOT
    return user._replace(gid=int(group), groups=(int(group),)) if group else user


def names(uid: int, gid: int) -> tuple[str, str]:
    """Or the numbers, for those that have none."""

    def named(number: int, path: str, width: int) -> str:
        return next((row[0] for row in _rows(path, width) if row[2] == str(number)), str(number))

    return named(uid, "/etc/passwd", 7), named(gid, "/etc/group", 4)


def _rows(path: str, width: int) -> list[list[str]]:
    try:
        with open(path, "rb") as file:
            lines = file.read().decode(errors="replace").splitlines()
    except OSError:
        return []
    return [row for line in lines if len(row := line.split(":")) == width]
