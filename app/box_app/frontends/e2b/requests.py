"""The bodies of calls about sandboxes. Whatever in one Box would not act on is refused, and never ignored."""

from typing import Annotated, Any, TypeVar

import msgspec
from litestar import Request
from msgspec import Meta, field

from box_app.frontends.e2b.calls import Wire, decoded
from box_app.frontends.e2b.errors import Unsupported
from box_client.errors import Invalid

T = TypeVar("T", bound=Wire)

MIB = 1 << 20
USUAL_TIMEOUT = 300
MAX_FORKS = 20
Mebibytes = Annotated[int, Meta(gt=0, le=1 << 30)]
INSTEAD = {
    "mcp": "Run the MCP server as a command, and reach it with get_host.",
    "iam": "Bind a credential to its hosts with `box secret set`.",
    "rules": "Bind a credential to its hosts with `box secret set`.",
    "volumeMounts": "A sandbox's own disk is durable. Pause it, or take a snapshot.",
    "egressProxy": "Boxes use the HTTP proxy that the service's own environment names.",
    "dnsServers": "Box resolves names itself, and only those that the rules allow.",
    "exposeLocalhostPorts": "A port's URL reaches servers on loopback too. Leave the ports private.",
    "maskRequestHost": "Have the server accept the host name that get_host gives.",
    "httpsPorts": "Serve plain HTTP in the sandbox. TLS ends at the service.",
}
# Values that ask for nothing but what Box does anyway.
AS_IT_IS = {"exposeLocalhostPorts": (True,), "secure": (True, False), "requireHealthyGuest": (True, False)}


class Rules(Wire):
    allow_out: list[str] = field(default_factory=list)
    deny_out: list[str] = field(default_factory=list)


class Network(Rules):
    allow_public_traffic: bool | None = None


class UpdateNetwork(Rules):
    allow_internet_access: bool | None = field(default=None, name="allow_internet_access")


class AutoResume(Wire):
    enabled: bool = False


class Sized(Wire):
    timeout: float = USUAL_TIMEOUT
    cpu_count: int | None = None
    memory_mb: Mebibytes | None = field(default=None, name="memoryMB")

    @property
    def memory_bytes(self) -> int | None:
        return self.memory_mb and self.memory_mb * MIB


class Create(Sized):
    template: Annotated[str, Meta(max_length=300)] = field(default="base", name="templateID")
    metadata: dict[str, str] = field(default_factory=dict)
    env_vars: dict[str, str] = field(default_factory=dict)
    auto_pause: bool = False
    auto_pause_memory: bool = True
    auto_resume: AutoResume = field(default_factory=AutoResume)
    paused_retention_seconds: float | None = None
    allow_internet_access: bool | None = field(default=None, name="allow_internet_access")
    network: Network = field(default_factory=Network)


class Connect(Sized):
    memory: bool = True


class Pause(Wire):
    memory: bool = True


class Timeout(Wire):
    timeout: float


class Retention(Wire):
    paused_retention_seconds: float | None = None


class Fork(Wire):
    timeout: float = USUAL_TIMEOUT
    count: Annotated[int, Meta(ge=1, le=MAX_FORKS)] = 1


class Snapshot(Wire):
    name: str | None = None
    memory: bool = True


async def read(request: Request[Any, Any, Any], kind: type[T]) -> T:
    given = _known(decoded(await request.body() or b"{}", dict[str, Any]), kind)
    if isinstance(network := given.get("network"), dict):
        # The clients that use the first version of this route add that to any other rule, unasked.
        if not request.url.path.startswith("/v2/") and len(network) > 1 and network.get("allowPublicTraffic"):
            del network["allowPublicTraffic"]
        given["network"] = _known(network, Network)
    try:
        return msgspec.convert(given, kind)
    except msgspec.ValidationError as error:
        raise Invalid(f"The request is not valid: {error}") from None


def _known(given: dict[str, Any], kind: type[Wire]) -> dict[str, Any]:
    known = kind.__struct_encode_fields__
    for name, value in given.items():
        # No servers at all is a restriction.
        is_empty = value is None or (value in ([], {}, "") and name != "dnsServers")
        if not (name in known or is_empty or value in AS_IT_IS.get(name, ())):
            raise Unsupported(f"the setting {name[:80]}", INSTEAD.get(name, "Leave it out."))
    return {name: value for name, value in given.items() if name in known and value is not None}
