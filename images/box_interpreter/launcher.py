"""Makes sure that the server is listening. It imports little, since it often has nothing to do."""

import fcntl
import os
import socket
import sys
from importlib.util import find_spec
from typing import NoReturn

FOLDER = "/dev/shm/box-interpreter"
OLDEST_PYTHON = (3, 10)
CANNOT_RUN_HERE = 3


def main(folder: str = FOLDER) -> None:
    try:
        _claim(folder)
        with open(f"{folder}/lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if _is_listening(f"{folder}/socket"):
                return
            _require_jupyter()
            # Connections queue here while the daemon starts, so there is no need to wait for it.
            listener, cwd = _listen(f"{folder}/socket"), os.getcwd()
            is_daemon = _detach(f"{folder}/log")
    except OSError as error:
        _fail(1, f"The code interpreter could not start: {error}")
    if is_daemon:
        from box_interpreter import server

        server.serve(listener, folder, cwd)


def _claim(folder: str) -> None:
    os.makedirs(folder, 0o700, exist_ok=True)
    if os.lstat(folder).st_uid != os.geteuid():
        _fail(1, f"The code interpreter needs {folder}, which another user owns. Remove it, or reboot.")
    os.chmod(folder, 0o700)


def _is_listening(path: str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(path) == 0


def _require_jupyter() -> None:
    if sys.version_info < OLDEST_PYTHON:
        lacking = "a python3 of at least 3.10"
    else:
        lacking = " and ".join(name for name in ("jupyter_client", "ipykernel") if not find_spec(name))
    if lacking:
        advice = "Use the image code-interpreter, or run `pip install ipykernel` in the box."
        _fail(CANNOT_RUN_HERE, f"Running code needs {lacking}, which this box lacks. {advice}")


def _listen(path: str) -> socket.socket:
    if os.path.lexists(path):
        os.unlink(path)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(path)
    listener.listen(socket.SOMAXCONN)
    return listener


def _detach(log: str) -> bool:
    """True in the daemon. It has left the session by the time that this returns in the launcher."""
    if child := os.fork():
        if os.waitpid(child, 0)[1]:
            raise OSError("its process could not leave the launcher's")
        return False
    os.setsid()
    os.chdir("/")
    with open(os.devnull) as nothing, open(log, "w") as output:
        for number, file in enumerate((nothing, output, output)):
            os.dup2(file.fileno(), number)
    if os.fork():
        os._exit(0)
    return True


def _fail(status: int, message: str) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(status)
