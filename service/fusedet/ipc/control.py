"""Small messages, with file descriptors, between the supervisor and a child."""

import os
import socket
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import orjson

Message = dict[str, Any]
HEARTBEAT_SECONDS = 0.25
_MAX_BYTES, _MAX_DESCRIPTORS = 1 << 16, 2


def control_pair() -> tuple[socket.socket, socket.socket]:
    return socket.socketpair(type=socket.SOCK_SEQPACKET)


class ControlSocket:
    """Never blocks: what the other side has no room for waits for the next `flush`."""

    def __init__(self, end: socket.socket) -> None:
        end.setblocking(False)
        self.socket = end
        self.unsent: deque[tuple[bytes, Sequence[int]]] = deque()

    def send(self, kind: str, descriptors: Sequence[int] = (), **fields: Any) -> None:
        """Takes over the descriptors."""
        self.unsent.append((orjson.dumps({"kind": kind, **fields}), descriptors))
        self.flush()

    def flush(self) -> None:
        while self.unsent:
            data, descriptors = self.unsent[0]
            try:
                if descriptors:
                    socket.send_fds(self.socket, [data], descriptors)
                else:
                    self.socket.send(data)
            except OSError:  # Full, or closed, which `receive` reports.
                return
            self._forget_oldest()

    def receive(self) -> Iterator[tuple[Message, list[int]]]:
        """All that is waiting. Raises EOFError once the other side has gone."""
        while True:
            try:
                data, descriptors, _, _ = socket.recv_fds(self.socket, _MAX_BYTES, _MAX_DESCRIPTORS)
            except BlockingIOError:
                return
            except ConnectionResetError:  # Its last words may still be waiting.
                continue
            if not data:
                raise EOFError
            yield orjson.loads(data), descriptors

    def close(self) -> None:
        while self.unsent:
            self._forget_oldest()
        self.socket.close()

    def _forget_oldest(self) -> None:
        for descriptor in self.unsent.popleft()[1]:
            os.close(descriptor)
