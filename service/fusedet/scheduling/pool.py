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


class WorkerPool:
    def __init__(self, queue: JobQueue, workers: Sequence[Worker]) -> None:
        self._queue = queue
        self._started = [_IDLE] * len(workers)
        for index, worker in enumerate(workers):
            threading.Thread(target=self._work, args=(index, worker), daemon=True).start()

    def healthy_until(self) -> float:
        """Now, or the start of the oldest batch that is still running."""
        return min(time.monotonic(), *self._started)

    def _work(self, index: int, worker: Worker) -> None:
        try:
            while True:
                self._run(index, worker, self._queue.take())
        except Exception as error:
            _log.critical("A batch failed: %s", error, exc_info=not isinstance(error, FusedetError))
            os._exit(1)  # A CUDA context does not recover, so the supervisor starts a new process.

    def _run(self, index: int, worker: Worker, batch: Batch) -> None:
        self._started[index] = start = time.monotonic()
        outcome = worker.run(batch.jobs)
        self._started[index] = _IDLE
        _reply(batch, outcome, time.monotonic() - start)


def _reply(batch: Batch, outcome: Outcome, seconds: float) -> None:
    links, tickets = batch.jobs["link"].tolist(), batch.jobs["ticket"]
    row_starts = [0, *outcome.counts.clip(0).cumsum().tolist()]
    first = 0
    for link, jobs in itertools.groupby(links):
        last = first + len(list(jobs))
        rows = outcome.rows[row_starts[first] : row_starts[last]]
        timing = len(links), first == 0, seconds, outcome.inference_seconds
        batch.peers[link].send(
            frame_reply(tickets[first:last], outcome.counts[first:last], rows, *timing)
        )
        first = last
