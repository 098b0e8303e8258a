"""Makes, rotates and removes shared secrets. That waits for no box, and wakes none."""

import asyncio

from msgspec import UNSET
from msgspec.structs import replace

from box_app.base.clock import Clock
from box_app.boxes.registry import Registry
from box_app.features import secrets
from box_app.identity import scopes
from box_app.identity.callers import Caller
from box_app.identity.shared_secrets import SharedSecrets
from box_app.vms.control import Vms
from box_client.errors import Invalid, NotFound
from box_client.types import SetSecret, SharedSecretInfo, ShareSecret
from box_storage.archive.access import Scope, SharedSecret

MAX_SHARED = 256


class SecretSharing:
    def __init__(self, shared: SharedSecrets, registry: Registry, vms: Vms, clock: Clock) -> None:
        self._shared = shared
        self._registry = registry
        self._vms = vms
        self._clock = clock
        self._changing = asyncio.Lock()
        shared.follow(self._tell_relays)

    def list_all(self, caller: Caller) -> list[SharedSecretInfo]:
        """For anyone but an operator, those that are offered to some box of theirs."""
        found = [_describe(self._shared.by_name[name]) for name in sorted(self._shared.by_name)]
        if caller.is_operator:
            return found
        assert caller.scope
        offered = [(each, scopes.under(caller.scope, Scope(boxes=each.boxes or [])).boxes) for each in found]
        return [replace(each, boxes=theirs) for each, theirs in offered if theirs]

    async def set(self, name: str, request: ShareSecret) -> SharedSecretInfo:
        async with self._changing:
            before = self._shared.by_name.get(name)
            if before is None and len(self._shared.by_name) >= MAX_SHARED:
                raise Invalid(f"A service has at most {MAX_SHARED} shared secrets. Remove one first.")
            checked = secrets.valid(name, whole := _whole(request, before), self._clock.now())
            boxes = (before.boxes if before else None) if request.boxes is UNSET else request.boxes
            secret = SharedSecret(
                id=(before or checked).id,
                name=name,
                value=whole.value,
                hosts=checked.hosts,
                header=checked.header,
                set_at=before.set_at if before and request.value is None else checked.set_at,
                boxes=None if boxes is None else scopes.patterns(boxes),
            )
            await self._shared.put(secret)
            action = "shared" if before is None else "edited" if request.value is None else "rotated"
            await self._registry.service_trail.record(
                "secret",
                action=action,
                name=name,
                hosts=secret.hosts,
                header=secret.header,
                boxes=secret.boxes,
            )
        return _describe(secret)

    async def remove(self, name: str) -> None:
        async with self._changing:
            if name not in self._shared.by_name:
                raise NotFound(f"There is no shared secret {name[:80]!r}. `box secret list` shows them.")
            await self._shared.remove(name)
            await self._registry.service_trail.record("secret", action="removed", name=name)

    def _tell_relays(self) -> None:
        for box in self._registry.awake:
            if any(secret.shared for secret in box.record.config.secrets):
                self._vms.enforce(box)


def _whole(request: ShareSecret, before: SharedSecret | None) -> SetSecret:
    """With what the request leaves as it was."""
    if before is None:
        if request.value is None or request.hosts is None:
            raise Invalid("There is no shared secret of that name yet. To make one, give a value and hosts.")
        return SetSecret(
            value=request.value, hosts=request.hosts, header=request.header, in_url=bool(request.in_url)
        )
    is_moved = request.header is not None or request.in_url is not None
    whole = SetSecret(
        value=before.value if request.value is None else request.value,
        hosts=before.hosts if request.hosts is None else request.hosts,
        header=request.header if is_moved else before.header,
        in_url=bool(request.in_url) if is_moved else before.header is None,
    )
    checked = secrets.valid(before.name, whole, before.set_at)
    # Otherwise any operator could read the value, by having it sent to a server of their own.
    if request.value is None and not (
        set(checked.hosts) <= set(before.hosts) and checked.header == before.header
    ):
        raise Invalid("To send a secret to another host, or in another place, give its value again.")
    return whole


def _describe(secret: SharedSecret) -> SharedSecretInfo:
    return SharedSecretInfo(
        secret.name, secret.hosts, secret.header, secret.header is None, secret.boxes, secret.set_at
    )
