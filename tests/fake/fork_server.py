"""Runs `tests.fake.service` in forks of a process that has imported everything, which is most of a start."""

import atexit
import contextlib
import functools
import gc
import importlib
import marshal
import os
import pkgutil
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

ROOT = Path(__file__).parents[2]
MAX_REQUEST = 1 << 20
# Besides Box's own modules: what they import only when they first need it.
LIBRARIES = ("aiosqlite", "sqlalchemy.dialects.sqlite.aiosqlite", "uvicorn.lifespan.off", "httpcore", "h11")


@functools.cache
def _address():
    """Starts the server, which ends with this process."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(address := f"{(folder := tempfile.mkdtemp(prefix='box-forks-'))}/socket")
        listener.listen(128)
        argv = [sys.executable, "-m", __name__, str(listener.fileno())]
        server = subprocess.Popen(argv, cwd=ROOT, pass_fds=[listener.fileno()], stdin=subprocess.PIPE)
    atexit.register(shutil.rmtree, folder)
    atexit.register(server.communicate)
    return address


def command(pid_file=""):
    """Does what `box` does, with the arguments that follow it."""
    return [sys.executable, "-IS", str(Path(__file__).with_name("fork_client.py")), _address(), str(pid_file)]


def _import_everything():
    for package in map(importlib.import_module, ("box_app", "box_cli")):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    for name in (*LIBRARIES, "tests.fake.service"):
        importlib.import_module(name)
    gc.freeze()


def _run(arguments, variables, folder, umask, pid_file):
    os.environ.clear()
    os.environ.update(variables)
    os.chdir(folder)
    os.umask(umask)
    if pid_file:
        Path(pid_file).write_text(str(os.getpid()))
    sys.argv = ["box", *arguments]
    sys.modules["__main__"].__package__ = None  # Or click would call the program `python -m …`.
    sys.stdin, sys.stdout = open(0, closefd=False), open(1, "w", closefd=False)  # noqa: SIM115
    sys.stderr = open(2, "w", buffering=1, closefd=False)  # noqa: SIM115
    try:
        sys.modules["tests.fake.service"].main()
    except SystemExit as ending:
        if isinstance(ending.code, str):
            print(ending.code, file=sys.stderr)
            return 1
        return ending.code or 0
    except BaseException:
        traceback.print_exc()
        return 1
    finally:
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.flush()
    return 0


def _serve(client):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    request, fds, _, _ = socket.recv_fds(client, MAX_REQUEST, 3)
    if (child := os.fork()) == 0:
        client.close()
        for number, fd in enumerate(fds):
            os.dup2(fd, number)
            os.close(fd)
        os._exit(_run(*marshal.loads(request)))
    for fd in fds:
        os.close(fd)
    if client in select.select([client, os.pidfd_open(child)], [], [])[0]:
        os.kill(child, signal.SIGKILL)
    client.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


def main():
    listener = socket.socket(fileno=int(sys.argv[1]))
    _import_everything()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as client:
            if os.fork() == 0:
                try:
                    listener.close()
                    _serve(client)
                finally:
                    os._exit(0)
    os._exit(0)


if __name__ == "__main__":
    main()
