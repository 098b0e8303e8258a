"""Starts a process. Runs on a thread that is inside the box, as the user."""

import errno
import fcntl
import os
import signal
import struct
import termios
from collections.abc import Sequence
from typing import Any, NamedTuple

from box_guest import login_shells
from box_guest.messages import Message
from box_guest.profile_path import ProfilePaths
from box_guest.users import User

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/.box/bin"
RESCUE_SHELL = "/.box/bin/sh"
TIOCGPTN, TIOCSPTLCK = 0x80045430, 0x40045431
IUTF8 = 0x4000
IFLAG, OFLAG, LFLAG, CONTROL_CHARACTERS = 0, 1, 3, 6
TERMINAL_FLAGS = {
    **dict.fromkeys(("IGNPAR", "PARMRK", "INPCK", "ISTRIP", "INLCR", "IGNCR", "ICRNL", "IXON"), IFLAG),
    **dict.fromkeys(("IXANY", "IXOFF", "IMAXBEL"), IFLAG),
    **dict.fromkeys(("OPOST", "ONLCR", "OCRNL", "ONOCR", "ONLRET"), OFLAG),
    **dict.fromkeys(("ISIG", "ICANON", "ECHO", "ECHOE", "ECHOK", "ECHONL", "NOFLSH", "TOSTOP"), LFLAG),
    **dict.fromkeys(("IEXTEN", "ECHOCTL", "ECHOKE"), LFLAG),
}


class Child(NamedTuple):
    pid: int
    cwd: str
    stdin: int
    outputs: tuple[int, ...]  # Standard output, then standard error if it is apart.


class CannotExecute(OSError):
    """The program, as opposed to the request, is at fault: a shell would answer 126 or 127."""


def start(request: Message, base_environment: dict[str, str], user: User, paths: ProfilePaths) -> Child:
    shell = user.shell if os.access(user.shell, os.X_OK) else RESCUE_SHELL
    if request.get("cwd"):
        os.chdir(request["cwd"])
    cwd = os.getcwd()
    environment = {
        "HOME": user.home,
        "USER": user.name,
        "LOGNAME": user.name,
        "SHELL": shell,
        "PATH": f"{user.home}/.local/bin:{SYSTEM_PATH}",
        **login_shells.with_given_path(base_environment | request["env"]),
    }
    command = request["command"]
    # A login shell reads the profile itself, and Box's own programs have no use for it.
    is_boxs_own = isinstance(command, list) and (command[0].startswith("/.box/") or request.get("for_agent"))
    if command and "PATH" not in request["env"] and not is_boxs_own:
        environment["PATH"] = paths.extend(user, shell, environment)
    if command is None:
        program, argv = shell, [f"-{os.path.basename(shell)}"]
    elif isinstance(command, str):
        program, argv = shell, [os.path.basename(shell), "-c", command]
    else:
        program, argv = _find(command[0], environment["PATH"]), command

    ours: list[int] = []
    theirs: list[int] = []
    actions: list[tuple[Any, ...]]
    try:
        if request.get("terminal"):
            path = _open_terminal(request["terminal"], ours)
            if "SSH_CONNECTION" in environment:
                environment["SSH_TTY"] = path
            # The first terminal that a session leader opens becomes its controlling one.
            actions = [(os.POSIX_SPAWN_OPEN, 0, path, os.O_RDWR, 0)]
            actions += [(os.POSIX_SPAWN_DUP2, 0, number) for number in (1, 2)]
        else:
            for number in (0, 1, 2):
                reader, writer = os.pipe()
                ours.append(writer if number == 0 else reader)
                theirs.append(reader if number == 0 else writer)
            actions = [(os.POSIX_SPAWN_DUP2, fd, number) for number, fd in enumerate(theirs)]
        pid = _spawn(program, argv, environment, actions)
    except BaseException:
        theirs += ours
        raise
    finally:
        for fd in theirs:
            os.close(fd)
    for fd in ours:
        os.set_blocking(fd, False)
    return Child(pid, cwd, ours[0], tuple(ours[1:]))


def resize_terminal(fd: int, rows: int, columns: int) -> None:
    fcntl.ioctl(fd, termios.TIOCSWINSZ, struct.pack("HH4x", min(rows, 0xFFFF), min(columns, 0xFFFF)))


def _spawn(program: str, argv: list[str], env: dict[str, str], actions: Sequence[tuple[Any, ...]]) -> int:
    try:
        ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
        return os.posix_spawn(
            program, argv, env, file_actions=actions, setsid=True, setsigdef=ignored_by_python
        )
    except OSError as error:
        if error.errno == errno.ENOEXEC and program != "/bin/sh":  # A script with no #! line.
            return _spawn("/bin/sh", ["sh", program, *argv[1:]], env, actions)
        raise CannotExecute(error.errno, error.strerror, program) from None


def _find(name: str, search_path: str) -> str:
    if "/" in name:
        return name
    for folder in search_path.split(":"):
        candidate = os.path.join(folder, name)
        if os.path.isfile(candidate) and os.access(candidate, os.X_OK):
            return candidate
    raise CannotExecute(errno.ENOENT, "command not found", name)


def _open_terminal(terminal: Message, opened: list[int]) -> str:
    """Adds the terminal's master to `opened` twice, for input and output. Returns the other end's path."""
    master = os.open("/dev/pts/ptmx", os.O_RDWR | os.O_NOCTTY)
    opened.append(master)
    opened.append(os.dup(master))
    fcntl.ioctl(master, TIOCSPTLCK, bytes(4))
    resize_terminal(master, terminal["rows"], terminal["columns"])
    attributes = termios.tcgetattr(master)
    attributes[IFLAG] |= IUTF8
    for name, value in terminal["modes"].items():
        if name in TERMINAL_FLAGS:
            field, bit = TERMINAL_FLAGS[name], getattr(termios, name)
            attributes[field] = attributes[field] | bit if value else attributes[field] & ~bit
        elif name.startswith("V") and hasattr(termios, name):
            attributes[CONTROL_CHARACTERS][getattr(termios, name)] = value if value < 255 else 0
    termios.tcsetattr(master, termios.TCSANOW, attributes)
    return f"/dev/pts/{struct.unpack('I', fcntl.ioctl(master, TIOCGPTN, bytes(4)))[0]}"
