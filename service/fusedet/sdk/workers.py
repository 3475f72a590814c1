"""Lends a backend's workers to the threads of this process."""

import ctypes
import mmap
import os
import queue
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from fusedet.core.errors import FusedetError
from fusedet.runtime.backend import Backend, Outcome, Pin, Worker
from fusedet.runtime.local import Prepared, pack_images, run_jobs
from fusedet.sdk.finding import Found, staging_bytes
from fusedet.spec.model import DetectorIO


class Staging:
    """Memory for a batch, pinned as a server's is. With a descriptor, it is shared."""

    def __init__(self, layout: DetectorIO, pin: Pin | None, descriptor: int = -1) -> None:
        size = staging_bytes(layout)
        self.memory = np.frombuffer(mmap.mmap(descriptor, size), np.uint8)
        if pin:
            unpin = pin(self.memory.ctypes.data, size)
            weakref.finalize(self, lambda _memory: unpin(), self.memory).atexit = False


class Workers:
    def __init__(self, backend: Backend, layout: DetectorIO) -> None:
        self.layout, self.pin = layout, backend.pin
        self._idle: queue.LifoQueue[tuple[Worker, Staging] | None] = queue.LifoQueue()
        self.count, self.are_inherited = len(backend.workers), False
        _all_workers.add(self)
        for worker in backend.workers:
            self._idle.put((worker, Staging(layout, backend.pin)))

    def require_open(self) -> None:
        if self.are_inherited:
            raise FusedetError(
                "A Detector cannot be used after a fork. Make one in each process after "
                "it has started, or share one between threads."
            )
        if not self.count:
            raise FusedetError("This Detector is closed. Make another.")

    def run_batch(self, images: Sequence[Prepared], packed: bytes) -> Found:
        with self._lent() as (worker, staging):
            jobs, _ = pack_images(self.layout, images, packed, memory=staging.memory)
            return run_jobs(worker, jobs)

    def run_staged(self, jobs: np.ndarray) -> Outcome:
        """For jobs in memory of the caller's."""
        with self._lent() as (worker, _):
            outcome = worker.run(jobs)
            return Outcome(outcome.counts.copy(), outcome.rows.copy(), outcome.inference_seconds)

    def close(self) -> None:
        """Waits for the batches that are running."""
        count, self.count = self.count, 0
        for _ in range(count):
            self._idle.get()
        self._idle.put(None)  # for any thread that still waits

    @contextmanager
    def _lent(self) -> Iterator[tuple[Worker, Staging]]:
        lent = self._idle.get()
        try:
            self.require_open()
            assert lent
            yield lent
        finally:
            self._idle.put(lent)


def _after_fork() -> None:
    """A fork copies neither threads nor a GPU's state, so even freeing a worker would hang."""
    for workers in _all_workers:
        workers.are_inherited = True
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(workers))


_all_workers: weakref.WeakSet[Workers] = weakref.WeakSet()
os.register_at_fork(after_in_child=_after_fork)
