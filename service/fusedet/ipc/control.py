"""Small messages, with file descriptors, between the supervisor and a child."""

import os
import socket
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import orjson

from fusedet.ipc.arena import create_shared_memory

Message = dict[str, Any]
HEARTBEAT_SECONDS = 0.25
_MAX_BYTES, _MAX_DESCRIPTORS = 1 << 16, 2


def control_pair() -> tuple[socket.socket, socket.socket]:
    return socket.socketpair(type=socket.SOCK_SEQPACKET)


def read_large(descriptor: int) -> Any:
    with open(descriptor, "rb") as file:
        return orjson.loads(file.read())


class ControlSocket:
    """Never blocks. A message that does not fit the socket waits for the next `flush`."""

    def __init__(self, end: socket.socket) -> None:
        end.setblocking(False)
        self.socket = end
        self.unsent: deque[tuple[bytes, Sequence[int]]] = deque()

    def send(self, kind: str, descriptors: Sequence[int] = (), **fields: Any) -> None:
        """Closes the descriptors once they are sent."""
        self.unsent.append((orjson.dumps({"kind": kind, **fields}), descriptors))
        self.flush()

    def send_large(self, kind: str, content: object) -> None:
        """For content that may not fit a message. The receiver calls `read_large`."""
        data = orjson.dumps(content)
        os.pwrite(descriptor := create_shared_memory(len(data)), data, 0)
        self.send(kind, [descriptor])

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
        """Yields the messages that are waiting. Raises EOFError once the other side has gone."""
        while True:
            try:
                data, descriptors, _, _ = socket.recv_fds(self.socket, _MAX_BYTES, _MAX_DESCRIPTORS)
            except BlockingIOError:
                return
            except ConnectionResetError:  # Its last messages may still be waiting.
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
