"""Spreads files over helper processes: one interpreter cannot read as many as a GPU takes."""

import os
import queue
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, NamedTuple

import numpy as np

from fusedet.errors import FusedetError, Refusal
from fusedet.library.detecting import DetectChunk, Detecting, Errand, Outcome, Pace
from fusedet.library.detections import Detections, to_rows
from fusedet.library.images import Image
from fusedet.processes import describe_exit, start_child
from fusedet.scheduling.machine import usable_cores

_FEWEST_FILES, _FEWEST_CORES = 5000, 4  # Fewer files are done before a helper has started.


def helpers_wanted(detecting: Detecting, files: int) -> int:
    if files < _FEWEST_FILES or (cores := usable_cores()) < _FEWEST_CORES:
        return 0
    pace = detecting._pace()
    return min(pace.at_once, cores) if pace.on_gpu else 0


class Helped(Detecting):
    """Gives what `detecting` gives, which does the work itself while the helpers start."""

    def __init__(self, detecting: Detecting, count: int) -> None:
        self._detecting = detecting
        self._helpers = [_Helper(detecting._errand()) for _ in range(count)]
        self._idle: queue.SimpleQueue[_Helper] = queue.SimpleQueue()
        for helper in self._helpers:
            self._idle.put(helper)

    def close(self) -> None:
        for helper in self._helpers:
            helper.process.kill()
        for helper in self._helpers:
            helper.process.wait()

    def _pace(self) -> Pace:
        return self._detecting._pace()

    def _detect_chunk(self, images: list[Image], options: Mapping[str, Any]) -> list[Outcome]:
        helper = self._idle.get()
        try:
            if all(isinstance(image, str) for image in images) and helper.is_ready():
                return helper.detect_chunk(images, options)
            return self._detecting._detect_chunk(images, options)
        finally:
            self._idle.put(helper)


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


class _Helper:
    def __init__(self, errand: Errand) -> None:
        self._answer, self._has_started = errand.answer, False
        self._connection, theirs = Pipe()
        with theirs:
            self.process = start_child(
                f"{__name__}:_help",
                theirs.fileno(),
                errand.set_up,
                descriptors=[theirs.fileno(), *errand.descriptors],
                variables={"OPENBLAS_NUM_THREADS": "1"},
            )
        for descriptor in errand.descriptors:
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


def _help(descriptor: int, set_up: Callable[[Callable[[bytes], Any]], DetectChunk]) -> None:
    connection = Connection(descriptor)

    def ask(question: bytes) -> Any:
        connection.send(question)
        return connection.recv()

    detect_chunk = set_up(ask)
    with suppress(EOFError, ConnectionError):
        connection.send(True)
        while True:
            images, options = connection.recv()
            try:
                connection.send(_Packed.of(detect_chunk(images, options)))
            except FusedetError as error:
                connection.send(error)
