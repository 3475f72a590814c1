"""The supervisor's own answer to a probe, which then need not wait in a busy HTTP process."""

import re
import socket
import time
from contextlib import suppress

from fusedet.server.access_log import log_request, new_request_id

_MAX_PROBE = 1024
_BODIES = {
    b"/healthz": b'{"status":"ok"}',
    b"/readyz": b'{"status":"ok"}',
    b"/v2/health/live": b'{"live":true}',
    b"/v2/health/ready": b'{"ready":true}',
}
# One whole GET, with nothing after it and no header that would change the answer.
_PLAIN_GET = re.compile(
    rb"GET (/\S+) HTTP/1\.[01]\r\n"
    rb"(?:(?!(?i:content-length|transfer-encoding|upgrade|x-request-id):)[\w-]+:[ -~]*\r\n)*"
    rb"\r\n"
)
_REPLY = (
    b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\ncontent-type: application/json\r\n"
    b"x-request-id: %s\r\nconnection: close\r\n\r\n%s"
)


def probed_path(request: bytes) -> bytes | None:
    found = len(request) <= _MAX_PROBE and _PLAIN_GET.fullmatch(request)
    return found[1] if found and found[1] in _BODIES else None


def answer_if_probe(client: socket.socket, access_log: bool) -> bool:
    """Answers 200 and closes, or leaves the connection unread. It never blocks."""
    start = time.monotonic()
    try:
        request = client.recv(_MAX_PROBE + 1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
    except OSError:
        return False
    if not (path := probed_path(request)):
        return False
    body, request_id = _BODIES[path], new_request_id()
    with client, suppress(OSError):
        client.recv(len(request))  # Unread bytes would turn the close into a reset.
        # MSG_MORE sends the reply and the close as one packet.
        client.send(_REPLY % (len(body), request_id, body), socket.MSG_DONTWAIT | socket.MSG_MORE)
    if access_log:
        log_request(request_id, "GET", path.decode(), 200, time.monotonic() - start)
    return True
