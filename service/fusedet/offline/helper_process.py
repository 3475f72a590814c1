"""A process that detects in chunks of files for this one, and both ends of their exchange."""

import importlib
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from multiprocessing.reduction import recv_handle, send_handle
from typing import Any, NamedTuple

import numpy as np

from fusedet.errors import FusedetError, Refusal
from fusedet.library.detecting import Errand, Outcome
from fusedet.library.detections import Detections, to_rows
from fusedet.library.images import Image
from fusedet.processes import describe_exit, start_child


class _Packed(NamedTuple):
    """A chunk's outcomes with one array for all, since arrays are slow to unpickle."""

    rows: np.ndarray
    others: list[tuple[list[str], tuple[int, int]] | Refusal]

    @classmethod
    def of(cls, outcomes: list[Outcome]) -> "_Packed":
        rows = [to_rows(each) for each in outcomes if isinstance(each, Detections)]
        return cls(
            np.concatenate([np.empty((0, 6)), *rows]),
            [each if isinstance(each, Refusal) else (each.names, each.shape) for each in outcomes],
        )

    def unpacked(self) -> list[Outcome]:
        boxes, confidences, ids = (
            self.rows[:, :4],
            self.rows[:, 4],
            self.rows[:, 5].astype(np.int64),
        )
        outcomes: list[Outcome] = []
        at = 0
        for each in self.others:
            if isinstance(each, Refusal):
                outcomes.append(each)
            else:
                own = slice(at, at := at + len(each[0]))
                outcomes.append(Detections(boxes[own], confidences[own], ids[own], *each))
        return outcomes


class Helper:
    def __init__(self) -> None:
        self._answer: Callable[[bytes], object] | None = None
        self._has_started = False
        self._connection, theirs = Pipe()
        with theirs:
            self.process = start_child(
                f"{__name__}:_help",
                theirs.fileno(),
                descriptors=[theirs.fileno()],
                variables={"OPENBLAS_NUM_THREADS": "1"},
            )

    def assign(self, errand: Errand) -> None:
        self._answer = errand.answer
        self._send((errand.set_up, len(errand.descriptors)))
        for descriptor in errand.descriptors:
            with suppress(ConnectionError):
                send_handle(self._connection, descriptor, self.process.pid)
            os.close(descriptor)

    def is_ready(self) -> bool:
        if not self._has_started and self._connection.poll():
            self._has_started = self._receive()
        return self._has_started

    def detect_chunk(self, images: list[Image], options: Mapping[str, Any]) -> list[Outcome]:
        self._send((images, options))
        while isinstance(message := self._receive(), bytes):
            assert self._answer
            try:
                self._send(self._answer(message))
            except FusedetError:
                self.process.kill()  # or it would take its next chunk for the answer
                raise
        if isinstance(message, FusedetError):
            raise message
        return message.unpacked()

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
    importlib.import_module("fusedet.library.lending")  # while the model loads

    def ask(question: bytes) -> Any:
        connection.send(question)
        return connection.recv()

    with suppress(EOFError, ConnectionError):
        set_up, descriptors = connection.recv()
        detect_chunk = set_up(ask, *(recv_handle(connection) for _ in range(descriptors)))
        connection.send(True)
        while True:
            images, options = connection.recv()
            try:
                connection.send(_Packed.of(detect_chunk(images, options)))
            except FusedetError as error:
                connection.send(error)
