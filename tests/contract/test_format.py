"""A reader of the bucket that knows only docs/formats.md, and imports nothing of Box."""

import base64
import hashlib
import json
import unicodedata

import pytest
import zstandard
from blake3 import blake3
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

MIB = 1 << 20


class Reader:
    def __init__(self, folder, passphrase):
        self.folder, self.object_key, self.naming_key = folder, None, None
        if encryption := json.loads((folder / "format.json").read_text())["encryption"]:
            typed, salt = (
                unicodedata.normalize("NFC", passphrase).encode(),
                base64.b64decode(encryption["salt"]),
            )
            wrapping = hashlib.scrypt(
                typed, salt=salt, n=encryption["cost"], r=8, p=1, dklen=32, maxmem=2**30
            )
            master = self.open(wrapping, base64.b64decode(encryption["key"]), "box master key")
            self.object_key = blake3(master, derive_key_context="box 1 objects").digest()
            self.naming_key = blake3(master, derive_key_context="box 1 names").digest()

    def open(self, key, data, label):
        return AESGCM(key).decrypt(data[:12], data[12:], label.encode()) if key else data

    def get(self, key):
        return self.open(self.object_key, (self.folder / key).read_bytes(), key)

    def blob(self, kind, digest):
        data = zstandard.decompress(self.get(f"{kind}/{digest[:2]}/{digest}"))
        assert blake3(data, key=self.naming_key).hexdigest() == digest
        return data

    def disks(self):
        for box in (self.folder / "boxes").iterdir():
            owner = json.loads(self.get(f"boxes/{box.name}/owner.json"))
            for name, entry in owner["checkpoints"].items():
                manifest = json.loads(self.get(f"boxes/{box.name}/manifests/{entry['manifest']}.json"))
                yield f"{owner['settings']['name']}@{name}", self.content(manifest["disk"])

    def content(self, content):
        data = bytearray(content["size"])
        for number, digest in content["pages"].items():
            page = self.blob("pages", digest)
            for index in range(1024):
                if any(entry := page[index * 32 :][:32]):
                    chunk, offset = self.blob("chunks", entry.hex()), (1024 * int(number) + index) * MIB
                    data[offset : offset + len(chunk)] = chunk
        for index, packed in content.get("packed", {}).items():
            data[int(index) * MIB : (int(index) + 1) * MIB] = self.blob("packs", packed["pack"])[
                packed["place"] * MIB :
            ][:MIB]
        return bytes(data)


@pytest.mark.parametrize("passphrase", [None, "pa\u0308ssword"])
async def test_the_page_is_enough_to_read_a_bucket(stored_disk, tmp_path, passphrase):
    content = await stored_disk(passphrase)
    assert {name: hash(disk) for name, disk in Reader(tmp_path / "bucket", passphrase).disks()} == {
        "box@v1": hash(content)
    }
