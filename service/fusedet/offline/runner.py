"""Spreads files over helper processes: one interpreter cannot handle as many as a GPU takes."""

import queue
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Generic

from fusedet.core.errors import Refusal
from fusedet.loader.devices import usable_cores
from fusedet.offline.handlers import Finished, Task
from fusedet.offline.sources import Item
from fusedet.offline.worker import OfflineWorker
from fusedet.sdk.base import BaseDetector
from fusedet.sdk.chunks import in_chunks, in_order

_MIN_FILES, _MIN_CORES = 5000, 4  # Fewer files are done before a helper has started.
_MAX_HELPERS = 12
# Drawing wants every core, and small chunks so that all get a share.
_MAX_DRAWING, _DRAWING_CHUNK = 32, 8


@contextmanager
def helpers_for(files: int, draws: bool = False) -> Iterator[list[OfflineWorker]]:
    """They take a second to start, so enter this before the model is loaded."""
    cores = usable_cores()
    count = min(cores, _MAX_DRAWING if draws else _MAX_HELPERS)
    worthwhile = files >= _MIN_FILES and cores >= _MIN_CORES
    helpers = [OfflineWorker() for _ in range(count if worthwhile else 0)]
    try:
        yield helpers
    finally:
        _dismiss(helpers)


def _dismiss(helpers: Sequence[OfflineWorker]) -> None:
    for helper in helpers:
        helper.process.kill()
    for helper in helpers:
        helper.process.wait()


class Runner(Generic[Finished]):
    """This process takes video frames, and files too until the helpers are ready."""

    def __init__(
        self,
        task: Task[Finished],
        detecting: BaseDetector,
        options: Mapping[str, Any],
        helpers: Sequence[OfflineWorker],
    ) -> None:
        """Dismisses the helpers that it has no work for. The CPU backend needs none."""
        self._task, self._detecting, self._options = task, detecting, options
        self._chunk, self._at_once, on_gpu = detecting._pace()
        if task.draws and on_gpu:
            self._chunk = min(self._chunk, _DRAWING_CHUNK)
            self._at_once = max(self._at_once, min(usable_cores(), _MAX_DRAWING))
        self._helpers = helpers[: self._at_once if on_gpu else 0]
        _dismiss(helpers[len(self._helpers) :])
        self._idle: queue.SimpleQueue[OfflineWorker] = queue.SimpleQueue()
        for helper in self._helpers:
            helper.assign(detecting._errand(), task, options)
            self._idle.put(helper)

    def run(
        self, items: Iterable[Item]
    ) -> Generator[list[tuple[Item, Finished | Refusal]], None, None]:
        """Closing it waits for the chunks that have begun, so no file is left half written."""
        chunks = in_chunks(map(self._task.placed, items), self._chunk, lambda item: item.pixels)
        return in_order(
            lambda chunk: list(zip(chunk, self._run_chunk(chunk), strict=True)),
            chunks,
            self._at_once,
        )

    def _run_chunk(self, items: list[Item]) -> list[Finished | Refusal]:
        if not self._helpers or any(item.pixels is not None for item in items):
            return self._run_here(items)
        helper = self._idle.get()
        try:
            return helper.run(items) if helper.is_ready() else self._run_here(items)
        finally:
            self._idle.put(helper)

    def _run_here(self, items: list[Item]) -> list[Finished | Refusal]:
        return self._task.run(self._detecting._detect_chunk, items, self._options)
