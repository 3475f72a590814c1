"""The listening socket."""

import logging
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager

from fusedet.core.errors import FusedetError

_log = logging.getLogger(__name__)
_BACKLOG = 4096


def listen(host: str, port: int, option: str = "--port") -> socket.socket:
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
            f"Cannot listen on {host}, port {port} ({error}). Change --host or {option}."
        ) from error
    listener.setblocking(False)
    return listener


@contextmanager
def reserving(host: str, port: int | None) -> Iterator[int | None]:
    """Holds a port on which the HTTP processes will all listen, and yields its number."""
    if port is None:
        yield None
        return
    # First for this process alone, so that a second server cannot share it unnoticed.
    with listen(host, port, "--grpc-port") as probe:
        family, address = probe.family, probe.getsockname()
    with socket.socket(family) as holder:
        for option in (socket.SO_REUSEADDR, socket.SO_REUSEPORT):
            holder.setsockopt(socket.SOL_SOCKET, option, 1)
        holder.bind(address)
        _log.info("gRPC is on port %s", address[1])
        yield address[1]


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
