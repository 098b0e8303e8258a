"""Has the fork server run the `box` command with this process's files and variables, then ends likewise."""

import _socket  # `socket` takes as long to import as all the rest takes to run.
import marshal
import os
import sys


def stand_for_fork(address, pid_file, *arguments):
    server = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    server.connect(address)
    os.umask(umask := os.umask(0))
    standard_files = b"".join(fd.to_bytes(4, sys.byteorder) for fd in range(3))
    request = marshal.dumps((arguments, dict(os.environ), os.getcwd(), umask, pid_file))
    server.sendmsg([request], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, standard_files)])
    if (status := int(server.recv(16))) < 0:
        import signal

        if status != -signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)


if __name__ == "__main__":
    stand_for_fork(*sys.argv[1:])
