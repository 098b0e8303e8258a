"""Routes for a box's network policy and its secrets."""

from litestar import delete, get, patch, put
from litestar.params import FromPath, JSONBody

from box_app.facade.network import NetworkCalls
from box_app.frontends.http.dependencies import CallerDep, FacadeDep
from box_app.frontends.rest.boxes import BOX
from box_client.types import (
    ChangeRules,
    NetworkPolicy,
    Refusal,
    SecretInfo,
    SetSecret,
    SharedSecretInfo,
    ShareSecret,
)


@get(f"{BOX}/network", needs=NetworkCalls.policy)
async def network(facade: FacadeDep, caller: CallerDep, name: FromPath[str]) -> NetworkPolicy:
    return await facade.network.policy(caller, name)


@put(f"{BOX}/network", needs=NetworkCalls.set_policy)
async def set_network(
    facade: FacadeDep, caller: CallerDep, name: FromPath[str], data: JSONBody[NetworkPolicy]
) -> NetworkPolicy:
    """Replaces the policy, and ends the open connections that the new one does not allow."""
    return await facade.network.set_policy(caller, name, data)


@patch(f"{BOX}/network", needs=NetworkCalls.change_rules)
async def change_rules(
    facade: FacadeDep, caller: CallerDep, name: FromPath[str], data: JSONBody[ChangeRules]
) -> NetworkPolicy:
    """An open network stays open. One that is off becomes a list."""
    return await facade.network.change_rules(caller, name, data)


@get(f"{BOX}/refusals", needs=NetworkCalls.list_refusals)
async def list_refusals(facade: FacadeDep, caller: CallerDep, name: FromPath[str]) -> list[Refusal]:
    """Its last 1,000 refused connections and look-ups, grouped by the rule that would allow them."""
    return await facade.network.list_refusals(caller, name)


@get(f"{BOX}/secrets", needs=NetworkCalls.list_secrets)
async def list_secrets(facade: FacadeDep, caller: CallerDep, name: FromPath[str]) -> list[SecretInfo]:
    """No route returns a value."""
    return await facade.network.list_secrets(caller, name)


@put(f"{BOX}/secrets/{{secret:str}}", needs=NetworkCalls.set_secret)
async def set_secret(
    facade: FacadeDep,
    caller: CallerDep,
    name: FromPath[str],
    secret: FromPath[str],
    data: JSONBody[SetSecret],
) -> SecretInfo:
    """Commands that start from now on find a placeholder in the variable of this name."""
    return await facade.network.set_secret(caller, name, secret, data)


@delete(f"{BOX}/secrets/{{secret:str}}", needs=NetworkCalls.remove_secret)
async def remove_secret(
    facade: FacadeDep, caller: CallerDep, name: FromPath[str], secret: FromPath[str]
) -> None:
    await facade.network.remove_secret(caller, name, secret)


@get("/v1/secrets", needs=NetworkCalls.list_shared_secrets)
async def list_shared_secrets(facade: FacadeDep, caller: CallerDep) -> list[SharedSecretInfo]:
    return await facade.network.list_shared_secrets(caller)


@put("/v1/secrets/{secret:str}", needs=NetworkCalls.share_secret)
async def share_secret(
    facade: FacadeDep, caller: CallerDep, secret: FromPath[str], data: JSONBody[ShareSecret]
) -> SharedSecretInfo:
    """Makes a shared secret or changes it. Every box that has it uses the new value from then on."""
    return await facade.network.share_secret(caller, secret, data)


@delete("/v1/secrets/{secret:str}", needs=NetworkCalls.remove_shared_secret)
async def remove_shared_secret(facade: FacadeDep, caller: CallerDep, secret: FromPath[str]) -> None:
    """Requests that need it are refused from now on."""
    await facade.network.remove_shared_secret(caller, secret)


ROUTES = [
    network,
    set_network,
    change_rules,
    list_refusals,
    list_secrets,
    set_secret,
    remove_secret,
    list_shared_secrets,
    share_secret,
    remove_shared_secret,
]
