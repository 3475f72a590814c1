"""Lends a backend's workers to the threads of this process."""

import mmap
import queue
import weakref
from collections.abc import Iterator, Sequence

import numpy as np

from fusedet.contract import Layout
from fusedet.errors import FusedetError
from fusedet.runtime.backend import Backend, Worker
from fusedet.runtime.local import Prepared, pack_pictures, run_jobs

_STAGING_BYTES = 40 << 20  # 32 pictures of 640 pixels, or more than the largest JPEG


class _Staged:
    """A worker with memory of its own for a batch, pinned as a server's is."""

    def __init__(self, worker: Worker, backend: Backend, size: int) -> None:
        self.worker, self.memory = worker, np.frombuffer(mmap.mmap(-1, size), np.uint8)
        if backend.pin:
            unpin = backend.pin(self.memory.ctypes.data, size)
            weakref.finalize(self, lambda _memory: unpin(), self.memory).atexit = False


class Workers:
    def __init__(self, backend: Backend, layout: Layout) -> None:
        self._layout, self._max_batch = layout, backend.info.models[0].max_batch
        self._bytes = max(_STAGING_BYTES, layout.height * layout.width * 3)
        self._idle: queue.LifoQueue[_Staged | None] = queue.LifoQueue()
        self.count = len(backend.workers)
        for worker in backend.workers:
            self._idle.put(_Staged(worker, backend, self._bytes))

    def require_open(self) -> None:
        if not self.count:
            raise FusedetError("This Detector is closed. Make another.")

    def run(self, pictures: Sequence[Prepared], packed: bytes) -> list[np.ndarray | None]:
        """Each one's rows in the network's pixels, or None if it was not decoded."""
        found = []
        for batch in self._batches(pictures):
            staged = self._idle.get()
            try:
                self.require_open()
                assert staged
                jobs, _ = pack_pictures(self._layout, batch, packed, memory=staged.memory)
                found += run_jobs(staged.worker, jobs)
            finally:
                self._idle.put(staged)
        return found

    def close(self) -> None:
        """Waits for the batches that are running."""
        count, self.count = self.count, 0
        for _ in range(count):
            self._idle.get()
        self._idle.put(None)  # for any thread that still waits

    def _batches(self, pictures: Sequence[Prepared]) -> Iterator[Sequence[Prepared]]:
        first = size = 0
        for at, picture in enumerate(pictures):
            if at - first == self._max_batch or size + picture.size > self._bytes:
                yield pictures[first:at]
                first, size = at, 0
            size += picture.size
        if pictures:
            yield pictures[first:]
