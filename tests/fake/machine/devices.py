"""What a tree can be stored on."""

import errno
import os
import select
import socket
import struct
import subprocess

REQUEST, REPLY = struct.Struct("!IHHQQI"), struct.Struct("!IIQ")
REQUEST_MAGIC, FIXED_NEWSTYLE, NO_ZEROES, EXPORT_NAME = 0x25609513, 1, 2, 1
READ, WRITE, FLUSH, TRIM = 0, 1, 3, 4
# Hands its standard input over as a listening socket, in systemd's manner.
SERVE = (
    "LISTEN_PID=$$ LISTEN_FDS=1 exec setpriv --pdeathsig KILL "
    'qemu-nbd --discard=unmap --format="$1" "$2" 3<&0'
)


class File:
    def __init__(self, file):
        self._fd = file.fileno()

    def read(self, offset, length):
        return os.pread(self._fd, length, offset)

    def write(self, offset, data):
        os.pwrite(self._fd, data, offset)

    def trim(self, offset, length):
        pass

    def flush(self):
        pass


class Volume:
    """A box's disk, held open and written by QEMU's own block layer."""

    writes = 0

    def __init__(self, path, format, process, give_up):
        """A read can wait for the bucket. It calls `give_up` if the VM's process ends meanwhile."""
        self._process, self._give_up = process, give_up
        self._socket = socket.socket(socket.AF_UNIX)
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind("")
            listener.listen()
            self._socket.connect(listener.getsockname())
            self._server = subprocess.Popen(
                ["sh", "-c", SERVE, "sh", format, path],
                stdin=listener,
                stderr=subprocess.PIPE,
                text=True,
                cwd=os.path.dirname(path),
            )
        try:
            self._receive(18)
            self._socket.sendall(
                struct.pack("!I8sII", FIXED_NEWSTYLE | NO_ZEROES, b"IHAVEOPT", EXPORT_NAME, 0)
            )
            (self.size,) = struct.unpack("!Q2x", self._receive(10))
        except OSError:
            raise OSError(errno.EIO, self.close()) from None

    def read(self, offset, length):
        self._ask(READ, offset, length)
        return self._receive(length)

    def write(self, offset, data):
        Volume.writes += 1
        self._ask(WRITE, offset, len(data), data)

    def trim(self, offset, length):
        self._ask(TRIM, offset, length)

    def flush(self):
        self._ask(FLUSH, 0, 0)

    def close(self):
        """Returns what the server complained of."""
        self._socket.close()
        self._server.kill()
        return self._server.communicate()[1].strip()

    def _ask(self, command, offset, length, data=b""):
        self._socket.sendall(REQUEST.pack(REQUEST_MAGIC, 0, command, 0, offset, length) + data)
        if error := REPLY.unpack(self._receive(REPLY.size))[1]:
            raise OSError(error, os.strerror(error))

    def _receive(self, length):
        data = b""
        while len(data) < length:
            if self._socket not in select.select([self._socket, self._process], [], [])[0]:
                self._give_up()
            if not (more := self._socket.recv(length - len(data), socket.MSG_WAITALL)):
                raise OSError(errno.EIO, "qemu-nbd has ended")
            data += more
        return data
