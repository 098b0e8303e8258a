"""The host's keys, tokens and SSH identity, as the bucket holds them."""

import asyncio
from datetime import UTC, datetime

from msgspec.structs import asdict, replace

from box_app.catalog.records import TokenRecord
from box_app.identity import keys as key_files
from box_app.identity.host_key import HostKey
from box_app.identity.keys import Keys
from box_app.identity.tokens import Tokens
from box_client.errors import Invalid
from box_client.types import Problem, Recovered
from box_storage.archive import documents
from box_storage.archive.archive import Archive
from box_storage.errors import Damaged, NewerFormat


class CredentialBackup:
    def __init__(self, host_id: str, keys: Keys, tokens: Tokens, host_key: HostKey) -> None:
        self._host_id = host_id
        self._keys = keys
        self._tokens = tokens
        self._host_key = host_key

    @property
    def changes(self) -> tuple[asyncio.Event, ...]:
        """Each is set when the bucket's copy falls behind."""
        return self._keys.changed, self._tokens.changed

    @property
    def is_set_up(self) -> bool:
        """Whether anyone but the admin token has been let in."""
        return bool(self._keys.records) or len(self._tokens.records()) > 1

    async def publish(self, archive: Archive) -> None:
        document = documents.Access(
            written_at=datetime.now(UTC),
            keys=[documents.Key(key.line, key.added_at, key.scope) for key in self._keys.records.values()],
            tokens=[documents.Token(**asdict(record)) for record in self._tokens.records()],
            ssh_host_key=self._host_key.key.export_private_key().decode(),
        )
        await archive.put_access(self._host_id, document)

    async def recover(
        self, archive: Archive, hosts: set[str], result: Recovered, *, is_successor: bool
    ) -> None:
        """From the boxes' last hosts, or else the very last: an earlier one may list what was revoked."""
        found: list[documents.Access] = []
        for host in (hosts or set(await archive.host_ids())) - {self._host_id}:
            try:
                found += filter(None, [await archive.access(host)])
            except (Damaged, NewerFormat) as error:
                result.problems.append(Problem("keys", str(error)))
        found.sort(key=lambda access: access.written_at)
        for access in found if hosts else found[-1:]:
            for token in access.tokens:
                result.tokens += await self._tokens.adopt(TokenRecord(**asdict(token)))
            for key in access.keys:
                if key.scope.parent and not self._tokens.with_digest(key.scope.parent):
                    continue  # It is void without the token that added it.
                try:
                    record = replace(key_files.parse(key.line)[0], added_at=key.added_at, scope=key.scope)
                    result.keys += await self._keys.add([record])
                except Invalid as error:
                    result.problems.append(Problem("keys", f"{key.line[:40]}: {error}"))
        # A host that has boxes already has clients that know its own key.
        if is_successor and found and (private_key := found[-1].ssh_host_key):
            await self._host_key.adopt(private_key)
            result.ssh_host_key = True
            await self.publish(archive)
