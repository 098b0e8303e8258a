"""The checks of a caller that depend on what a request holds, or on a box's network policy."""

from msgspec.structs import replace

from box_app.boxes import policies
from box_app.boxes.box import Box
from box_app.identity.callers import Caller
from box_client.errors import Forbidden
from box_client.types import BoxSettings
from box_storage.archive.documents import Config, Network


def require_to_set(caller: Caller, box: Box, request: BoxSettings) -> None:
    """A box may set its own hooks, and whoever may use it could set variables in its files."""
    if (rest := replace(request, before_sleep=None, after_wake=None)) != BoxSettings():
        is_for_users = replace(rest, env=None, env_templates=None) == BoxSettings()
        caller.require("use" if is_for_users else "manage", box.name, "Changing that")


def require_to_publish(caller: Caller, config: Config, before: Config) -> None:
    if config.public and not before.public:
        caller.require("admin", doing="Making a URL public")


def require_to_set_policy(caller: Caller, policy: Network, before: Network) -> None:
    """That the caller may put `policy` in the place of `before`."""
    if not policies.is_within(policy, before):
        caller.require("admin", doing="Loosening a network policy")
        added = replace(policy, allow=[rule for rule in policy.allow if rule not in before.allow])
        if policies.compiled(added).opens_private_addresses:
            caller.require_operator("Opening private addresses")
    _require_within_reach(caller, policy, "That policy")


def require_to_drive(caller: Caller, box: Box) -> None:
    require_within_reach(caller, box.name, box.network)


def require_within_reach(caller: Caller, name: str, policy: Network) -> None:
    """As `require_to_drive`, for a box that may be on another host."""
    _require_within_reach(caller, policy, f"The network policy of {name}")


def policy_for_a_new_box(caller: Caller) -> Network:
    """The first that it may have of its default and its bounds. With none of those, it is open."""
    of_parent = _left_to_parent(caller)
    chosen = [caller.defaults.network, *(policy for _, policy in caller.bounds), of_parent]
    for policy in [each for each in chosen if each] or [Network()]:
        if _stricter_bound(caller, policy) is None and _is_within(policy, of_parent):
            return policy
    return Network("off")


def require_to_choose_policy(caller: Caller, policy: Network, usual: Network) -> None:
    """For a new box that would get `usual`. Whoever bounded a token has allowed it all within that bound."""
    bound = caller.scope.network if caller.scope else None
    is_allowed = bound and _is_within(policy, bound) and _is_within(policy, _left_to_parent(caller))
    require_to_set_policy(caller, policy, bound if bound and is_allowed else usual)


def _left_to_parent(caller: Caller) -> Network | None:
    """The loosest that the token which made the caller could give a new box. None if that is up to it."""
    limit = None
    for _, scope in reversed(caller.lineage[1:]):
        if own := scope.network or scope.defaults.network or caller.service_defaults.network:
            limit = policies.within_both(own, limit or own)
        limit = None if scope.role == "admin" else limit
    return limit


def _is_within(policy: Network, limit: Network | None) -> bool:
    return limit is None or policies.is_within(policy, limit)


def _stricter_bound(caller: Caller, policy: Network) -> str | None:
    """Whose policy the caller could get round by way of this one."""
    if not (bounds := caller.bounds):
        return None
    policy = policies.without_neighbours(policy, caller.sees)  # It reaches those anyway.
    return next((whose for whose, bound in bounds if not policies.is_within(policy, bound)), None)


def _require_within_reach(caller: Caller, policy: Network, which: str) -> None:
    if whose := _stricter_bound(caller, policy):
        raise Forbidden(f"{which} is looser than that of {whose}.")
