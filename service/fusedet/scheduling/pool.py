"""A thread for each worker: take a batch, run it, reply."""

import itertools
import logging
import os
import threading
import time
from collections.abc import Sequence

from fusedet.errors import FusedetError
from fusedet.runtime.backend import Outcome, Worker
from fusedet.scheduling.queue import Batch, JobQueue
from fusedet.scheduling.wire import frame_reply

_log = logging.getLogger(__name__)
_IDLE = float("inf")
_QUICK_JPEG_BYTES = 256 << 10
_POLLING_SECONDS = 0.002  # long enough for a client that sends one frame after another


class WorkerPool:
    def __init__(self, queue: JobQueue, workers: Sequence[Worker]) -> None:
        self._queue, self._turn = queue, threading.Lock()
        self._started = [_IDLE] * len(workers)
        for index, worker in enumerate(workers):
            threading.Thread(target=self._work, args=(index, worker), daemon=True).start()

    def healthy_until(self) -> float:
        """Now, or the start of the oldest batch that is still running."""
        return min(time.monotonic(), *self._started)

    def _work(self, index: int, worker: Worker) -> None:
        try:
            while True:
                with self._turn:
                    batch = self._run_lone_jpegs(index, worker)
                self._run(index, worker, batch)
        except Exception as error:
            _log.critical("A batch failed: %s", error, exc_info=not isinstance(error, FusedetError))
            os._exit(1)  # A CUDA context does not recover, so the supervisor starts a new process.

    def _run_lone_jpegs(self, index: int, worker: Worker) -> Batch:
        """Returns the first batch of another kind. Waking a thread or a core would slow these."""
        batch = self._queue.take()
        while _is_lone_jpeg(batch):
            self._run(index, worker, batch)
            is_quiet = min(self._started) == _IDLE  # or polling would hinder the other workers
            batch = self._queue.take(_POLLING_SECONDS if is_quiet else 0)
        return batch

    def _run(self, index: int, worker: Worker, batch: Batch) -> None:
        self._started[index] = start = time.monotonic()
        outcome = worker.run(batch.jobs)
        self._started[index] = _IDLE
        _reply(batch, outcome, time.monotonic() - start)


def _is_lone_jpeg(batch: Batch) -> bool:
    jobs = batch.jobs
    return len(jobs) == 1 and bool(jobs["is_jpeg"][0] and jobs["size"][0] < _QUICK_JPEG_BYTES)


def _reply(batch: Batch, outcome: Outcome, seconds: float) -> None:
    links, tickets = batch.jobs["link"].tolist(), batch.jobs["ticket"]
    row_starts = [0, *itertools.accumulate(max(count, 0) for count in outcome.counts.tolist())]
    first = 0
    for link, jobs in itertools.groupby(links):
        last = first + len(list(jobs))
        rows = outcome.rows[row_starts[first] : row_starts[last]]
        timing = len(links), first == 0, seconds, outcome.inference_seconds
        batch.peers[link].send(
            frame_reply(tickets[first:last], outcome.counts[first:last], rows, *timing)
        )
        first = last
