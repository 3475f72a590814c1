"""Runs jobs on this process's own workers, in the caller's thread."""

import ctypes
import itertools
import os
import queue
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from fusedet.core.errors import FusedetError
from fusedet.runtime.backend import Backend, BatchOutput, Worker
from fusedet.runtime.jobs import Job, JobOutput
from fusedet.runtime.local import pack_batch, split_output
from fusedet.scheduler.pinned import PinnedBuffer
from fusedet.tasks.registry import task_of
from fusedet.vision.jpeg import PlainJpeg

_MIN_STAGING_BYTES = 40 << 20  # 32 images of 640 pixels, and more than the largest JPEG


class LocalExecutor:
    """An `Executor` that blocks and never suspends, so it needs no event loop. Thread-safe."""

    def __init__(self, backend: Backend) -> None:
        self.info, self.pin = backend.info, backend.pin
        self.worker_count, self.is_inherited = len(backend.workers), False
        self._kinds = self.info.job_kinds
        self._mask_classes = self.info.mask_classes
        sizes = (task_of(model.spec).image_bytes for model in self.info.engines)
        self.staging_bytes = max(_MIN_STAGING_BYTES, *sizes)
        self._idle: queue.LifoQueue[tuple[Worker, np.ndarray] | None] = queue.LifoQueue()
        self._stagings = [PinnedBuffer(-1, self.staging_bytes, self.pin) for _ in backend.workers]
        for worker, staging in zip(backend.workers, self._stagings, strict=True):
            self._idle.put((worker, staging.memory))
        _executors.add(self)

    def takes_jpeg(self, jpeg: PlainJpeg, file: bytes) -> bool:
        return self.info.takes(jpeg)

    async def submit(self, jobs: Sequence[Job]) -> list[JobOutput]:
        outputs: dict[int, JobOutput] = {}
        for model in dict.fromkeys(job.model for job in jobs):
            own = {at: job for at, job in enumerate(jobs) if job.model == model}
            batches = map(self._run_batch, self._batches(list(own.values())))
            outputs.update(zip(own, itertools.chain.from_iterable(batches), strict=True))
        return [outputs[at] for at in range(len(jobs))]

    def run(self, jobs: np.ndarray) -> BatchOutput:
        """Acts as a `Worker`, so that a `WorkerPool` can share the workers with `submit`."""
        with self._idle_worker() as (worker, _):
            output = worker.run(jobs)
            return BatchOutput(output.counts.copy(), output.rows.copy(), output.inference_seconds)

    def require_open(self) -> None:
        if self.is_inherited:
            raise FusedetError(
                "A Detector cannot be used after a fork. Make one in each process after "
                "it has started, or share one between threads."
            )
        if not self.worker_count:
            raise FusedetError("This Detector is closed. Make another.")

    def close(self) -> None:
        """Waits for the batches that are running, and frees the workers."""
        count, self.worker_count = self.worker_count, 0
        for _ in range(count):
            self._idle.get()
        self._stagings.clear()
        self._idle.put(None)  # for any thread that still waits

    def _batches(self, jobs: Sequence[Job]) -> Iterator[Sequence[Job]]:
        first = size = 0
        for at, job in enumerate(jobs):
            is_full = at - first == self._kinds[job.model].max_batch
            if is_full or size + job.input.size > self.staging_bytes:
                yield jobs[first:at]
                first, size = at, 0
            size += job.input.size
        yield jobs[first:]

    def _run_batch(self, jobs: Sequence[Job]) -> list[JobOutput]:
        inputs, model_id = [job.input for job in jobs], self._kinds[jobs[0].model].id
        with self._idle_worker() as (worker, memory):
            start = time.monotonic()
            records, _ = pack_batch(inputs, jobs[0].params, self._mask_classes, model_id, memory)
            output = worker.run(records)
            seconds = time.monotonic() - start, output.inference_seconds
            return [JobOutput(data, *seconds) for data in split_output(output)]

    @contextmanager
    def _idle_worker(self) -> Iterator[tuple[Worker, np.ndarray]]:
        taken = self._idle.get()
        try:
            self.require_open()
            assert taken
            yield taken
        finally:
            self._idle.put(taken)


def _after_fork() -> None:
    """A fork copies neither threads nor a GPU's state, so even freeing a worker would hang."""
    for executor in _executors:
        executor.is_inherited = True
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(executor))


_executors: weakref.WeakSet[LocalExecutor] = weakref.WeakSet()
os.register_at_fork(after_in_child=_after_fork)
