"""Taking the secrets that were handed to a sandbox out of what is stored."""

from collections.abc import Sequence


class Scrubber:
    """Overwrites secrets in a stream, also across chunks. The length stays, so a tar archive stays valid."""

    def __init__(self, secrets: Sequence[str]) -> None:
        self._secrets, self._held = [secret.encode(errors="surrogateescape") for secret in secrets], b""
        self.has_found = False

    def feed(self, data: bytes, last: bool = False) -> bytes:
        if not self._secrets:
            return data
        data = self._held + data
        for secret in self._secrets:
            self.has_found |= secret in data
            data = data.replace(secret, b"*" * len(secret))
        cut = len(data) if last else max(0, len(data) - max(map(len, self._secrets)) + 1)
        self._held = data[cut:]
        return data[:cut]
