"""Holds new connections until their first bytes come, since those show whether each is a probe."""

import select
import socket
import time
from collections.abc import Iterator

_MAX_STAY, _MAX_WAITING = 0.25, 512


class PendingConnections:
    def __init__(self) -> None:
        self._readable = select.epoll()
        self._waiting: dict[int, tuple[socket.socket, float]] = {}  # oldest first

    def fileno(self) -> int:
        """Readable once a connection has sent something, or has gone."""
        return self._readable.fileno()

    def enter(self, client: socket.socket) -> None:
        self._readable.register(client, select.EPOLLIN)
        self._waiting[client.fileno()] = client, time.monotonic() + _MAX_STAY

    def leaving(self, everyone: bool = False) -> Iterator[socket.socket]:
        """Those that have spoken, and those whose time is up or that there is no room for."""
        for descriptor, _ in self._readable.poll(0):
            yield self._let_go(descriptor)
        while self._waiting:
            descriptor, (_, until) = next(iter(self._waiting.items()))
            if not everyone and len(self._waiting) <= _MAX_WAITING and time.monotonic() < until:
                return
            yield self._let_go(descriptor)

    def _let_go(self, descriptor: int) -> socket.socket:
        self._readable.unregister(descriptor)
        return self._waiting.pop(descriptor)[0]
