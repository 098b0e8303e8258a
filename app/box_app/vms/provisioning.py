"""What a box is told: its own settings, its host's package mirrors and the authorities that it trusts."""

import functools
import hashlib
import ssl
import urllib.parse
import urllib.request

import certifi
import msgspec
from msgspec.structs import replace

from box_app.boxes import policies
from box_app.catalog.records import BoxRecord
from box_app.host.mirrors import HostMirrors
from box_app.identity.shared_secrets import SharedSecrets
from box_app.identity.vault import Vault
from box_hypervisor.guest_messages import Provision, Service, Setup
from box_hypervisor.network import swapping
from box_hypervisor.network.namespace import GATEWAY
from box_hypervisor.network.policy import as_seen_from_guest
from box_hypervisor.network.proxies import Proxies
from box_hypervisor.network.terms import Terms
from box_images import mirrors
from box_storage.archive.documents import Secret

CA_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
IMAGES_WITH_YARN = ("base", "code-interpreter")


class Provisioner:
    def __init__(self, vault: Vault, shared: SharedSecrets, host_mirrors: HostMirrors) -> None:
        self._shared = shared
        self._vault = vault
        self._proxies = Proxies(urllib.request.getproxies_environment())
        self._mirrors = host_mirrors

    async def ready(self) -> None:
        await self._mirrors.found()

    def terms(self, record: BoxRecord) -> Terms:
        """Once it is `ready`. It waits for nothing, so that no change to the box can be missed meanwhile."""
        policy = policies.compiled(record.config.network, self._mirrors.urls())
        return Terms(policy, self._proxies, self._swapper(record), self._mirrors)

    async def provision(self, record: BoxRecord) -> Provision:
        found = await self._mirrors.found()
        files = {
            "/etc/hostname": f"{record.name}\n",
            "/etc/hosts": f"127.0.0.1 localhost\n127.0.1.1 {record.name}\n::1 localhost ip6-localhost\n",
            "/etc/resolv.conf": f"nameserver {GATEWAY}\n",
            "/etc/pip.conf": _pip_config(found),
            "/etc/npmrc": f"registry={as_seen_from_guest(found.npm)}\n" if found.npm else "",
        }
        if found.npm and record.image in IMAGES_WITH_YARN:
            files["/.yarnrc.yml"] = _yarn_config(as_seen_from_guest(found.npm))
        if sources := found.apt_sources():
            lines = (" ".join(map(as_seen_from_guest, line.split())) for line in sources)
            files["/etc/apt/sources.list.d/debian.list"] = "".join(f"{line}\n" for line in lines)
        setup = await self.setup(record)
        return Provision(record.name, record.id, record.disk, files, found.private_authorities, setup)

    async def setup(self, record: BoxRecord) -> Setup:
        environment = {"LANG": "C.UTF-8"}
        authority = record.config.authority.certificate if record.config.authority else ""
        if authority or (await self._mirrors.found()).private_authorities:
            # Many programs carry their own unless told.
            variables = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
            environment |= dict.fromkeys(variables, CA_BUNDLE)
        services = [
            Service(each.name, each.command, each.user, each.cwd, each.env, each.needs, each.http_port)
            for each in record.config.services
            if each.enabled
        ]
        placeholders = {secret.name: swapping.placeholder(secret.name) for secret in record.config.secrets}
        environment |= record.config.env | placeholders
        setup = Setup(environment, services, authority, record.config.user, record.config.workdir)
        # The agent gives this back at every wake, which also shows whether it knows the box's present name.
        return replace(
            setup, digest=f"{record.name} {hashlib.sha256(msgspec.json.encode(setup)).hexdigest()}"
        )

    def _swapper(self, record: BoxRecord) -> swapping.Swapper | None:
        config = record.config
        key = config.authority and self._vault.get(config.authority)
        if not (config.secrets and config.authority and key):
            return None
        bindings = [self._binding(secret, record.name) for secret in config.secrets]
        return swapping.Swapper(bindings, config.authority.certificate, key, self._client_context)

    def _binding(self, secret: Secret, box_name: str) -> swapping.Binding:
        """A shared value goes only where the shared secret says, whatever the box's settings do."""
        shared = self._shared.behind(secret, box_name)
        source, value = (shared, shared.value) if shared else (secret, self._vault.get(secret))
        hosts = [swapping.host_rule(host) for host in source.hosts]
        return swapping.Binding(secret.name, hosts, source.header, value.encode() if value else None)

    @functools.cached_property
    def _client_context(self) -> ssl.SSLContext:
        """Trusts whom the host does."""
        context = ssl.create_default_context()
        context.load_verify_locations(
            certifi.where(), cadata=self._mirrors.result().private_authorities or None
        )
        context.set_alpn_protocols(["http/1.1"])
        return context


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


def _yarn_config(registry: str) -> str:
    """Yarn ignores npm's settings, but reads this in any folder above a project. JSON is YAML too."""
    settings = {
        "npmRegistryServer": registry,
        "unsafeHttpWhitelist": [urllib.parse.urlsplit(registry).hostname],
    }
    return f"{msgspec.json.encode(settings).decode()}\n"
