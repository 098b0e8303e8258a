"""What becomes of orphans in a container that has no init."""

import contextlib
import ctypes
import os

import psutil

PR_SET_CHILD_SUBREAPER = 36


@contextlib.contextmanager
def left_as_zombies():
    """Makes this process the parent of its orphaned descendants, and reaps none until the end."""
    prctl, earlier = ctypes.CDLL(None).prctl, set(psutil.Process().children())
    assert prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_long(1)) == 0
    try:
        yield
    finally:
        prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_long(0))
        for child in set(psutil.Process().children()) - earlier:
            os.waitpid(child.pid, os.WNOHANG)
