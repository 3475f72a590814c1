"""Lets other processes run their images on a `Detector`'s workers.

They use the same channels, arenas and queue as a server's HTTP processes do.
"""

import asyncio
import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from fusedet.core.errors import FusedetError
from fusedet.ipc.arena import Arena, create_shared_memory
from fusedet.pipeline.decoder import BlockingDecoder, Loaded
from fusedet.pipeline.pipeline import Pipeline, results_of
from fusedet.pipeline.registry import LoadedModel, ModelRegistry
from fusedet.scheduler.local import LocalExecutor
from fusedet.scheduler.pool import WorkerPool
from fusedet.scheduler.queue import JobQueue
from fusedet.scheduler.remote import RemoteExecutor
from fusedet.sdk.base import BaseDetector, Options, Outcome, Replica
from fusedet.tasks.detections import Detections

_DECODING_THREADS = 2


@contextmanager
def serving_replicas(executor: LocalExecutor, count: int) -> Iterator[list[Replica]]:
    """If a batch fails, its error replaces the one with which a replica reports that."""
    queue, failures = JobQueue(executor.info, executor.pin), list[Exception]()

    def fail(error: Exception) -> None:
        failures.append(error)
        queue.close()

    def open_channel() -> Replica:
        arena, (ours, theirs) = create_shared_memory(executor.staging_bytes), socket.socketpair()
        queue.attach(ours.detach(), os.dup(arena))
        return Replica(_ReplicaDetector, [theirs.detach(), arena])

    try:
        WorkerPool(queue, [executor] * executor.worker_count, fail)
        yield [open_channel() for _ in range(count)]
    except FusedetError:
        if failures:
            raise failures[0] from None
        raise
    finally:
        queue.close()


class _ReplicaDetector(BaseDetector):
    def __init__(self, channel: int, arena: int) -> None:
        self._run = asyncio.new_event_loop().run_until_complete
        executor = RemoteExecutor(Arena(arena))
        self._run(executor.connect(channel))
        info = self._run(executor.wait_for_info())
        self._model: LoadedModel[Any] = ModelRegistry(info).find(info.models[0].name)
        self._pipeline = Pipeline(executor, BlockingDecoder(_DECODING_THREADS))

    def _detect_loaded(self, images: list[Loaded], options: Options, route: str) -> list[Outcome]:
        params = self._model.resolve(options.items())
        return results_of(self._run(self._pipeline.predict(self._model, images, params)))

    def _draws(self) -> bool:
        return self._model.info.draws

    def _draw_jpegs(self, drawings: Sequence[tuple[bytes, Detections]]) -> list[bytes | None]:
        return self._run(self._pipeline.draw_jpegs(self._model, drawings))
