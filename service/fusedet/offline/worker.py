"""A process that reads, detects and formats chunks of files for `detect` and `eval`."""

import importlib
import os
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from multiprocessing.reduction import recv_handle, send_handle
from typing import Any

from fusedet.core.errors import FusedetError
from fusedet.core.processes import describe_exit, start_child
from fusedet.offline.handlers import ResultHandler
from fusedet.offline.sources import Item
from fusedet.sdk.base import Options, Replica

_VARIABLES = {
    "OPENBLAS_NUM_THREADS": "1",
    # Or glibc would give each image's memory back, and fault it in again for the next.
    "MALLOC_MMAP_THRESHOLD_": str(16 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(32 << 20),
}


class OfflineWorker:
    """The main process's handle on one such process."""

    def __init__(self) -> None:
        self._is_ready = False
        self._connection, theirs = Pipe()
        with theirs:
            self.process = start_child(
                f"{__name__}:_main",
                theirs.fileno(),
                descriptors=[theirs.fileno()],
                variables=_VARIABLES,
            )

    def assign(self, replica: Replica, handler: ResultHandler[Any], options: Options) -> None:
        """Takes over the replica's descriptors."""
        self._send((replica.make, len(replica.descriptors), handler, options))
        for descriptor in replica.descriptors:
            with suppress(ConnectionError):
                send_handle(self._connection, descriptor, self.process.pid)
            os.close(descriptor)

    def is_ready(self) -> bool:
        if not self._is_ready and self._connection.poll():
            self._is_ready = self._receive()
        return self._is_ready

    def run(self, items: list[Item]) -> list[Any]:
        """Calls the handler's `run` in the other process."""
        self._send(items)
        if isinstance(reply := self._receive(), Exception):
            raise reply
        return reply

    def _send(self, message: object) -> None:
        with suppress(ConnectionError):  # `_receive` reports the cause.
            self._connection.send(message)

    def _receive(self) -> Any:
        try:
            return self._connection.recv()
        except (EOFError, OSError):
            ending = describe_exit(self.process.wait())
            raise FusedetError(f"A process that reads the files {ending}.") from None


def _main(descriptor: int) -> None:
    connection = Connection(descriptor)
    for module in "sdk.replica", "offline.formats":
        if not connection.poll():  # Use the time in which the model loads.
            importlib.import_module(f"fusedet.{module}")
    with suppress(EOFError, ConnectionError):
        make, descriptors, handler, options = connection.recv()
        detector = make(*(recv_handle(connection) for _ in range(descriptors)))
        connection.send(True)
        while True:
            items = connection.recv()
            try:
                reply = handler.run(detector, items, options)
            except (FusedetError, OSError) as error:
                reply = error
            connection.send(reply)
