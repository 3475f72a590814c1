"""Spreads files over worker processes, since one interpreter cannot keep a GPU busy."""

import queue
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Generic

from fusedet.core.cores import usable_cores
from fusedet.core.errors import Refusal
from fusedet.offline.handlers import Finished, ResultHandler
from fusedet.offline.sources import Item
from fusedet.offline.worker import OfflineWorker
from fusedet.sdk.base import BaseDetector, Options, plain_options
from fusedet.sdk.chunks import in_chunks, in_order

_MIN_FILES, _MIN_CORES = 5000, 4  # Fewer files are done before a process has started.
_MAX_WORKERS = 12
# Drawing needs every core, and with few files, small chunks so that each gets a share.
_MAX_DRAWING_WORKERS, _DRAWING_CHUNK_SIZE = 32, 8


@contextmanager
def start_workers(files: int, draws: bool = False) -> Iterator[list[OfflineWorker]]:
    """They take a second to start, so enter this before the model is loaded."""
    cores = usable_cores()
    count = min(cores, _MAX_DRAWING_WORKERS if draws else _MAX_WORKERS)
    worthwhile = files >= _MIN_FILES and cores >= _MIN_CORES
    workers = [OfflineWorker() for _ in range(count if worthwhile else 0)]
    try:
        yield workers
    finally:
        _stop(workers)


def _stop(workers: Sequence[OfflineWorker]) -> None:
    for worker in workers:
        worker.process.kill()
    for worker in workers:
        worker.process.wait()


class Runner(ExitStack, Generic[Finished]):
    """Use it in a `with` block, for as long as the workers may need the detector.

    This process takes video frames itself, and files too until the workers are ready.
    """

    def __init__(
        self,
        handler: ResultHandler[Finished],
        detector: BaseDetector,
        options: Options,
        workers: Sequence[OfflineWorker],
    ) -> None:
        """Stops the workers that it has no use for. The CPU backend needs none."""
        super().__init__()
        self._handler, self._detector, self._options = handler, detector, plain_options(options)
        self._chunk_size, self._at_once, on_gpu = detector._batching()
        self.takes_frames = detector._takes_frames()
        if handler.draws and on_gpu:
            if not workers:
                self._chunk_size = min(self._chunk_size, _DRAWING_CHUNK_SIZE)
            self._at_once = max(self._at_once, min(usable_cores(), _MAX_DRAWING_WORKERS))
        self._workers = workers[: self._at_once if on_gpu else 0]
        _stop(workers[len(self._workers) :])
        self._idle: queue.SimpleQueue[OfflineWorker] = queue.SimpleQueue()
        if self._workers:
            replicas = self.enter_context(detector._replicas(len(self._workers)))
            for worker, replica in zip(self._workers, replicas, strict=True):
                worker.assign(replica, handler, self._options)
                self._idle.put(worker)

    def run(
        self, items: Iterable[Item]
    ) -> Generator[list[tuple[Item, Finished | Refusal]], None, None]:
        """Closing it waits for the chunks that have begun, so no file is left half written."""
        named = map(self._handler.name_output, items)
        return in_order(
            lambda chunk: list(zip(chunk, self._run_chunk(chunk), strict=True)),
            in_chunks(named, self._chunk_size, lambda item: item.pixels),
            self._at_once,
        )

    def _run_chunk(self, items: list[Item]) -> list[Finished | Refusal]:
        if not self._workers or any(item.pixels is not None for item in items):
            return self._run_here(items)
        worker = self._idle.get()
        try:
            return worker.run(items) if worker.is_ready() else self._run_here(items)
        finally:
            self._idle.put(worker)

    def _run_here(self, items: list[Item]) -> list[Finished | Refusal]:
        return self._handler.run(self._detector, items, self._options)
