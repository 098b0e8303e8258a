"""The scope of a new token or key: what was asked for, provided that its maker has as much."""

import re
from datetime import datetime, timedelta

from msgspec.structs import replace

from box_app.boxes import validation
from box_app.identity.callers import ROLES, covers
from box_client import units
from box_client.errors import Forbidden, Invalid
from box_client.types import AddKeys, CreateToken
from box_storage.archive.documents import Role, Scope

MAX_PATTERNS = 100
MAX_QUOTA = 1 << 60


def narrowed(maker: Scope, request: CreateToken | AddKeys, now: datetime) -> Scope:
    """What the request leaves out is as the maker has it."""
    scope = replace(maker, role=_role(maker, request), granted_to=None)
    if request.boxes is not None:
        if not 0 < len(request.boxes) <= MAX_PATTERNS:
            raise Invalid(f"Give between 1 and {MAX_PATTERNS} boxes or prefixes, or leave them out.")
        scope = replace(scope, boxes=list(dict.fromkeys(map(_pattern, request.boxes))))
        if beyond := [each for each in scope.boxes or () if not covers(maker, each)]:
            raise _wider(f"{beyond[0]} is outside {', '.join(maker.boxes or ())}")
    if request.expires is not None:
        lifetime = timedelta(seconds=validation.seconds(request.expires, "An expiry", least=1))
        expiry = now + lifetime
        if maker.expires_at and expiry > maker.expires_at:
            raise _wider(f"yours expires at {maker.expires_at:%Y-%m-%d %H:%M:%S} UTC")
        scope = replace(scope, expires_at=expiry)
    for quota in ("max_boxes", "max_memory", "max_disk"):
        if (asked := getattr(request, quota, None)) is not None:
            amount = units.parse_size(asked) if isinstance(asked, str) else asked
            if not 0 <= amount <= MAX_QUOTA:
                raise Invalid(f"{asked} is no quota. Give 0 or more.")
            if (own := getattr(maker, quota)) is not None and amount > own:
                raise _wider(f"your {quota} is {own}")
            scope = replace(scope, **{quota: amount})
    return scope


def _role(maker: Scope, request: CreateToken | AddKeys) -> Role:
    is_grant = isinstance(request, CreateToken) and request.grant is not None
    if request.role is None:
        is_for_an_agent = is_grant or request.boxes is not None
        return "manage" if is_for_an_agent and maker.role == "admin" else maker.role
    if ROLES.index(request.role) > ROLES.index(maker.role):
        raise _wider(f"your role is {maker.role}")
    if is_grant and request.role == "admin":
        raise Invalid("A box cannot be granted the role admin, which could loosen its own policy.")
    return request.role


def _pattern(text: str) -> str:
    if re.fullmatch(r"([A-Za-z0-9][A-Za-z0-9-]{0,62})?\*", text):
        return text.lower()
    if "*" in text:
        raise Invalid(f"{text[:80]!r} is no prefix. Give the start of a name and a star, such as team-*.")
    return validation.valid_name(text)


def _wider(cause: str) -> Forbidden:
    return Forbidden(f"A token can make only narrower tokens and keys, and {cause}.")
