"""The key by which SSH clients know this host. A recovery can replace it with the lost host's."""

import asyncio
from pathlib import Path

import asyncssh

from box_client.errors import Invalid
from box_storage import durable


class HostKey:
    def __init__(self, path: Path) -> None:
        self.changed = asyncio.Event()
        self._path = path
        if not path.exists():
            durable.write(path, asyncssh.generate_private_key("ssh-ed25519").export_private_key())
        try:
            self.key = asyncssh.import_private_key(path.read_bytes())
        except ValueError:
            raise Invalid(
                f"{path} is not a private key. Put it back, or remove it to get a new one."
            ) from None

    async def adopt(self, private_key: str) -> None:
        self._replace(private_key)

    def _replace(self, private_key: str) -> None:
        key = asyncssh.import_private_key(private_key)
        durable.write(self._path, private_key.encode())
        self.key = key
        self.changed.set()
