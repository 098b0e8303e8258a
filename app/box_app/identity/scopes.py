"""Scopes: reading one from a request, what is left of it under its parent's, and whether one is wider.

A stored scope holds only the limits that were asked for. So whatever was left out follows the parent's
scope when that is edited, and whatever was chosen never grows with it.
"""

import re
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any

from msgspec import UNSET
from msgspec.structs import asdict, replace

from box_app.boxes import policies, validation
from box_app.identity import defaults
from box_app.identity.callers import ROLES, covers
from box_client import units
from box_client.errors import Forbidden, Invalid
from box_client.types import AddKeys, CreateToken, EditToken
from box_storage.archive.access import Defaults, Scope

MAX_PATTERNS = 100
MAX_QUOTA = 1 << 60
QUOTAS = ("max_boxes", "max_memory", "max_disk", "max_running", "max_cpus")
LIMITS = ("role", "boxes", "expires_at", *QUOTAS, "network")


def asked_for(maker: Scope, request: CreateToken | AddKeys, now: datetime) -> Scope:
    """Raises if it is wider than its maker's."""
    given = {field: getattr(request, field, None) for field in EditToken.__struct_fields__}
    edit = EditToken(**{field: value for field, value in given.items() if value is not None})
    scope = edited(Scope(), edit, now)
    require_within(maker, scope, limits_in(edit))
    is_grant = isinstance(request, CreateToken) and request.grant is not None
    if request.role is None and (is_grant or request.boxes is not None):  # It is for an agent.
        return replace(scope, role="manage")
    return scope


def edited(scope: Scope, request: EditToken, now: datetime) -> Scope:
    fields: dict[str, Any] = {}
    for field, value in asdict(request).items():
        if value is UNSET:
            continue
        if field == "expires":
            lifetime = None if value is None else validation.seconds_or_never(value, "An expiry")
            fields["expires_at"] = now + timedelta(seconds=lifetime) if lifetime else None
        elif field == "defaults":
            fields[field] = Defaults() if value is None else defaults.changed(scope.defaults, value)
        elif value is None:
            fields[field] = getattr(Scope(), field)
        elif field == "boxes":
            fields[field] = patterns(value)
        elif field == "network":
            fields[field] = defaults.for_any_box(value)
        else:
            fields[field] = _quota(value) if field in QUOTAS else value
    return replace(scope, **fields)


def limits_in(request: EditToken, *, or_lifted: bool = False) -> list[str]:
    """The fields of a scope that it sets."""
    given = asdict(request) | {"expires_at": request.expires}
    return [
        field for field in LIMITS if given[field] is not UNSET and (or_lifted or given[field] is not None)
    ]


def under(parent: Scope, scope: Scope) -> Scope:
    """What it comes to."""

    def least(field: str) -> Any:
        both = getattr(scope, field), getattr(parent, field)
        return min((each for each in both if each is not None), default=None)

    boxes = parent.boxes if scope.boxes is None else scope.boxes
    if scope.boxes is not None and parent.boxes is not None:
        narrower = [each for each in parent.boxes if covers(scope, each)]
        boxes = list(dict.fromkeys([*(each for each in scope.boxes if covers(parent, each)), *narrower]))
    network = scope.network or parent.network
    return replace(
        scope,
        role=min(scope.role, parent.role, key=ROLES.index),
        boxes=boxes,
        network=policies.within_both(network, parent.network) if network and parent.network else network,
        defaults=defaults.layered(scope.defaults, parent.defaults),
        **{field: least(field) for field in ("expires_at", *QUOTAS)},
    )


def is_within(bound: Scope, scope: Scope) -> bool:
    return not any(_excess(field, bound, scope, "") for field in LIMITS)


def require_within(bound: Scope, scope: Scope, fields: Iterable[str], whose: str = "your") -> None:
    for field in fields:
        if cause := _excess(field, bound, scope, whose):
            raise Forbidden(f"A token can make only narrower tokens and keys, and {cause}.")


def patterns(texts: list[str]) -> list[str]:
    if not 0 < len(texts) <= MAX_PATTERNS:
        raise Invalid(f"Give between 1 and {MAX_PATTERNS} boxes or prefixes, or leave them out.")
    return list(dict.fromkeys(map(_pattern, texts)))


def _excess(field: str, bound: Scope, scope: Scope, whose: str) -> str | None:
    limit, asked = getattr(bound, field), getattr(scope, field)
    if limit is None:
        return None
    if field == "role":
        return f"{whose} role is {limit}" if ROLES.index(asked) > ROLES.index(limit) else None
    if field == "boxes":
        beyond = [each for each in (["*"] if asked is None else asked) if not covers(bound, each)]
        return f"{beyond[0]} is outside {', '.join(limit)}" if beyond else None
    if field == "network":
        return None if asked and policies.is_within(asked, limit) else f"{whose} network policy is tighter"
    if asked is not None and asked <= limit:
        return None
    if field == "expires_at":
        return f"{whose} scope expires at {limit:%Y-%m-%d %H:%M:%S} UTC"
    return f"{whose} {field} is {limit}"


def _quota(asked: int | str) -> int:
    amount = units.parse_size(asked) if isinstance(asked, str) else asked
    if not 0 <= amount <= MAX_QUOTA:
        raise Invalid(f"{asked} is no quota. Give 0 or more.")
    return amount


def _pattern(text: str) -> str:
    if re.fullmatch(r"([A-Za-z0-9][A-Za-z0-9-]{0,62})?\*", text):
        return text.lower()
    if "*" in text:
        raise Invalid(f"{text[:80]!r} is no prefix. Give the start of a name and a star, such as team-*.")
    return validation.valid_name(text)
