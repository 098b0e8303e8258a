"""Gives commands the PATH that the user's profile sets. Runs on a thread that is inside the box, as the user.

A login shell is asked once, and again only when a profile has changed. So a command does not wait for the
profile, and nothing that the profile prints or reads gets into the command's streams.
"""

import contextlib
import math
import os
import re
import select
import signal
import stat
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from box_guest import login_shells
from box_guest.users import User

OWN_PROFILES = (".profile", ".bash_profile", ".bash_login", ".bashrc", ".zshenv", ".zprofile")
SYSTEM_PROFILE, SYSTEM_PROFILES = "/etc/profile", "/etc/profile.d"
# What Debian starts them with, which adds only ~/bin to the usual PATH.
ORIGINALS = {
    SYSTEM_PROFILE: "/usr/share/base-files/profile",
    **{name: f"/etc/skel/{name}" for name in (".profile", ".bashrc")},
}
IN_HOME = re.compile(rb"""(?:\$HOME|\$\{HOME\}|~)"?/([^\s"':;$`()]+)""")
ANSWER_FD = 7
DEADLINE = 10
# A profile that failed is tried again after this many times as long as it took.
RETRY_FACTOR = 30
MAX_PROFILE, MAX_NAMED, MAX_PATH, MAX_KEPT = 256 * 1024, 64, 32 * 1024, 32

Stamp = tuple[int, int] | bool


class _Answer(NamedTuple):
    path: str
    stamps: dict[str, Stamp]  # The files that it depends on, as they then were.
    expires_at: float

    def is_stale(self) -> bool:
        has_changed = any(_stamp(name) != stamp for name, stamp in self.stamps.items())
        return has_changed or time.monotonic() > self.expires_at


class ProfilePaths:
    def __init__(self, confine: Callable[[int], None]) -> None:
        self._confine = confine
        self._turns: dict[int, threading.Lock] = {}
        self._known: dict[tuple[User, str], _Answer] = {}

    def extend(self, user: User, shell: str, environment: dict[str, str]) -> str:
        path = environment["PATH"]
        with self._turns.setdefault(user.uid, threading.Lock()):
            known = self._known.get((user, path))
            if known is None or known.is_stale():
                if len(self._known) >= MAX_KEPT:
                    self._known.clear()
                known = self._known[user, path] = self._find_out(user, shell, environment)
        return known.path

    def _find_out(self, user: User, shell: str, environment: dict[str, str]) -> _Answer:
        stamps, named, is_original = _survey(user.home)
        usual, began = environment["PATH"], time.monotonic()
        found = None if is_original else self._ask(shell, environment)
        # The box may only have been overloaded.
        expires_at = began + RETRY_FACTOR * (time.monotonic() - began) if found == "" else math.inf
        stamps = {name: _stamp(name) for name in named} | stamps  # A profile may write to some.
        return _Answer(_merge(found or "", usual), stamps, expires_at)

    def _ask(self, shell: str, environment: dict[str, str]) -> str:
        """Nothing, if the profile fails or hangs."""
        reader, writer = os.pipe()
        with open(reader, "rb", buffering=0) as answers:
            try:
                pid = os.posix_spawn(
                    shell,
                    [f"-{os.path.basename(shell)}", "-c", f'printf "%s\\n" "$PATH" >&{ANSWER_FD}'],
                    login_shells.with_given_path(environment),
                    file_actions=[
                        (os.POSIX_SPAWN_DUP2, writer, ANSWER_FD),
                        *((os.POSIX_SPAWN_OPEN, number, os.devnull, os.O_RDWR, 0) for number in (0, 1, 2)),
                    ],
                    setsid=True,
                    setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
                )
            except OSError:
                return ""
            finally:
                os.close(writer)
            self._confine(pid)
            answer, deadline, waiting = b"", time.monotonic() + DEADLINE, select.poll()
            waiting.register(answers)
            while b"\n" not in answer and len(answer) < MAX_PATH:
                if not (
                    waiting.poll(max(deadline - time.monotonic(), 0) * 1000) and (more := answers.read(4096))
                ):
                    break
                answer += more
        line, is_whole, _ = answer.partition(b"\n")
        with contextlib.suppress(OSError):
            (os.kill if is_whole else os.killpg)(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
        return os.fsdecode(line) if is_whole and b"\0" not in line else ""


def _merge(found: str, usual: str) -> str:
    """/etc/profile may have dropped some of the usual folders."""
    return ":".join(dict.fromkeys(filter(None, f"{found}:{usual}".split(":")))) if found else usual


def _survey(home: str) -> tuple[dict[str, Stamp], list[str], bool]:
    """The profiles, the paths in the home folder that they name, and whether they are as Debian made them."""
    stamps, added = {SYSTEM_PROFILES: _stamp(SYSTEM_PROFILES)}, []
    with contextlib.suppress(OSError):
        added = [f"{SYSTEM_PROFILES}/{name}" for name in os.listdir(SYSTEM_PROFILES)]
    profiles = [name for name in (SYSTEM_PROFILE, *OWN_PROFILES, *added) if name not in login_shells.PROFILE]
    stamps |= {path: _stamp(path) for path in (os.path.join(home, name) for name in profiles)}
    texts = {name: _read(os.path.join(home, name)) for name in profiles}
    named = {f"{home}/{os.fsdecode(name)}": None for text in texts.values() for name in IN_HOME.findall(text)}
    is_original = all(not text or text == _read(ORIGINALS.get(name, "")) for name, text in texts.items())
    has_extras = any(os.path.exists(f"{home}/{name}") for name in ("bin", ".bash_aliases"))
    return stamps, list(named)[:MAX_NAMED], is_original and not has_extras


def _stamp(path: str) -> Stamp:
    """Of most folders, it matters only that they exist."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return False
    return (
        (status.st_ctime_ns, status.st_size)
        if stat.S_ISREG(status.st_mode) or path == SYSTEM_PROFILES
        else True
    )


def _read(path: str) -> bytes:
    with contextlib.suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(MAX_PROFILE)
    return b""
