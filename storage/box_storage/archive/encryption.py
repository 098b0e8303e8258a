"""Passphrase encryption of a bucket: authenticated objects, and names that say nothing of their content."""

import os
import unicodedata

from blake3 import blake3
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from box_storage.archive.documents import Encryption
from box_storage.errors import Damaged, WrongPassphrase

NONCE_SIZE = 12
SCRYPT_COST = 1 << 17
WRAPPED_KEY_LABEL = b"box master key"


class Sealing:
    """That of a bucket with no passphrase: it changes nothing."""

    is_encrypted = False

    def digest(self, data: bytes) -> str:
        return blake3(data).hexdigest()

    def seal(self, key: str, data: bytes) -> bytes:
        return data

    def open(self, key: str, sealed: bytes) -> bytes:
        return sealed


class Encrypted(Sealing):
    is_encrypted = True

    def __init__(self, master_key: bytes) -> None:
        self._master_key = master_key
        self._naming_key = blake3(master_key, derive_key_context="box 1 names").digest()
        self._cipher = AESGCM(blake3(master_key, derive_key_context="box 1 objects").digest())

    @classmethod
    def unlock(cls, encryption: Encryption, passphrase: str) -> "Encrypted":
        """Blocks, on purpose."""
        try:
            return cls(
                _decrypt(
                    _wrapper(passphrase, encryption.salt, encryption.cost), encryption.key, WRAPPED_KEY_LABEL
                )
            )
        except (InvalidTag, ValueError):
            raise WrongPassphrase("The passphrase is not the bucket's. Check BOX_PASSPHRASE.") from None

    def wrap(self, passphrase: str) -> Encryption:
        """The master key under that passphrase. Blocks."""
        salt = os.urandom(16)
        wrapped = _encrypt(_wrapper(passphrase, salt, SCRYPT_COST), self._master_key, WRAPPED_KEY_LABEL)
        return Encryption(salt=salt, cost=SCRYPT_COST, key=wrapped)

    def digest(self, data: bytes) -> str:
        return blake3(data, key=self._naming_key).hexdigest()

    def seal(self, key: str, data: bytes) -> bytes:
        """The object's key is authenticated too, so that one object cannot be passed off as another."""
        return _encrypt(self._cipher, data, key.encode())

    def open(self, key: str, sealed: bytes) -> bytes:
        try:
            return _decrypt(self._cipher, sealed, key.encode())
        except (InvalidTag, ValueError):
            raise Damaged(f"The bucket's {key} is damaged.") from None


def new_encryption(passphrase: str) -> Encryption:
    """Blocks."""
    return Encrypted(os.urandom(32)).wrap(passphrase)


def _wrapper(passphrase: str, salt: bytes, cost: int) -> AESGCM:
    # Keyboards differ in how they spell an accent.
    typed = unicodedata.normalize("NFC", passphrase).encode(errors="surrogateescape")
    return AESGCM(Scrypt(salt, length=32, n=cost, r=8, p=1).derive(typed))


def _encrypt(cipher: AESGCM, data: bytes, label: bytes) -> bytes:
    nonce = os.urandom(NONCE_SIZE)
    return nonce + cipher.encrypt(nonce, data, label)


def _decrypt(cipher: AESGCM, sealed: bytes, label: bytes) -> bytes:
    return cipher.decrypt(sealed[:NONCE_SIZE], sealed[NONCE_SIZE:], label)
