"""Lets a helper process run batches on this one's workers, through shared memory."""

import mmap
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from fusedet.ipc.arena import create_shared_memory
from fusedet.runtime.backend import BackendInfo, Outcome
from fusedet.runtime.jobs import job_type
from fusedet.runtime.local import Prepared, pack_images, split_rows
from fusedet.sdk.base import DetectChunk, Errand
from fusedet.sdk.finding import Finder, Found, staging_bytes
from fusedet.sdk.workers import Staging, Workers
from fusedet.spec.model import DetectorIO

_DECODING_THREADS = 2


def lend_workers(workers: Workers, info: BackendInfo) -> Errand:
    descriptor = create_shared_memory(staging_bytes(workers.layout))
    staging = Staging(workers.layout, workers.pin, descriptor)

    def run(records: bytes) -> Outcome:
        jobs = np.frombuffer(records, job_type(workers.layout.classes)).copy()
        jobs["address"] += staging.memory.ctypes.data
        return workers.run_staged(jobs)

    return Errand(partial(_borrow_workers, info, workers.layout), [descriptor], run)


def _borrow_workers(
    info: BackendInfo, layout: DetectorIO, ask: Callable[[bytes], Outcome], descriptor: int
) -> DetectChunk:
    memory = np.frombuffer(mmap.mmap(descriptor, 0), np.uint8)

    def run_batch(images: Sequence[Prepared], packed: bytes) -> Found:
        jobs = pack_images(layout, images, packed, memory=memory)[0].copy()
        jobs["address"] -= memory.ctypes.data
        return split_rows(ask(jobs.tobytes()))

    return Finder(info, run_batch, _DECODING_THREADS).detect_chunk
