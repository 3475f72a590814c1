"""API keys, compared in constant time."""

import hashlib
import hmac
from collections.abc import Iterable, Mapping

from fusedet.core.errors import Refusal


class ApiKeys:
    def __init__(self, keys: Iterable[str]) -> None:
        self.replace(keys)

    def replace(self, keys: Iterable[str]) -> None:
        # Digests have one length, so the time taken tells nothing of a key's.
        self._digests = [hashlib.sha256(key.encode()).digest() for key in keys]

    def admit(self, headers: Mapping[bytes, bytes], in_body: bytes = b"") -> bool:
        """Whether a header or `in_body` holds a valid key, or no key is needed."""
        if not self._digests:
            return True
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        offered = headers.get(b"x-api-key", b""), token * (scheme.lower() == b"bearer"), in_body
        digests = [hashlib.sha256(each.strip()).digest() for each in offered]
        return bool(sum(hmac.compare_digest(a, b) for a in digests for b in self._digests))


def unauthorized() -> Refusal:
    return Refusal(
        "unauthorized", "Send a valid API key, as `Authorization: Bearer KEY` or `X-API-Key: KEY`."
    )
