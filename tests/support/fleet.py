"""Fleets of real services, on a real PostgreSQL and a real S3 server."""

import contextlib
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

from box_client import local
from box_client.client import Client
from box_client.errors import BoxError
from tests.support.office import Namespace
from tests.support.postgres import Postgres
from tests.support.s3 import S3Server
from tests.support.waiting import until

LEASE = 5
# Boxes may reach these, since they look public. Nothing leads out of the namespaces.
HUB = "11.0.0.1"


class Fleet:
    """Its hosts are all on loopback."""

    def __init__(self, folder, kind, postgres, s3, **variables):
        self.folder = folder
        self.postgres = postgres
        self.url = postgres.new_database()
        self.hosts = {}
        self._kind = kind
        self._variables = {
            **s3.new_bucket(),
            "BOX_FLEET": self.url,
            "BOX_FLEET_LEASE": f"{LEASE}s",
            **variables,
        }

    def new_host(self, name, **variables):
        """Not started yet."""
        own = {"BOX_HOST_NAME": name, "BOX_FLEET_LISTEN": "127.0.0.1:0", **self._variables, **variables}
        host = self._kind(self.folder / f"host-{len(self.hosts)}", **own)
        host.name, host.fleet = name, self
        self.hosts[name if name not in self.hosts else f"{name} {len(self.hosts)}"] = host
        return host

    def start(self, *names, **variables):
        hosts = [self.new_host(name, **variables) for name in names]
        with ThreadPoolExecutor() as threads:
            return list(threads.map(lambda host: host.start(), hosts))

    def sql(self, statement):
        return self.postgres.sql(self.url, statement)

    def running_copies(self, box_id):
        """The names of the hosts on which a VM of that box exists."""
        return [
            name
            for name, host in self.hosts.items()
            if any(box_id in " ".join(vm.info["cmdline"]) for vm in host.vms())
        ]

    @contextlib.contextmanager
    def paused(self, host):
        """Its service alone. Its VMs run on."""
        os.kill(host.process.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(host.process.pid, signal.SIGCONT)

    def close(self):
        for host in self.hosts.values():  # First, since closing one may fail.
            host.lose()
        try:
            with contextlib.ExitStack() as closing:
                for host in self.hosts.values():
                    closing.callback(host.close)
        finally:
            shutil.rmtree(self.folder, ignore_errors=True)


class Site(Fleet):
    """Each host has a network namespace, joined to a hub that has the database and the bucket.

    A test reaches each host's API and SSH at loopback, whatever is cut.
    """

    def __init__(self, folder, kind, of_postgres=None, **variables):
        self.hub = Namespace()
        self.hub.sh(f"ip link add hub up type bridge; ip addr add {HUB}/24 dev hub; ip link set lo up")
        self.s3 = S3Server(folder / "s3", self.hub).start()
        super().__init__(folder, kind, Postgres(self.hub, HUB, of_postgres).start(), self.s3, **variables)
        self._variables["AWS_ENDPOINT_URL"] = f"http://{HUB}:{self.s3.port}"

    def new_host(self, name, **variables):
        number, namespace = len(self.hosts), Namespace()
        address = f"11.0.0.{11 + number}"
        namespace.sh(
            f"ip link add wire type veth peer name wire{number} netns {self.hub.holder.pid}; "
            f"ip addr add {address}/24 dev wire; ip link set wire up; ip link set lo up"
        )
        self.hub.sh(f"ip link set wire{number} master hub up")
        ports = {
            "BOX_LISTEN": f"127.0.0.1:{namespace.door()}",
            "BOX_SSH_LISTEN": f"127.0.0.1:{namespace.door()}",
        }
        host = super().new_host(name, **{**ports, "BOX_FLEET_LISTEN": "", **variables})
        host.env = {name: value for name, value in host.env.items() if not name.lower().endswith("_proxy")}
        host.namespace, host.prefix, host.address = namespace, namespace.prefix, address
        return host

    def cut(self, host, what="everything"):
        """Packets are dropped, so neither end is told."""
        ports = {"database": self.postgres.port, "bucket": self.s3.port, "hosts": 7071}
        matches = [""] if what == "everything" else [f"tcp {end} {ports[what]}" for end in ("sport", "dport")]
        rules = "".join(f"{match} drop; " for match in matches)
        chains = (
            f"chain {hook} {{ type filter hook {hook} priority 0; {way} lo accept; {rules}}};"
            for hook, way in (("input", "iif"), ("output", "oif"))
        )
        host.namespace.sh('nft "$1"', f"table ip cut {{ {' '.join(chains)} }}")

    def heal(self, host):
        host.namespace.sh("nft delete table ip cut")

    @contextlib.contextmanager
    def cut_off(self, host, what="everything"):
        self.cut(host, what)
        try:
            yield
        finally:
            self.heal(host)

    def close(self):
        try:
            super().close()
        finally:
            self.postgres.close()
            self.s3.stop()
            for namespace in (self.hub, *(host.namespace for host in self.hosts.values())):
                namespace.close()


def client(host, token):
    return Client(local.Endpoint(host.url, token))


def states(host):
    """Of the fleet's hosts, by name. Empty while the host cannot tell."""
    with contextlib.suppress(BoxError):
        return {each.name: each.state for each in host.api.hosts()}
    return {}


def wait_for_states(host, **wanted):
    until(lambda: wanted.items() <= states(host).items(), f"the hosts are {wanted}")
