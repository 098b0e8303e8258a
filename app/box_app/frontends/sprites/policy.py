"""Routes for a sprite's network policy."""

from typing import Literal

from litestar import get, post
from msgspec import Struct

from box_app.daemon.service import Service
from box_app.frontends.http.current import asking
from box_app.frontends.sprites.wire import SPRITE
from box_client.errors import Invalid
from box_client.types import NetworkPolicy
from box_hypervisor.network.rules import MIRRORS

NETWORK = f"{SPRITE}/policy/network"


class Rule(Struct, omit_defaults=True, forbid_unknown_fields=True):
    domain: str | None = None
    action: Literal["allow", "deny"] | None = None
    include: Literal["defaults"] | None = None


class Rules(Struct):
    # Required, so that a misspelt body does not read as no rules, which opens the network.
    rules: list[Rule] | None


@get(NETWORK, needs="read")
async def network(service: Service, name: str) -> Rules:
    policy = service.registry.get(name, asking().sees).record.config.network
    if policy.mode == "open":
        return Rules([])
    allowed = (Rule(include="defaults") if each == MIRRORS else Rule(each, "allow") for each in policy.allow)
    return Rules([*allowed, *(Rule(each, "deny") for each in policy.deny)] or [Rule("*", "deny")])


@post(NETWORK, status_code=204, needs="manage")
async def set_network(service: Service, name: str, data: Rules) -> None:
    policy = NetworkPolicy(mode="list" if data.rules else "open")
    for rule in data.rules or ():
        if rule == Rule(include="defaults"):
            policy.allow.append(MIRRORS)
        elif rule.domain and rule.action and not rule.include:
            (policy.allow if rule.action == "allow" else policy.deny).append(rule.domain)
        else:
            raise Invalid("A rule has a `domain` and an `action`, or only `include`.")
    await service.egress.set_policy(asking(), service.registry.get(name, asking().sees), policy)


ROUTES = [network, set_network]
