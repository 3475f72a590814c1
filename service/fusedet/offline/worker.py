"""A process that works on chunks of files for this one, and both ends of their exchange."""

import importlib
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from multiprocessing.reduction import recv_handle, send_handle
from typing import Any

from fusedet.core.errors import FusedetError
from fusedet.core.processes import describe_exit, start_child
from fusedet.offline.handlers import Task
from fusedet.offline.sources import Item
from fusedet.sdk.base import Errand

_VARIABLES = {
    "OPENBLAS_NUM_THREADS": "1",
    # Or glibc would give each image's memory back, and fault it in again for the next.
    "MALLOC_MMAP_THRESHOLD_": str(16 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(32 << 20),
}


class OfflineWorker:
    def __init__(self) -> None:
        self._answer: Callable[[bytes], object] | None = None
        self._has_started = False
        self._connection, theirs = Pipe()
        with theirs:
            self.process = start_child(
                f"{__name__}:_help",
                theirs.fileno(),
                descriptors=[theirs.fileno()],
                variables=_VARIABLES,
            )

    def assign(self, errand: Errand, task: Task[Any], options: Mapping[str, Any]) -> None:
        self._answer = errand.answer
        self._send((errand.set_up, len(errand.descriptors), task, options))
        for descriptor in errand.descriptors:
            with suppress(ConnectionError):
                send_handle(self._connection, descriptor, self.process.pid)
            os.close(descriptor)

    def is_ready(self) -> bool:
        if not self._has_started and self._connection.poll():
            self._has_started = self._receive()
        return self._has_started

    def run(self, items: list[Item]) -> list[Any]:
        """As the task's `run`."""
        self._send(items)
        while isinstance(message := self._receive(), bytes):
            assert self._answer
            try:
                self._send(self._answer(message))
            except FusedetError:
                self.process.kill()  # or it would take its next chunk for the answer
                raise
        if isinstance(message, Exception):
            raise message
        return message

    def _send(self, message: object) -> None:
        with suppress(ConnectionError):  # `_receive` says why.
            self._connection.send(message)

    def _receive(self) -> Any:
        try:
            return self._connection.recv()
        except (EOFError, OSError):
            ending = describe_exit(self.process.wait())
            raise FusedetError(f"A process that reads the files {ending}.") from None


def _help(descriptor: int) -> None:
    connection = Connection(descriptor)
    for module in "sdk.lending", "offline.formats":
        if not connection.poll():  # While the model loads, get ready for any assignment.
            importlib.import_module(f"fusedet.{module}")

    def ask(question: bytes) -> Any:
        connection.send(question)
        return connection.recv()

    with suppress(EOFError, ConnectionError):
        set_up, descriptors, task, options = connection.recv()
        detect_chunk = set_up(ask, *(recv_handle(connection) for _ in range(descriptors)))
        connection.send(True)
        while True:
            items = connection.recv()
            try:
                reply = task.run(detect_chunk, items, options)
            except (FusedetError, OSError) as error:
                reply = error
            connection.send(reply)
