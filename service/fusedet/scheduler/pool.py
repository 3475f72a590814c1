"""A thread for each worker: take a batch, run it, reply."""

import itertools
import threading
import time
from collections.abc import Callable, Sequence

from fusedet.ipc.wire import frame_reply
from fusedet.runtime.backend import BatchOutput, Worker
from fusedet.scheduler.queue import Batch, JobQueue, QueueClosed

_IDLE = float("inf")
_QUICK_JPEG_BYTES = 256 << 10
_LONE_JPEGS_TO_KEEP_TURN = 4
_POLLING_SECONDS = 0.002  # long enough for a client that sends one frame after another


class WorkerPool:
    def __init__(
        self, queue: JobQueue, workers: Sequence[Worker], on_failure: Callable[[Exception], None]
    ) -> None:
        """The threads run until the queue is closed, or a batch fails."""
        self._queue, self._turn, self._on_failure = queue, threading.Lock(), on_failure
        self._started = [_IDLE] * len(workers)
        self._lone_jpegs = 0  # consecutive batches of one JPEG, with no other worker busy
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
        except QueueClosed:
            pass
        except Exception as error:
            self._on_failure(error)

    def _serve_lone_client(self, index: int, worker: Worker) -> Batch:
        """Runs a lone client's jobs without giving up the turn. Returns the first other batch.

        Waking another thread would slow that client, but keeping the turn would slow a second one.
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
        output = worker.run(batch.jobs)
        seconds, self._started[index] = time.monotonic() - self._started[index], _IDLE
        _reply(batch, output, seconds)


def _is_lone_jpeg(batch: Batch) -> bool:
    jobs = batch.jobs
    return len(jobs) == 1 and bool(jobs["is_jpeg"][0] and jobs["size"][0] < _QUICK_JPEG_BYTES)


def _reply(batch: Batch, output: BatchOutput, seconds: float) -> None:
    channels, job_ids = batch.jobs["channel"].tolist(), batch.jobs["id"]
    row_starts = [0, *itertools.accumulate(max(count, 0) for count in output.counts.tolist())]
    first = 0
    for channel, jobs in itertools.groupby(channels):
        last = first + len(list(jobs))
        rows = output.rows[row_starts[first] : row_starts[last]]
        own = BatchOutput(output.counts[first:last], rows, output.inference_seconds)
        reply = frame_reply(job_ids[first:last], own, len(channels), first == 0, seconds)
        batch.peers[channel].send(reply)
        first = last
