"""The checks of a caller that depend on what a request holds, or on a box's network policy."""

from msgspec.structs import replace

from box_app.boxes import policies
from box_app.boxes.box import Box
from box_app.identity.callers import Caller, Holder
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


def stricter_holder(caller: Caller, policy: Network) -> Holder | None:
    """A box that holds the caller's grant, and could get round its own policy by way of this one."""
    policy = policies.without_neighbours(policy, caller.sees)  # The grant reaches those anyway.
    stricter = (box for box in caller.holders if not policies.is_within(policy, box.network))
    return next(stricter, None)


def policy_for_a_new_box(caller: Caller) -> Network:
    """Open, unless it is a box that makes it."""
    return caller.holders[0].network if caller.holders else Network()


def _require_within_reach(caller: Caller, policy: Network, whose: str) -> None:
    if holder := stricter_holder(caller, policy):
        raise Forbidden(f"{whose} is looser than that of {holder.name}, which holds the grant.")
