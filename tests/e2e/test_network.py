"""Apart from the package mirrors, every address here belongs to a network namespace that the test made."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.host import SMALL
from tests.support.waiting import until

PUBLIC, PRIVATE, LINK_LOCAL, MIRROR = "11.0.0.2", "10.9.0.2", "169.254.7.7", "10.9.0.3"
HOSTS_OWN = "11.0.0.1"
ECHO_SERVER = """
import asyncio
async def echo(reader, writer):
    writer.write(b"hello\\n")
    while data := await reader.read(65536):
        writer.write(data)
        await writer.drain()
    writer.close()
async def main():
    servers = [await asyncio.start_server(echo, "0.0.0.0", port) for port in (80, 81)]
    print("ready", flush=True)
    await asyncio.Event().wait()
asyncio.run(main())
"""


def test_pip_and_npm_install_from_the_hosts_mirrors(host, box):
    host.sh(box, "pip install --quiet six && python -c 'import six'")
    assert (
        host.sh(box, """npm install --silent --no-audit is-number && node -p 'require("is-number")(7)'""")
        == "true"
    )


class Office:
    """A host for the service, joined to one other machine that has several addresses."""

    def __init__(self, host):
        self.host = host
        self.servers = [self._namespace() for _ in range(2)]
        inside, outside = (
            ["nsenter", f"--target={server.pid}", "--net", "--mount"] for server in self.servers
        )
        (host.folder / "hosts").write_text(f"127.0.0.1 localhost\n{PUBLIC} site.test\n{MIRROR} mirror.test\n")
        link = f"ip link add wire type veth peer name wire netns {self.servers[1].pid}"
        up = "ip link set lo up; ip link set wire up; ip route add default dev wire"
        hosts = f"mount --bind {host.folder / 'hosts'} /etc/hosts"
        subprocess.run(
            [*inside, "sh", "-ec", f"{link}; ip addr add {HOSTS_OWN} dev wire; {up}; {hosts}"], check=True
        )
        addresses = "; ".join(
            f"ip addr add {each} dev wire" for each in (PUBLIC, PRIVATE, LINK_LOCAL, MIRROR)
        )
        subprocess.run([*outside, "sh", "-ec", f"{addresses}; {up}"], check=True)
        host.prefix = inside
        host.env |= {"PIP_INDEX_URL": "http://mirror.test/simple", "RES_OPTIONS": "timeout:1 attempts:1"}

    def _namespace(self):
        argv = ["unshare", "--net", "--mount", sys.executable, "-c", ECHO_SERVER]
        server = subprocess.Popen(argv, stdout=subprocess.PIPE)
        assert server.stdout.readline() == b"ready\n"
        return server

    def sh(self, command, **options):
        return self.host.cli("exec", "box", "--", "bash", "-c", command, **options).stdout

    def reaches(self, address, port=80):
        return self.sh(f"head -1 2>/dev/null < /dev/tcp/{address}/{port}; true") == "hello\n"


@pytest.fixture
def office(new_host, shared):
    if os.geteuid() != 0:
        pytest.skip("making network namespaces with addresses needs root")
    office = Office(new_host())
    assert Path(f"/proc/{office.servers[0].pid}/ns/net").readlink() != Path("/proc/self/ns/net").readlink()
    office.host.start().cli("create", "box", *(f"--{name}={value}" for name, value in SMALL.items()))
    yield office
    for server in office.servers:
        server.kill()
        server.wait()


def test_public_addresses_and_mirrors_are_open_and_all_else_is_closed(office):
    assert office.sh("getent ahostsv4 site.test").split()[0] == PUBLIC
    assert office.reaches("site.test")
    assert office.reaches(PUBLIC, 81)
    assert office.reaches("mirror.test")
    assert "http://mirror.test/simple" in office.sh("cat /etc/pip.conf")
    for address, port in ((MIRROR, 81), (PRIVATE, 80), (LINK_LOCAL, 80), (HOSTS_OWN, 80), ("10.0.2.2", 80)):
        assert not office.reaches(address, port), address
    echo = (
        f"head -c 5M /dev/urandom > sent; /.box/bin/busybox nc {PUBLIC} 80 < sent | tail -c +7 | cmp - sent"
    )
    office.sh(echo)


@pytest.mark.parametrize("interruption", ["sleep", "restart of the service"])
def test_an_open_connection_keeps_the_box_awake_and_is_reset_when_its_relay_ends(office, interruption):
    host = office.host
    office.sh(f"(cat < /dev/tcp/{PUBLIC}/80; touch ended) >/dev/null 2>&1 &")
    until(
        lambda: f"a connection to {PUBLIC}:80" in host.cli("info", "box").stdout, "info shows the connection"
    )
    if interruption == "sleep":
        host.cli("sleep", "box")
    else:
        host.kill()
        host.start()
    office.sh("timeout 30 sh -c 'until test -e ended; do sleep 0.1; done'")
    assert office.reaches("site.test")
