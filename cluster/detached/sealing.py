"""Encrypting to a key that exists only in one process's memory, so that what Ray stores is unreadable."""

from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_128_GCM)


class Recipient:
    def __init__(self) -> None:
        self._key = X25519PrivateKey.generate()
        self.public_key = self._key.public_key().public_bytes_raw().hex()

    def unseal(self, sealed: bytes) -> bytes:
        return _SUITE.decrypt(sealed, self._key)


def seal(data: bytes, public_key: str) -> bytes:
    return _SUITE.encrypt(data, X25519PublicKey.from_public_bytes(bytes.fromhex(public_key)))
