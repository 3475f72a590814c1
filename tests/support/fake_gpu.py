"""Makes the CPU backend take JPEGs as a GPU does, and report some of them as undecoded."""

from dataclasses import replace

import numpy as np

from fusedet.loader import cpu
from fusedet.runtime.jobs import memory_of
from fusedet.tasks.registry import task_of
from fusedet.vision.decoding import decode_plain_jpeg

UNDECODABLE_WIDTH = 123


class JpegWorker:
    def __init__(self, worker, models):
        self._worker, self._tasks = worker, {each.id: task_of(each.spec) for each in models}

    def run(self, jobs):
        jobs, held, undecoded = jobs.copy(), [], []
        for at in np.flatnonzero(jobs["is_jpeg"]):
            job = jobs[at]
            width, _, orientation, *place = job["geometry"].tolist()
            pixels = decode_plain_jpeg(memory_of(job).tobytes(), orientation)
            held.append(
                np.frombuffer(b"".join(self._tasks[job["model"]].prepare(pixels).parts), "u1")
            )
            job["address"], job["size"] = held[-1].ctypes.data, held[-1].size
            job["geometry"][:3] = *place[:2], 1
            if width == UNDECODABLE_WIDTH:
                undecoded.append(at)
        return self._worker.run(jobs).discarding(undecoded)


def load_backend(options, load_cpu_backend=cpu.load_backend):
    """Takes the place of the CPU's `load_backend`."""
    backend = load_cpu_backend(options)
    info = backend.info.model_copy(update={"jpeg_decoder": "nvjpeg", "max_jpeg_pixels": 10**7})
    workers = [JpegWorker(each, info.engines) for each in backend.workers]
    return replace(backend, info=info, workers=workers)
