"""The host's keys, tokens, shared secrets, SSH identity and audit trail, as the bucket holds them."""

import asyncio
from datetime import UTC, datetime

from msgspec.structs import asdict, replace

from box_app.audit.service_trail import ServiceTrail
from box_app.catalog.records import TokenRecord
from box_app.identity import keys as key_files
from box_app.identity.host_key import HostKey
from box_app.identity.keys import Keys
from box_app.identity.shared_secrets import SharedSecrets
from box_app.identity.tokens import Tokens
from box_app.replication import trail_backup
from box_client.errors import Invalid
from box_client.types import Problem, Recovered
from box_storage.archive.access import Access, Key, Token
from box_storage.archive.archive import Archive
from box_storage.errors import Damaged, NewerFormat


class CredentialBackup:
    def __init__(
        self,
        host_id: str,
        keys: Keys,
        tokens: Tokens,
        secrets: SharedSecrets,
        host_key: HostKey,
        trail: ServiceTrail,
    ) -> None:
        self._secrets = secrets
        self._trail = trail
        self._host_id = host_id
        self._keys = keys
        self._tokens = tokens
        self._host_key = host_key

    @property
    def changes(self) -> tuple[asyncio.Event, ...]:
        """Each is set when the bucket's copy falls behind."""
        return self._keys.changed, self._tokens.changed, self._secrets.changed

    @property
    def is_set_up(self) -> bool:
        """Whether anyone but the admin token has been let in."""
        return bool(self._keys.records) or len(self._tokens.records()) > 1

    async def publish(self, archive: Archive) -> None:
        document = Access(
            written_at=datetime.now(UTC),
            keys=[Key(key.line, key.added_at, key.scope) for key in self._keys.records.values()],
            tokens=[Token(**asdict(record)) for record in self._tokens.records()],
            ssh_host_key=self._host_key.key.export_private_key().decode(),
            secrets=list(self._secrets.by_name.values()),
        )
        await archive.put_access(self._host_id, document)

    async def publish_trail(self, archive: Archive) -> None:
        await trail_backup.store(archive, self._host_id, self._host_id, self._trail)

    async def recover(
        self, archive: Archive, hosts: set[str], result: Recovered, *, is_successor: bool
    ) -> None:
        """From the boxes' last hosts, or else the very last: an earlier one may list what was revoked."""
        by_host: dict[str, Access] = {}
        for host in (hosts or set(await archive.host_ids())) - {self._host_id}:
            try:
                if stored := await archive.access(host):
                    by_host[host] = stored
            except (Damaged, NewerFormat) as error:
                result.problems.append(Problem("keys", str(error)))
        in_order = sorted(by_host, key=lambda host: by_host[host].written_at)
        for host in in_order if hosts else in_order[-1:]:
            access = by_host[host]
            result.problems += await trail_backup.fetch(archive, host, "the service", self._trail)
            for secret in access.secrets:
                if (present := self._secrets.by_name.get(secret.name)) is None:
                    await self._secrets.put(secret)
                elif present.id != secret.id:
                    result.notes.append(
                        f"This host has another shared secret {secret.name}, and has kept it."
                    )
            for token in access.tokens:
                result.tokens += await self._tokens.adopt(TokenRecord(**asdict(token)))
            for key in access.keys:
                if key.scope.parent and not self._tokens.with_id(key.scope.parent):
                    continue  # It is void without the token that added it.
                try:
                    record = replace(key_files.parse(key.line)[0], added_at=key.added_at, scope=key.scope)
                    result.keys += await self._keys.add([record])
                except Invalid as error:
                    result.problems.append(Problem("keys", f"{key.line[:40]}: {error}"))
        # A host that has boxes already has clients that know its own key.
        if is_successor and in_order and (private_key := by_host[in_order[-1]].ssh_host_key):
            await self._host_key.adopt(private_key)
            result.ssh_host_key = True
            await self.publish(archive)
        if in_order:
            await trail_backup.store(archive, self._host_id, self._host_id, self._trail, whole=True)
