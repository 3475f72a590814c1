"""Remembers the files that were in flight when an inference process died.

One of them may have caused the crash, so they are decoded on the CPU from then on.
"""

import hashlib

_MAX_FILES = 4096
Fingerprint = tuple[int, str]  # size, SHA-256


def fingerprint(file: bytes) -> Fingerprint:
    return len(file), hashlib.sha256(file).hexdigest()


class Quarantine:
    def __init__(self) -> None:
        self.fingerprints: dict[Fingerprint, None] = {}  # oldest first
        self._sizes: set[int] = set()  # so that most files need not be hashed

    def add(self, size: int, sha256: str) -> None:
        self.fingerprints[size, sha256] = None
        self._sizes.add(size)
        if len(self.fingerprints) > _MAX_FILES:
            del self.fingerprints[next(iter(self.fingerprints))]
            self._sizes = {size for size, _ in self.fingerprints}

    def __contains__(self, file: bytes) -> bool:
        return len(file) in self._sizes and fingerprint(file) in self.fingerprints
