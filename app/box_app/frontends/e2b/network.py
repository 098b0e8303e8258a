"""E2B's network rules as a box's policy, and back."""

import contextlib
import ipaddress
from collections.abc import Sequence

from box_app.frontends.e2b.errors import Unsupported
from box_client.errors import Invalid
from box_client.types import BoxInfo, NetworkPolicy

EVERYTHING = "0.0.0.0/0"


def policy_for(allow: Sequence[str], deny: Sequence[str], has_internet: bool | None) -> NetworkPolicy | None:
    """None if nothing is asked. What is allowed beats what is denied, and all else is allowed."""
    # A box has no IPv6, so there is none to allow or to deny.
    allow, deny = ([rule.strip() for rule in rules if not _is_ipv6(rule.strip())] for rules in (allow, deny))
    is_closed = has_internet is False or EVERYTHING in deny
    if deny and not is_closed:
        raise Unsupported(
            "denying only some addresses",
            f"Deny {EVERYTHING}, and allow what is needed. Private addresses are closed as it is.",
        )
    if not is_closed and any(letter.isalpha() for rule in allow for letter in rule):
        raise Invalid(f"Allowing names restricts nothing by itself. Deny {EVERYTHING} too.")
    if not (allow or is_closed):
        return None
    if EVERYTHING in allow or not is_closed:
        return NetworkPolicy(mode="open", allow=[rule for rule in allow if rule != EVERYTHING])
    return NetworkPolicy(mode="list" if allow else "off", allow=allow)


def describe(box: BoxInfo) -> dict[str, object]:
    return {
        "allowPublicTraffic": box.all_ports_public,
        "allowOut": box.network.allow,
        "denyOut": [] if box.network.mode == "open" else [EVERYTHING],
    }


def _is_ipv6(rule: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_network(rule, strict=False).version == 6
    return False
