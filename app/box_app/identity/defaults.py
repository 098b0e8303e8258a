"""What a new box gets where its maker says nothing: a token's defaults, and behind those the service's."""

from typing import Any, TypeVar

from msgspec import UNSET
from msgspec.structs import asdict, replace

from box_app.boxes import policies, validation
from box_app.config.settings import Settings
from box_client.errors import Invalid
from box_client.types import BoxSettings, CreateBox, NetworkPolicy, SetDefaults, TokenDefaults
from box_storage.archive.access import Defaults
from box_storage.archive.documents import Network

S = TypeVar("S", bound=BoxSettings)


def of_service(settings: Settings) -> Defaults:
    found = Defaults()
    for field in SetDefaults.__struct_fields__:
        if (given := getattr(settings, f"default_{field}")) is not None:
            try:
                value = _valid(field, NetworkPolicy.parse(given) if field == "network" else given)
                found = replace(found, **{field: value})
            except Invalid as error:
                where = f"BOX_DEFAULT_{field.upper()}, or default_{field} in config.toml"
                raise Invalid(f"{where}: {error}") from None
    return found


def changed(defaults: Defaults, request: SetDefaults) -> Defaults:
    given = {field: value for field, value in asdict(request).items() if value is not UNSET}
    return replace(defaults, **{field: _valid(field, value) for field, value in given.items()})


def layered(own: Defaults, behind: Defaults) -> Defaults:
    return replace(behind, **{field: value for field, value in asdict(own).items() if value is not None})


def for_any_box(policy: NetworkPolicy) -> Network:
    """A rule for another box is tied to the box that it is added to, so it cannot be set ahead."""
    checked = policies.valid(policy)
    if rule := next(filter(policies.neighbour_in, checked.allow), None):
        raise Invalid(f"{rule} names a box. Add that rule to each box that needs it.")
    return checked


def filled(request: CreateBox, defaults: Defaults) -> CreateBox:
    """The disk depends on the image, and the policy on the caller's rights, so those two come later."""
    if request.source is not None:
        return with_expiry(request, defaults)
    chosen = {field: getattr(defaults, field) for field in ("image", "memory", "cpus", "idle")}
    left_out = {field: value for field, value in chosen.items() if getattr(request, field) is None}
    return with_expiry(replace(request, **left_out), defaults)


def with_expiry(request: S, defaults: Defaults) -> S:
    """What is made through E2B's API has a timeout of its own."""
    if request.expires is not None or defaults.expires == "never" or getattr(request, "e2b", None):
        return request
    return replace(request, expires=defaults.expires)


def describe(defaults: Defaults) -> TokenDefaults:
    network = policies.describe(defaults.network) if defaults.network else None
    return replace(TokenDefaults(**asdict(defaults)), network=network)


def _valid(field: str, value: Any) -> object:
    if value is None:
        return None
    if field == "image":
        return validation.valid_name(value)
    if field == "network":
        return for_any_box(value)
    if field in ("idle", "expires"):
        return validation.seconds_or_never(value, f"The default for {field}") or "never"
    usual = validation.default_resources()
    return getattr(validation.changed_resources(BoxSettings(**{field: value}), usual, has_disk=False), field)
