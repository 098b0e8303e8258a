"""Acts inside the box from the agent, which stays outside it.

Namespaces and credentials belong to threads, so a pool of threads that have joined the box can open its
files and start its processes with no helper program. They see the box's files, so they must import nothing.
"""

import asyncio
import contextlib
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from box_guest import linux, reserves, users
from box_guest.users import User

T = TypeVar("T")


class Inside:
    def __init__(self, init_pid: int) -> None:
        self.default_user = users.AGENT
        self.workdir: str | None = None
        self._namespaces = [os.open(f"/proc/{init_pid}/ns/{kind}", os.O_RDONLY) for kind in ("mnt", "pid")]
        self._threads = ThreadPoolExecutor(32, initializer=self._join)

    def close(self) -> None:
        self._threads.shutdown()
        for namespace in self._namespaces:
            os.close(namespace)

    def _join(self) -> None:
        reserves.favour_this_thread()
        linux.unshare(linux.CLONE_FS)
        for namespace in self._namespaces:
            linux.setns(namespace)

    async def run(self, user_name: str | None, work: Callable[[User], T]) -> T:
        """Calls `work` as the user, in the box's working folder or else their home."""

        def as_user() -> T:
            user = users.look_up(user_name) if user_name else users.default(self.default_user)
            linux.set_thread_identity(user.uid, user.gid, user.groups)
            try:
                for folder in filter(None, (self.workdir, user.home, "/")):
                    with contextlib.suppress(OSError):
                        os.chdir(folder)
                        break
                return work(user)
            finally:
                linux.set_thread_identity(0, 0, ())
                os.chdir("/")

        return await asyncio.wrap_future(self._threads.submit(as_user))
