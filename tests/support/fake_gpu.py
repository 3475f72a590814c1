"""Makes the CPU backend take JPEGs as a GPU does, and report some of them as undecoded."""

from dataclasses import replace

import numpy as np

from fusedet.loader import cpu
from fusedet.runtime.backend import UNDECODED, BatchOutput
from fusedet.runtime.jobs import memory_of
from fusedet.vision.decoding import decode_plain_jpeg
from fusedet.vision.geometry import Placement
from fusedet.vision.letterbox import resize_to_fit

UNDECODABLE_WIDTH = 123


class JpegWorker:
    def __init__(self, worker):
        self._worker = worker

    def run(self, jobs):
        jobs, held, undecoded = jobs.copy(), [], []
        for at in np.flatnonzero(jobs["is_jpeg"]):
            job = jobs[at]
            width, height, orientation, *place = job["geometry"].tolist()
            pixels = decode_plain_jpeg(memory_of(job).tobytes(), orientation)
            held.append(
                np.ascontiguousarray(resize_to_fit(pixels, Placement(width, height, *place)))
            )
            job["address"], job["size"] = held[-1].ctypes.data, held[-1].size
            job["geometry"][:3] = *place[:2], 1
            if width == UNDECODABLE_WIDTH:
                undecoded.append(at)
        counts, rows, seconds = self._worker.run(jobs)
        if undecoded:
            rows = rows[~np.isin(np.arange(len(jobs)).repeat(counts), undecoded)]
            counts[undecoded] = UNDECODED
        return BatchOutput(counts, rows, seconds)


def load_backend(options, load_cpu_backend=cpu.load_backend):
    """Takes the place of the CPU's `load_backend`."""
    backend = load_cpu_backend(options)
    info = backend.info.model_copy(update={"jpeg_decoder": "nvjpeg", "max_jpeg_pixels": 10**7})
    return replace(backend, info=info, workers=list(map(JpegWorker, backend.workers)))
