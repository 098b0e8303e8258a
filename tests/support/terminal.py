"""A program on a real pseudo-terminal, typed at as a person would."""

import contextlib
import fcntl
import os
import re
import struct
import subprocess
import termios

from tests.support.waiting import until


class Terminal:
    def __init__(self, argv, env):
        self._master, slave = os.openpty()
        self.resize(24, 80)
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *argv], env={**env, "TERM": "xterm"}, stdin=slave, stdout=slave, stderr=slave
        )
        os.close(slave)
        os.set_blocking(self._master, False)
        self._unread = ""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        print(repr(self._unread))
        self.process.kill()
        self.process.wait()
        os.close(self._master)

    def type(self, keys):
        os.write(self._master, keys.encode())

    def resize(self, rows, columns):
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("HH4x", rows, columns))

    def expect(self, pattern):
        def found():
            with contextlib.suppress(OSError):
                self._unread += os.read(self._master, 1 << 16).decode(errors="replace")
            return re.search(pattern, self._unread)

        match = until(found, f"the terminal shows {pattern!r}", 60)
        self._unread = self._unread[match.end() :]
        return match
