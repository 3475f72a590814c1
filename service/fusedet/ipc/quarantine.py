"""Uploads that were in flight when an inference process died. They stay away from nvJPEG."""

import hashlib

_REMEMBERED = 4096
Suspect = tuple[int, str]  # size, SHA-256


def fingerprint(upload: bytes) -> Suspect:
    return len(upload), hashlib.sha256(upload).hexdigest()


class Quarantine:
    def __init__(self) -> None:
        self.known: dict[Suspect, None] = {}  # oldest first
        self._sizes: set[int] = set()

    def add(self, size: int, sha256: str) -> None:
        self.known[size, sha256] = None
        self._sizes.add(size)
        if len(self.known) > _REMEMBERED:
            del self.known[next(iter(self.known))]
            self._sizes = {size for size, _ in self.known}

    def __contains__(self, upload: bytes) -> bool:
        return len(upload) in self._sizes and fingerprint(upload) in self.known
