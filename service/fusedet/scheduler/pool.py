"""A thread for each worker: take a batch, run it, reply."""

import itertools
import logging
import os
import threading
import time
from collections.abc import Sequence

from fusedet.core.errors import FusedetError
from fusedet.ipc.wire import frame_reply
from fusedet.runtime.backend import Outcome, Worker
from fusedet.scheduler.queue import Batch, JobQueue

_log = logging.getLogger(__name__)
_IDLE = float("inf")
_QUICK_JPEG_BYTES = 256 << 10
_LONE_JPEGS_TO_KEEP_TURN = 4
_POLLING_SECONDS = 0.002  # long enough for a client that sends one frame after another


class WorkerPool:
    def __init__(self, queue: JobQueue, workers: Sequence[Worker]) -> None:
        self._queue, self._turn = queue, threading.Lock()
        self._started = [_IDLE] * len(workers)
        self._lone_jpegs = 0  # in a row, each with the pool to itself
        for index, worker in enumerate(workers):
            threading.Thread(target=self._work, args=(index, worker), daemon=True).start()

    def healthy_until(self) -> float:
        """Now, or the start of the oldest batch that is still running."""
        return min(time.monotonic(), *self._started)

    def _work(self, index: int, worker: Worker) -> None:
        try:
            while True:
                with self._turn:
                    batch = self._serve_lone_client(index, worker)
                self._run(index, worker, batch)
        except Exception as error:
            _log.critical("A batch failed: %s", error, exc_info=not isinstance(error, FusedetError))
            os._exit(1)  # A CUDA context does not recover, so the supervisor starts a new process.

    def _serve_lone_client(self, index: int, worker: Worker) -> Batch:
        """Returns the first batch that other workers should be able to run beside.

        Waking a thread or a core would slow a lone client, but keeping the turn slows any second.
        """
        batch = self._take(index)
        while self._lone_jpegs >= _LONE_JPEGS_TO_KEEP_TURN:
            self._run(index, worker, batch)
            if self._queue.has_jobs():
                self._lone_jpegs = 0
            batch = self._take(index, _POLLING_SECONDS)
        return batch

    def _take(self, index: int, polling: float = 0) -> Batch:
        batch = self._queue.take(polling)
        is_alone = _is_lone_jpeg(batch) and min(self._started) == _IDLE
        self._lone_jpegs = self._lone_jpegs + 1 if is_alone else 0
        self._started[index] = time.monotonic()
        return batch

    def _run(self, index: int, worker: Worker, batch: Batch) -> None:
        outcome = worker.run(batch.jobs)
        seconds, self._started[index] = time.monotonic() - self._started[index], _IDLE
        _reply(batch, outcome, seconds)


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
