"""Holds new connections until their first bytes come, since those show whether each is a probe."""

import select
import socket
import time
from collections.abc import Iterator

_MAX_WAIT_SECONDS, _MAX_WAITING = 0.25, 512


class PendingConnections:
    def __init__(self) -> None:
        self._readable = select.epoll()
        self._waiting: dict[int, tuple[socket.socket, float]] = {}  # oldest first

    def fileno(self) -> int:
        """Readable once a connection has sent something, or has gone."""
        return self._readable.fileno()

    def add(self, client: socket.socket) -> None:
        self._readable.register(client, select.EPOLLIN)
        self._waiting[client.fileno()] = client, time.monotonic() + _MAX_WAIT_SECONDS

    def take_due(self, everything: bool = False) -> Iterator[socket.socket]:
        """Removes the connections that have sent something, waited too long, or do not fit."""
        for descriptor, _ in self._readable.poll(0):
            yield self._remove(descriptor)
        while self._waiting:
            descriptor, (_, until) = next(iter(self._waiting.items()))
            if not everything and len(self._waiting) <= _MAX_WAITING and time.monotonic() < until:
                return
            yield self._remove(descriptor)

    def _remove(self, descriptor: int) -> socket.socket:
        self._readable.unregister(descriptor)
        return self._waiting.pop(descriptor)[0]
