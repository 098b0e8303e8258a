"""Routes for a box's network policy and its secrets."""

from litestar import delete, get, patch, put

from box_app.boxes import policies
from box_app.daemon.service import Service
from box_app.features import refusals
from box_app.frontends.http.current import asking
from box_app.frontends.rest.boxes import BOX
from box_client.types import ChangeRules, NetworkPolicy, Refusal, SecretInfo, SetSecret


@get(f"{BOX}/network", needs="read")
async def network(service: Service, name: str) -> NetworkPolicy:
    return policies.describe(service.registry.get(name, asking().sees).record.config.network)


@put(f"{BOX}/network", needs="manage")
async def set_network(service: Service, name: str, data: NetworkPolicy) -> NetworkPolicy:
    """Replaces the policy, and ends the open connections that the new one does not allow."""
    return await service.egress.set_policy(asking(), service.registry.get(name, asking().sees), data)


@patch(f"{BOX}/network", needs="manage")
async def change_rules(service: Service, name: str, data: ChangeRules) -> NetworkPolicy:
    """An open network stays open. One that is off becomes a list."""
    return await service.egress.change_rules(asking(), service.registry.get(name, asking().sees), data)


@get(f"{BOX}/refusals", needs="read")
async def list_refusals(service: Service, name: str) -> list[Refusal]:
    """Its last 1,000 refused connections and look-ups, grouped by the rule that would allow them."""
    return await refusals.recent(service.registry.get(name, asking().sees))


@get(f"{BOX}/secrets", needs="read")
async def list_secrets(service: Service, name: str) -> list[SecretInfo]:
    """No route returns a value."""
    return service.secrets.list_all(service.registry.get(name, asking().sees))


@put(f"{BOX}/secrets/{{secret:str}}", needs="admin")
async def set_secret(service: Service, name: str, secret: str, data: SetSecret) -> SecretInfo:
    """Commands that start from now on find a placeholder in the variable of this name."""
    return await service.secrets.set(service.registry.get(name, asking().sees), secret, data)


@delete(f"{BOX}/secrets/{{secret:str}}", needs="admin")
async def remove_secret(service: Service, name: str, secret: str) -> None:
    await service.secrets.remove(service.registry.get(name, asking().sees), secret)


ROUTES = [network, set_network, change_rules, list_refusals, list_secrets, set_secret, remove_secret]
