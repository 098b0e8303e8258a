"""Network namespaces for a service and for the sites that its boxes reach. Nothing leads out of them."""

import asyncio
import contextlib
import ctypes
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support import sites
from tests.support.host import Host

HOSTS_OWN = "11.0.0.1"


class Namespace:
    def __init__(self):
        argv = ["unshare", "--net", "--mount", "sh", "-c", "echo; exec cat"]
        self.holder = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.holder.stdout.readline() == b"\n"
        self.path = Path(f"/proc/{self.holder.pid}/ns/net")
        assert self.path.readlink() != Path("/proc/self/ns/net").readlink()
        self.prefix = ["nsenter", f"--target={self.holder.pid}", "--net", "--mount"]
        self._loop = None

    def sh(self, script, *arguments):
        subprocess.run([*self.prefix, "sh", "-ec", script, "sh", *map(str, arguments)], check=True)

    def call(self, work):
        """In a thread that has entered the namespace, as have the threads and sockets that it makes."""

        def enter():
            with self.path.open() as file:
                assert ctypes.CDLL(None).setns(file.fileno(), 0) == 0
            return work()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(enter).result()

    def door(self):
        """A port of the test's loopback that leads to the same port of the namespace's."""
        door = socket.create_server(("127.0.0.1", 0))
        address = door.getsockname()

        async def pass_in(reader, writer):
            with contextlib.closing(writer), contextlib.suppress(OSError):
                inner_reader, inner_writer = await asyncio.open_connection(*address)
                await asyncio.gather(_copy(reader, inner_writer), _copy(inner_reader, writer))

        if self._loop is None:
            self._loop = asyncio.new_event_loop()
            self.call(lambda: threading.Thread(target=self._loop.run_forever, daemon=True).start())
        asyncio.run_coroutine_threadsafe(asyncio.start_server(pass_in, sock=door), self._loop).result()
        return address[1]

    def close(self):
        self.holder.communicate()


class Office:
    """A machine for services, joined to one other that has all the sites' addresses."""

    def __init__(self, folder):
        self.folder = folder
        self.inside, self.outside = Namespace(), Namespace()
        self.hosts = []
        (folder / "resolv.conf").write_text(f"nameserver {sites.NAME_SERVER}\n")
        (folder / "hosts").write_text("127.0.0.1 localhost\n")
        up = "ip link set lo up; ip link set wire up; ip route add default dev wire"
        self.inside.sh(
            f"ip link add wire type veth peer name wire netns {self.outside.holder.pid}; "
            f"ip addr add {HOSTS_OWN} dev wire; {up}; "
            'for name in hosts resolv.conf; do mount --bind "$1/$name" /etc/$name; done',
            folder,
        )
        self.outside.sh("".join(f"ip addr add {each} dev wire; " for each in sites.ADDRESSES) + up)
        self.sites = self.outside.call(lambda: sites.Sites(folder))
        self.own_server = self.inside.call(lambda: sites.serve(sites.GREETING_PORT, sites.Greeter))

    def new_host(self, **variables):
        """Not started yet. Its API is at the same address for the test as in the namespace."""
        host = Host(
            self.folder / f"host-{len(self.hosts)}",
            BOX_LISTEN=f"127.0.0.1:{self.inside.door()}",
            PIP_INDEX_URL="http://mirror.test/simple",
            SSL_CERT_FILE=self.sites.authority,
            **variables,
        )
        host.env = {name: value for name, value in host.env.items() if not name.lower().endswith("_proxy")}
        host.prefix = self.inside.prefix
        self.hosts.append(host)
        return host

    def close(self):
        for host in self.hosts:
            host.lose()
        self.sites.close()
        self.own_server.shutdown()
        self.inside.close()
        self.outside.close()
        for host in self.hosts:
            host.close()


async def _copy(reader, writer):
    with contextlib.closing(writer):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()
