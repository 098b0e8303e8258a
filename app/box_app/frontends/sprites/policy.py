"""Routes for a sprite's network policy."""

from typing import Literal

from litestar import get, post
from litestar.params import FromPath, JSONBody
from msgspec import Struct

from box_app.facade.network import NetworkCalls
from box_app.facade.types import MIRRORS
from box_app.frontends.http.dependencies import CallerDep, FacadeDep
from box_app.frontends.sprites.wire import SPRITE
from box_client.errors import Invalid
from box_client.types import NetworkPolicy

NETWORK = f"{SPRITE}/policy/network"


class Rule(Struct, omit_defaults=True, forbid_unknown_fields=True):
    domain: str | None = None
    action: Literal["allow", "deny"] | None = None
    include: Literal["defaults"] | None = None


class Rules(Struct):
    # Required, so that a misspelt body does not read as no rules, which opens the network.
    rules: list[Rule] | None


@get(NETWORK, needs=NetworkCalls.policy)
async def network(facade: FacadeDep, caller: CallerDep, name: FromPath[str]) -> Rules:
    policy = await facade.network.policy(caller, name)
    if policy.mode == "open":
        return Rules([])
    allowed = (Rule(include="defaults") if each == MIRRORS else Rule(each, "allow") for each in policy.allow)
    return Rules([*allowed, *(Rule(each, "deny") for each in policy.deny)] or [Rule("*", "deny")])


@post(NETWORK, status_code=204, needs=NetworkCalls.set_policy)
async def set_network(
    facade: FacadeDep, caller: CallerDep, name: FromPath[str], data: JSONBody[Rules]
) -> None:
    policy = NetworkPolicy(mode="list" if data.rules else "open")
    for rule in data.rules or ():
        if rule == Rule(include="defaults"):
            policy.allow.append(MIRRORS)
        elif rule.domain and rule.action and not rule.include:
            (policy.allow if rule.action == "allow" else policy.deny).append(rule.domain)
        else:
            raise Invalid("A rule has a `domain` and an `action`, or only `include`.")
    await facade.network.set_policy(caller, name, policy)


ROUTES = [network, set_network]
