"""What a box is told: its own settings, its host's package mirrors and the authorities that it trusts."""

import asyncio
import hashlib
from concurrent.futures import ThreadPoolExecutor

import msgspec
from msgspec.structs import replace

from box_app.catalog.records import BoxRecord
from box_hypervisor.guest_messages import Provision, Service, Setup
from box_hypervisor.network.namespace import GATEWAY
from box_hypervisor.network.policy import Policy, as_seen_from_guest
from box_images import mirrors

CA_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"


class Surroundings:
    def __init__(self) -> None:
        # Asking the package managers takes seconds, which the service's start need not wait for.
        asking = ThreadPoolExecutor(1)
        self._mirrors = asking.submit(mirrors.discover)
        asking.shutdown(wait=False)

    def apt_sources(self) -> list[str]:
        """Blocks."""
        return self._mirrors.result().apt_sources()

    async def policy(self) -> Policy:
        return Policy((await self._found()).urls())

    async def provision(self, record: BoxRecord) -> Provision:
        found = await self._found()
        files = {
            "/etc/hostname": f"{record.name}\n",
            "/etc/hosts": f"127.0.0.1 localhost\n127.0.1.1 {record.name}\n::1 localhost ip6-localhost\n",
            "/etc/resolv.conf": f"nameserver {GATEWAY}\n",
            "/etc/pip.conf": _pip_config(found),
            "/etc/npmrc": f"registry={as_seen_from_guest(found.npm)}\n" if found.npm else "",
        }
        if sources := found.apt_sources():
            lines = (" ".join(map(as_seen_from_guest, line.split())) for line in sources)
            files["/etc/apt/sources.list.d/debian.list"] = "".join(f"{line}\n" for line in lines)
        setup = await self.setup(record)
        return Provision(record.name, record.id, record.disk, files, found.private_authorities, setup)

    async def setup(self, record: BoxRecord) -> Setup:
        environment = {"LANG": "C.UTF-8"}
        if (await self._found()).private_authorities:  # Many programs carry their own unless told.
            variables = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
            environment |= dict.fromkeys(variables, CA_BUNDLE)
        services = [
            Service(each.name, each.command, each.user, each.cwd, each.env, each.needs, each.http_port)
            for each in record.config.services
            if each.enabled
        ]
        setup = Setup(environment | record.config.env, services)
        return replace(setup, digest=hashlib.sha256(msgspec.json.encode(setup)).hexdigest())

    async def _found(self) -> mirrors.Mirrors:
        if not self._mirrors.done():
            await asyncio.shield(asyncio.wrap_future(self._mirrors))
        return self._mirrors.result()


def _pip_config(found: mirrors.Mirrors) -> str:
    indexes = [as_seen_from_guest(url) for url in found.pip_indexes]
    on_loopback = [GATEWAY] if indexes != list(found.pip_indexes) else []
    options = {
        # The whole machine is the agent's own environment.
        "break-system-packages": "true",
        "cert": CA_BUNDLE,
        "index-url": " ".join(indexes[:1]),
        "extra-index-url": " ".join(indexes[1:]),
        "trusted-host": " ".join([*found.pip_trusted_hosts, *on_loopback]),
    }
    return "[global]\n" + "".join(f"{key} = {value}\n" for key, value in options.items() if value)
