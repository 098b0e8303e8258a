"""A box's secrets: values that the service puts into its requests, and that it never holds."""

import asyncio
import re
import uuid
from collections.abc import Awaitable, Callable, Collection
from datetime import datetime
from functools import partial

from msgspec.structs import replace

from box_app.boxes.box import Box
from box_app.boxes.registry import Registry
from box_app.identity import vault
from box_app.identity.callers import Caller
from box_app.identity.shared_secrets import SharedSecrets, is_for
from box_app.operations.configuration import Configurator
from box_client.errors import Invalid, NotFound
from box_client.types import SecretInfo, SetSecret
from box_hypervisor.network import rules, swapping
from box_storage.archive.documents import Authority, Config, Secret

MAX_SECRETS, MAX_HOSTS, MAX_VALUE = 64, 32, 8192
USUAL_HEADER = "Authorization"
# These say where a request goes, or where it ends.
FRAMING_HEADERS = ("host", "content-length", "transfer-encoding", "connection", "upgrade")


class Secrets:
    def __init__(
        self, store: vault.Vault, shared: SharedSecrets, registry: Registry, configurator: Configurator
    ) -> None:
        self._shared = shared
        self._vault = store
        self._registry = registry
        self._configurator = configurator
        self._changing = asyncio.Lock()

    def list_all(self, box: Box) -> list[SecretInfo]:
        return [
            self._describe(box, each)
            for each in sorted(box.record.config.secrets, key=lambda each: each.name)
        ]

    async def set(self, caller: Caller, box: Box, name: str, request: SetSecret) -> SecretInfo:
        is_shared = request.shared is not None
        secret = (
            self._standing_for(caller, box, name, request)
            if is_shared
            else valid(name, request, box.clock.now())
        )

        def add(signer: Authority, config: Config) -> Config:
            others = [each for each in config.secrets if each.name != name]
            if len(others) >= MAX_SECRETS:
                raise Invalid(f"A box has at most {MAX_SECRETS} secrets. Remove one first.")
            if name in config.env:
                raise Invalid(
                    f"{name} is a plain variable of {box.name}, which it can read. Remove that first."
                )
            return replace(config, secrets=[*others, secret], authority=signer)

        async def store() -> None:
            async with self._changing:
                signer = await self._vault.authority(box.record.config)
                if not is_shared:
                    await self._vault.put(secret, request.value)
                await self._change(box, partial(add, signer), new={secret.id, signer.id})
            box.note(
                "secret",
                action="set",
                name=name,
                hosts=secret.hosts,
                header=secret.header,
                shared=secret.shared,
            )

        await self._apply(box, store)
        return self._describe(box, secret)

    async def remove(self, box: Box, name: str) -> None:
        def drop(config: Config) -> Config:
            others = [each for each in config.secrets if each.name != name]
            if others == config.secrets:
                raise NotFound(
                    f"{box.name} has no secret {name[:80]!r}. `box secret list {box.name}` shows them."
                )
            return replace(config, secrets=others)

        async def store() -> None:
            async with self._changing:
                await self._change(box, drop)
            box.note("secret", action="removed", name=name)

        await self._apply(box, store)

    async def _apply(self, box: Box, store: Callable[[], Awaitable[None]]) -> None:
        """The relay follows at once. The guest's variables follow when the box has its turn."""

        async def apply() -> None:
            await store()
            await box.operate("secret", partial(self._configurator.tell_guest, box))

        await box.chore("secret", apply())

    async def _change(self, box: Box, change: Callable[[Config], Config], new: Collection[str] = ()) -> None:
        before = box.record.config
        try:
            await self._configurator.change(box, change)
        finally:
            await self._vault.release({*vault.ids([before]), *new}, self._registry.configs_with_secrets())

    def _standing_for(self, caller: Caller, box: Box, name: str, request: SetSecret) -> Secret:
        if request != SetSecret(shared=request.shared):
            raise Invalid("A shared secret has its own value and hosts. Give only its name.")
        shared = self._shared.by_name.get(request.shared or "")
        if shared is None or not (caller.is_operator or (shared.boxes and is_for(shared, box.name))):
            raise NotFound(
                f"There is no shared secret {(request.shared or '')[:80]!r} that you can give to {box.name}. "
                "`box secret list` shows them."
            )
        if not is_for(shared, box.name):
            raise Invalid(f"{shared.name} is only for these boxes: {', '.join(shared.boxes or ())}.")
        return Secret(shared.id, _valid_name(name), shared.hosts, shared.header, box.clock.now(), shared.name)

    def _describe(self, box: Box, secret: Secret) -> SecretInfo:
        source = (shared := self._shared.behind(secret, box.name)) or secret
        return SecretInfo(
            name=secret.name,
            placeholder=swapping.placeholder(secret.name),
            hosts=source.hosts,
            header=source.header,
            in_url=source.header is None,
            set_at=source.set_at,
            missing=not (shared or self._vault.get(secret)),
            shared=secret.shared,
        )


def valid(name: str, request: SetSecret, now: datetime) -> Secret:
    """No message quotes the value."""
    name, value = _valid_name(name), request.value
    if not (value.isprintable() and 0 < len(value.encode()) <= MAX_VALUE and value == value.strip()):
        raise Invalid(
            f"A secret's value is one line of 1 to {MAX_VALUE:,} bytes, with no control character in it "
            "and no space at either end."
        )
    if request.in_url and request.header is not None:
        raise Invalid("A secret goes in a header or in the URL. Give only one of them.")
    header = USUAL_HEADER if request.header is None else request.header
    if not re.fullmatch(r"[A-Za-z0-9_.-]{1,100}", header) or header.lower() in FRAMING_HEADERS:
        raise Invalid("A secret cannot go in that header. Give only a header's name, such as X-Api-Key.")
    if not 0 < len(request.hosts) <= MAX_HOSTS:
        raise Invalid(f"A secret is bound to between 1 and {MAX_HOSTS} hosts.")
    hosts = list(dict.fromkeys(map(_valid_host, request.hosts)))
    return Secret(uuid.uuid4().hex, name, hosts, None if request.in_url else header, now)


def _valid_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,127}", name):
        raise Invalid(
            "A secret's name is a variable's: up to 128 letters, digits and underscores, as in API_KEY."
        )
    return name


def _valid_host(text: str) -> str:
    try:
        rule = swapping.host_rule(text)
    except rules.BadRule as error:
        raise Invalid(str(error)) from None
    ports = f"{rule.ports[0]}-{rule.ports[-1]}" if len(rule.ports) > 1 else rule.ports[0]
    return rule.pattern if rule.ports == swapping.USUAL_PORTS else f"{rule.pattern}:{ports}"
