"""Has the kernel hold each of the guest's sync and fsync calls until the keeper has stored its files."""

import contextlib
import ctypes
import fcntl
import struct

# By their x86-64 numbers: fsync, fdatasync, sync and syncfs.
CALLS = (74, 75, 162, 306)
SYS_SECCOMP, SET_FILTER, NEW_LISTENER = 317, 1, 8
LOAD_NUMBER, IF_EQUAL, RETURN = 0x20, 0x15, 0x06
ALLOW, NOTIFY = 0x7FFF0000, 0x7FC00000
RECEIVE, SEND = 0xC0502100, 0xC0182101


def intercept():
    """For this process and all that it starts. Returns the descriptor that they are heard on."""
    program = [
        (LOAD_NUMBER, 0, 0, 0),
        *((IF_EQUAL, len(CALLS) - index, 0, call) for index, call in enumerate(CALLS)),
        (RETURN, 0, 0, ALLOW),
        (RETURN, 0, 0, NOTIFY),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
    description = struct.pack("HP", len(program), ctypes.addressof(code))
    listener = ctypes.CDLL(None, use_errno=True).syscall(SYS_SECCOMP, SET_FILTER, NEW_LISTENER, description)
    if listener < 0:
        raise OSError(ctypes.get_errno(), "cannot intercept fsync")
    return listener


def receive(listener):
    """The id of a call that is being held, unless a signal has interrupted it."""
    with contextlib.suppress(FileNotFoundError):
        fcntl.ioctl(listener, RECEIVE, notice := bytearray(80))
        return struct.unpack_from("Q", notice)[0]
    return None


def release(listener, call):
    """It succeeds without being carried out, since a sync would flush the whole of this machine."""
    with contextlib.suppress(FileNotFoundError):
        fcntl.ioctl(listener, SEND, struct.pack("QqiI", call, 0, 0, 0))
