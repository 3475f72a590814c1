"""A request's id and its log line, whichever process answers it."""

import logging
import random

from fusedet.core.errors import Refusal

_log = logging.getLogger(__name__)


def new_request_id() -> bytes:
    return b"%016x" % random.getrandbits(64)


def log_request(
    request_id: bytes,
    method: str,
    path: str,
    status: int,
    seconds: float,
    refusal: Refusal | None = None,
) -> None:
    fields = {
        "request_id": request_id.decode(),
        "method": method,
        "path": path[:200],
        "status": status,
        "ms": round(seconds * 1000, 2),
    }
    _log.info(
        "%s", refusal or "Answered", extra=fields | ({"code": refusal.code} if refusal else {})
    )
