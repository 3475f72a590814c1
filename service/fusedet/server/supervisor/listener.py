"""The listening socket."""

import logging
import socket
import time
from collections.abc import Iterator

from fusedet.core.errors import FusedetError

_log = logging.getLogger(__name__)
_BACKLOG = 4096


def listen(host: str, port: int) -> socket.socket:
    try:
        family = (
            socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0][0]
            if ":" in host
            else socket.AF_INET
        )
        listener = socket.create_server(
            (host, port), family=family, backlog=_BACKLOG, dualstack_ipv6=host == "::"
        )
    except (OSError, ValueError) as error:
        raise FusedetError(
            f"Cannot listen on {host}, port {port} ({error}). Change --host or --port."
        ) from error
    listener.setblocking(False)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def accept_waiting(listener: socket.socket) -> Iterator[socket.socket]:
    for _ in range(_BACKLOG):
        try:
            yield listener.accept()[0]
        except BlockingIOError:
            return
        except ConnectionError:
            continue
        except OSError as error:
            _log.error("Cannot accept a connection: %s. Raise `ulimit -n`.", error.strerror)
            time.sleep(0.05)
            return
